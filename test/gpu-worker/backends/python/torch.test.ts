/** One model of each of PyTorch's kinds of file, as a user meets it. `torch.full.test.ts` has the rest. */
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { detectModel } from '../../../../gpu-worker/backends/load-model.ts';
import { listFiles } from '../../../../gpu-worker/backends/model-files.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { dropFolder, jsonLines, parseLines } from '../../../support/jobs.ts';
import { failure, openServable, recorded } from '../../../support/loaded-models.ts';
import { scratchFolder, tensorlane } from '../../../support/tensorlane.ts';
import { expectSame, torchModels } from '../../../support/torch-models.ts';
import { torchPython } from '../../../support/torch-python.ts';

const models = await torchModels();
const env = { TENSORLANE_PYTHON: await torchPython(), TENSORLANE_BATCH: '{"pollSeconds":1}' };
// Nothing that this process loads may get as far as Python.
process.env.TENSORLANE_PYTHON = '/no/python';

const SERVED = [
  ['an export with a fixed batch size', 'fixed-3', 'classifier'],
  ['a trace', 'traced', 'classifier'],
  ['a script that was saved in training mode', 'scripted', 'classifier'],
  ['a pickled module whose class lies beside it', 'pickled', 'pickled'],
];
const repository = configuredModels(
  Object.fromEntries(SERVED.map(([, name]) => [name, [join(models, name)]])),
);
const dev = await startDev(['--models', repository], { env });

describe.each(SERVED)("%s gives PyTorch's answers", (_, name, answers) => {
  const { inputs, outputs } = recorded(models, answers);
  const predictionsIn = (text) => parseLines(text).map(({ prediction }) => prediction);

  test('live, for one row and for seven', async () => {
    for (const rows of [1, 7]) {
      const instances = inputs.features.slice(0, rows).map((features) => ({ features }));
      const { json } = await dev.call(`/v1/models/${name}:predict`, { instances });
      expectSame(json, { predictions: outputs.output.slice(0, rows) });
    }
  });

  test('in a job', async () => {
    const folder = dropFolder(dev.bucket);
    await folder.run(`${name}/rows.jsonl`, jsonLines(inputs.features));
    expectSame(predictionsIn(await folder.results(`${name}/rows.jsonl`)), outputs.output);
  });

  test('in predict', async () => {
    const file = join(scratchFolder(), 'rows.csv');
    writeFileSync(file, inputs.features.map((row) => `${row.join()}\n`).join(''));
    const { stdout, stderr } = await tensorlane(['predict', join(models, name), file], { env });
    expect(stdout || stderr).toMatch(/^\{/);
    expectSame(predictionsIn(stdout), outputs.output);
  });

  test('and refuses a row of the wrong width as the fault of the caller', async () => {
    expect((await dev.call(`/v1/models/${name}:predict`, { instances: [[1, 2]] })).status).toBe(400);
  });
});

describe('before PyTorch is fetched', () => {
  async function needsOf(folder) {
    return detectModel(await listFiles(folder, 0)).pythonNeeds(folder, {});
  }

  test('an export asks for the version that wrote it, and TorchScript for one that is tested', async () => {
    expect((await needsOf(join(models, 'dynamic/1'))).defaults).toEqual(['torch==2.13.*', 'numpy']);
    expect((await needsOf(join(models, 'traced/1'))).defaults).toEqual(['torch<2.14', 'numpy']);
  });

  test("a model that calls torchvision's ops asks for it", async () => {
    expect((await needsOf(join(models, 'vision-op/1'))).defaults).toContain('torchvision');
  });

  test.each([
    ['state-dict', 'unsupported', /"model.pt" holds weights.*torch\.export\.save.*model\.py/],
    ['checkpoint', 'unsupported', '"last.pth" holds weights'],
    ['old-weights', 'unsupported', '"model.pth" holds weights'],
    ['main-class', 'invalid', /class Classifier from the module "__main__".*torch\.export\.save/],
    ['absent-class', 'invalid', /class Net from the module "network". Put network\.py beside it/],
  ])('%s is refused with what to add, by a load and by a push', async (name, kind, message) => {
    await expect(openServable(join(models, name, '1'))).rejects.toMatchObject(failure(kind, message));
    await expect(needsOf(join(models, name, '1'))).rejects.toMatchObject(failure(kind, message));
  });

  test.each([['model.safetensors'], ['a-00001-of-00002.safetensors', 'a-00002-of-00002.safetensors']])(
    '%s is refused with what to add',
    async (...names) => {
      const folder = scratchFolder();
      for (const name of names) writeFileSync(join(folder, name), 'weights');
      await expect(openServable(folder)).rejects.toMatchObject(
        failure('unsupported', `"${names[0]}" holds weights`),
      );
    },
  );

  test('a file that is cut short is called that', async () => {
    const file = join(scratchFolder(), 'model.pt2');
    writeFileSync(file, readFileSync(join(models, 'dynamic/1/model.pt2')).subarray(0, 5000));
    await expect(openServable(file)).rejects.toMatchObject(failure('invalid', 'is cut short'));
  });

  test('an export is served in place of the weights and the pickles beside it', async () => {
    const folder = scratchFolder();
    for (const name of ['dynamic', 'state-dict'])
      cpSync(join(models, name, '1'), folder, { recursive: true });
    writeFileSync(join(folder, 'scaler.pkl'), 'pickle');
    expect(detectModel(await listFiles(folder, 0))).toMatchObject({ backend: 'pytorch', path: 'model.pt2' });
  });
});
