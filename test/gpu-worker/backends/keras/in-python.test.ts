/** Keras files that TF.js cannot run. `in-python.full.test.ts` has the other kinds. */
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { writersOf } from '../../../../gpu-worker/backends/keras/keras-in-python.ts';
import { detectModel } from '../../../../gpu-worker/backends/load-model.ts';
import { listFiles } from '../../../../gpu-worker/backends/model-files.ts';
import { failure, openServable, recorded } from '../../../support/loaded-models.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { expectSame } from '../../../support/torch-models.ts';

const models = fixtures('keras-in-python');
const formats = fixtures('model-formats');
process.env.TENSORLANE_PYTHON = pythonProgram('tensorflow');

async function needsOf(folder, filename?) {
  return detectModel(await listFiles(folder, 0), { filename }).pythonNeeds(folder, {});
}

test("a model with a custom layer and activation in a file beside it gives Keras's answers", async () => {
  const { inputs, outputs } = recorded(models, 'custom');
  const { call, log, batched } = await openServable(join(models, 'custom/1'));
  expectSame(await call(inputs), outputs);
  expect(log.join()).toContain('which TF.js cannot run. The model runs in Python instead.');
  expect([...batched]).toEqual(['serving_default']);
  await expect(call({ x: [[1]] })).rejects.toMatchObject(failure('invalid', '[-1,4]'));
});

test.each([
  'keras2-layers-h5',
  'keras2-layers-keras',
  'keras3-layers-h5',
  'keras3-layers-keras',
  'keras3-apart',
])('push locks no Python for %s, which TF.js runs', async (name) =>
  expect(await needsOf(join(formats, name, '1'))).toBeUndefined(),
);

test.each(['stateful.h5', 'mask.h5', 'groups.h5', 'activation.h5', 'op.keras', 'training.h5'])(
  'push locks the Keras 3 that wrote %s',
  async (name) => {
    const { defaults } = await needsOf(join(formats, 'keras-refused'), name);
    expect(defaults).toEqual([
      expect.stringMatching(/^keras==3\.\d+\.\d+$/),
      'tensorflow[and-cuda]',
      'numpy',
    ]);
  },
);

test('push locks Keras 2, and the Python whose bytecode a Lambda layer is', async () => {
  expect(await needsOf(join(models, 'keras2/1'))).toMatchObject({
    defaults: expect.arrayContaining(['tf-keras==2.21.*']),
    python: '3.11',
  });
});

// Each is what that Python's `marshal.dumps` gave for the code of a lambda.
test.each([
  [
    '3.7',
    'call',
    [],
    '4wEAAAAAAAAAAQAAAAMAAABDAAAAcwoAAAB0AKABfAChAVMAKQFOKQJaAnRmWgNzaW4pAdoBeKkAcgIAAADaAW3aCDxsYW1iZGE+AQAAAPMAAAAA',
  ],
  [
    '3.9',
    'call',
    ['3.10', '3.9'],
    '4wEAAAAAAAAAAAAAAAEAAAADAAAAQwAAAHMKAAAAdACgAXwAoQFTACkBTikCWgJ0ZloDc2luKQHaAXipAHICAAAA2gFt2gg8bGFtYmRhPgEAAADzAAAAAA==',
  ],
  [
    '3.9',
    'branch',
    [],
    '4wEAAAAAAAAAAAAAAAEAAAABAAAAQwAAAHMOAAAAdAByCHwAUwB8AAsAUwApAU4pAdoBaykB2gF4qQByAwAAANoBbdoIPGxhbWJkYT4BAAAA8wAAAAA=',
  ],
  [
    '3.11',
    'arithmetic',
    ['3.12', '3.11'],
    '4wEAAAAAAAAAAAAAAAIAAAADAAAA8wwAAACXAHwAZAF6CwAAUwApAk5nAAAAAADgb0CpACkB2gF4cwEAAAAg2gFt+gg8bGFtYmRhPnIFAAAAAQAAAHMKAAAAgACIIYhliSmAAPMAAAAA',
  ],
  [
    '3.11',
    'closure',
    ['3.11'],
    '4wEAAAAAAAAAAAAAAAIAAAATAAAA8xgAAACVAZcAfABqAAAAAAAAAAAAiQF6BQAAUwApAU4pAdoBVCkC2gF42gFrcwIAAAAggNoBbfoIPGxhbWJkYT76GjxsYW1iZGE+Ljxsb2NhbHM+LjxsYW1iZGE+AQAAAHMNAAAA+IAAkFGUU5gxkVeAAPMAAAAA',
  ],
  [
    '3.12',
    'call',
    ['3.12'],
    '4wEAAAAAAAAAAAAAAAMAAAADAAAA8ywAAACXAHQAAAAAAAAAAABqAwAAAAAAAAAAAAAAAAAAAAAAAHwAqwEAAAAAAABTACkBTikC2gJ0ZtoDc2luKQHaAXhzAQAAACDaAW36CDxsYW1iZGE+cgYAAAABAAAAcw4AAACAAIwijyaJJpARiymAAPMAAAAA',
  ],
  [
    '3.13',
    'closure',
    ['3.13'],
    '4wEAAAAAAAAAAAAAAAIAAAATAAAA8yIAAAA+AZUAVQBSAAAAAAAAAAAAAAAAAAAAAAAAAFQBLQUAACQAKQFOKQHaAVQpAtoBeNoBa3MCAAAAIIDaAW3aCDxsYW1iZGE+2ho8bGFtYmRhPi48bG9jYWxzPi48bGFtYmRhPgEAAABzDQAAAPiAAJBRl1ORU5gxklfzAAAAAA==',
  ],
])('the bytecode of Python %s (%s) can be run by %j', (_python, _kind, writers, base64) => {
  expect(writersOf(Buffer.from(base64, 'base64'))).toEqual(writers);
});
