import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { LAYERS } from '../../../../gpu-worker/backends/keras/layers.ts';
import {
  expectClose,
  failure,
  openServable,
  recorded,
  recordingLog,
} from '../../../support/loaded-models.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const models = fixtures('model-formats');
// Every model here runs with no Python, or fails for the lack of one.
process.env.TENSORLANE_PYTHON = '/no/python';
const open = (name) => openServable(join(models, name, '1'));

// These stay open, so that the loads below share their processes and start none.
const SEQUENTIALS = [
  'keras2-sequential-h5',
  'keras3-sequential-h5',
  'keras2-sequential-tfjs',
  'keras3-sequential-tfjs',
];
let sequentials = [];
beforeAll(async () => {
  sequentials = await Promise.all(SEQUENTIALS.map(open));
});

test.each(SEQUENTIALS.map((name, index) => [name, index]))(
  '%s gives 3.5 from one Dense layer',
  async (_, index) => {
    const { signatures, call } = sequentials[index];
    const [{ name }] = signatures.get('serving_default').inputs;
    expect(Object.values(await call({ [name]: [[1, 1]] }))).toEqual([[[3.5]]]);
  },
);

test.each([
  ['keras2', 'h5'],
  ['keras2', 'keras'],
  ['keras3', 'h5'],
  ['keras3', 'keras'],
])('every layer computes what it does in %s, from a .%s file', async (keras, extension) => {
  const { inputs, outputs } = recorded(models, `${keras}-layers`);
  const { call } = await open(`${keras}-layers-${extension}`);
  expectClose(await call(inputs), outputs);
});

test('that comparison leaves out no layer that is served', () => {
  const file = readFileSync(join(models, 'keras3-layers-h5/1/model.h5'), 'latin1');
  expect(Object.keys(LAYERS).filter((kind) => !file.includes(`"class_name": "${kind}"`))).toEqual([]);
});

test('an int64 that TF.js cannot hold is refused, not wrapped around', async () => {
  const { inputs } = recorded(models, 'keras3-layers');
  const { call } = await open('keras3-layers-h5');
  await expect(call({ ...inputs, tokens: [[1], [2 ** 32 + 1]] })).rejects.toMatchObject(
    failure('invalid', '"tokens" holds 4294967297'),
  );
});

test.each([
  ['stateful.h5', 'GRU with stateful=true'],
  ['mask.h5', 'mask_zero=true'],
  ['groups.h5', 'groups=2'],
  ['normalization.h5', 'axis=1'],
  ['activation.h5', 'activation="celu"'],
  ['op.keras', 'of the class "Sin"'],
  ['op.h5', 'calls tf.math.sin'],
  ['softmax.h5', 'axis=1'],
  ['threshold.h5', 'threshold=0.5'],
  ['training.h5', 'called with "training"'],
])('%s, which TF.js would compute differently, goes to Python', async (name, reason) => {
  const log = recordingLog();
  await expect(openServable(join(models, 'keras-refused', name), { log })).rejects.toMatchObject(
    failure('precondition', 'TENSORLANE_PYTHON'),
  );
  expect(log.lines.join()).toContain(reason);
});

test('weights with no architecture, or with that of another model, are refused', async () => {
  const folder = scratchFolder();
  copyFileSync(join(models, 'keras-refused/alone.weights.h5'), join(folder, 'model.weights.h5'));
  await expect(openServable(folder)).rejects.toMatchObject(failure('invalid', 'weights but no architecture'));

  const architecture = readFileSync(join(models, 'keras3-apart/1/model.json'), 'utf8');
  writeFileSync(join(folder, 'model.json'), architecture.replace('"units": 1', '"units": 4'));
  await expect(openServable(folder)).rejects.toMatchObject(
    failure('invalid', 'Layer "y" needs weights of shape [2,4] [4], but the file has [2,1] [1]'),
  );
});
