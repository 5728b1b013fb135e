import { expect, test } from '@jest/globals';
import { clearLeftovers } from '../../../cli/local/local-resources.ts';
import { startAws } from '../../support/aws.ts';

const KEPT = ['batch/in/m/a.csv', 'batch/out/m/a.csv.out', 'models/m/1/model.onnx'];
const SCRATCH = ['batch/data/a', 'batch/in/.retries/a.1', 'batch/models/a', 'batch/work/a'];

test("requests expire after a day and job scratch after 14, but users' files never do", async () => {
  const aws = await startAws();
  for (const key of [...KEPT, ...SCRATCH, 'requests/out/a']) await aws.bucket.put(key, 'x');
  async function keysAfter(days) {
    clearLeftovers(aws, Date.now() + days * 24 * 3_600_000);
    const keys = (await aws.bucket.list('')).map(({ key }) => key);
    return new Set(keys.filter((key) => !key.startsWith('state/')));
  }
  expect(await keysAfter(0)).toEqual(new Set([...KEPT, ...SCRATCH, 'requests/out/a']));
  expect(await keysAfter(13)).toEqual(new Set([...KEPT, ...SCRATCH]));
  expect(await keysAfter(15)).toEqual(new Set(KEPT));
});
