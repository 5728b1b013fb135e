import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { loadKerasInPython } from '../../../../gpu-worker/backends/keras/keras-in-python.ts';
import { GpuHealth } from '../../../../gpu-worker/platform/gpu/health.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { dropFolder, jsonLines, parseLines } from '../../../support/jobs.ts';
import { failure, openServable, recorded, recordingLog } from '../../../support/loaded-models.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { scratchFolder, tensorlane } from '../../../support/tensorlane.ts';
import { expectSame } from '../../../support/torch-models.ts';

const models = fixtures('keras-in-python');
process.env.TENSORLANE_PYTHON = pythonProgram('tensorflow');

test.each(['custom-h5', 'subclass', 'apart', 'lambda', 'dicts', 'keras2'])(
  "%s gives Keras's answers",
  async (name) => {
    const { inputs, outputs } = recorded(models, name);
    const servable = await openServable(join(models, name, '1'));
    const { tokens, ...floats } = await servable.call(inputs);
    expectSame({ ...floats, tokens: tokens?.map((row) => row.map(Number)) }, outputs);
    await servable.close();
  },
);

test('a layer that no file defines is named, with what to add', async () => {
  await expect(openServable(join(models, 'absent-layer/1'))).rejects.toMatchObject(
    failure('precondition', /(cube|Scale).*\.py file beside the model/s),
  );
});

test('where TensorFlow finds no GPU, a load for one fails as a fault of the device', async () => {
  const gpu = { health: new GpuHealth({ required: true }), precision: 'tf32' };
  await expect(
    loadKerasInPython(join(models, 'lambda/1/model.keras'), { log: recordingLog(), gpu }),
  ).rejects.toMatchObject(failure('device', 'finds no GPU'));
});

test('the answers are the same live, in a job and in predict', async () => {
  const { inputs, outputs } = recorded(models, 'custom');
  const predictionsIn = (text) => parseLines(text).map(({ prediction }) => prediction);
  const env = { TENSORLANE_BATCH: '{"pollSeconds":1}' };
  const dev = await startDev(['--models', configuredModels({ m: [join(models, 'custom')] })], { env });
  expectSame((await dev.call('/v1/models/m:predict', { instances: inputs.x })).json, {
    predictions: outputs.y,
  });
  const folder = dropFolder(dev.bucket);
  await folder.run('m/rows.jsonl', jsonLines(inputs.x));
  expectSame(predictionsIn(await folder.results('m/rows.jsonl')), outputs.y);
  const file = join(scratchFolder(), 'rows.jsonl');
  writeFileSync(file, jsonLines(inputs.x));
  expectSame(predictionsIn((await tensorlane(['predict', join(models, 'custom'), file])).stdout), outputs.y);
});
