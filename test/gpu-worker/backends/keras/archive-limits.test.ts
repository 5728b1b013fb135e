import { join } from 'node:path';
import { afterEach, expect, jest, test } from '@jest/globals';
import { MODEL_LIMITS } from '../../../../contracts/limits.ts';
import { withKerasFile } from '../../../../gpu-worker/backends/keras/keras-file.ts';
import { fixtures } from '../../../support/python.ts';

const file = join(fixtures('model-formats'), 'keras3-layers-keras/1/model.keras');
afterEach(() => void jest.restoreAllMocks());

test.each([
  ['archiveEntries', 2, 'more than 2 entries'],
  ['archiveBytes', 1000, 'or 1000 bytes'],
])('a .keras file is refused past %s', async (limit, value, words) => {
  jest.replaceProperty(MODEL_LIMITS, limit, value);
  await expect(withKerasFile(file, () => 'read')).rejects.toMatchObject({
    kind: 'too-large',
    message: expect.stringContaining(words),
  });
});
