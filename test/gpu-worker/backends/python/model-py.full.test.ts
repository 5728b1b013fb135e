/** A `model.py` with the rest of the product: other kinds of model, the queue, jobs, gRPC and the playground. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { describeInChromium, openPage } from '../../../support/chromium.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { dropFolder, jsonLines, parseLines } from '../../../support/jobs.ts';
import { folderOf } from '../../../support/own-code.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { tableCase, tableFixtures } from '../../../support/table-formats.ts';
import { tablePython } from '../../../support/table-python.ts';
import { call, eventually, serve, tensorlane } from '../../../support/tensorlane.ts';
import { textModel } from '../../../support/text-models.ts';

const RUN_CODE = 'load: {run_code: true}\n';
const TOKENS =
  'def preprocess(count):\n    return {"input_ids": range(count), "attention_mask": [1] * count}\n';
const TOTAL = 'def postprocess(outputs):\n    return outputs["y"].sum()\n';
const LINEAR = join(fixtures('model-formats'), 'onnx');
const READABILITY = packagePath('examples/own-code/models/readability');
const EASY = { words: 5, sentences: 2, level: 'easy' };

/** A model whose archive holds ONNX's file and these others. */
function archived(files) {
  const content = folderOf({ '.': { copy: join(LINEAR, '1') }, ...files });
  return folderOf({ '1/model.tar.gz': execFileSync('tar', ['-czC', content, '.']) });
}

const tables = await tableFixtures();
const repository = configuredModels({
  readability: [READABILITY],
  pipeline: [
    join(tables, 'models/pipeline'),
    undefined,
    {
      '1/model.py':
        'preprocess = lambda order: order["customer"]\npostprocess = lambda outputs: outputs["label"]',
    },
  ],
  tokens: textModel('echo', RUN_CODE, { 'model.py': TOKENS }),
  fours: textModel('fours', RUN_CODE, { 'model.py': TOKENS }),
  text: textModel('echo', `${RUN_CODE}text:`, {
    'model.py': 'postprocess = lambda outputs: outputs["ids"][::-1]',
  }),
  packed: [archived({ 'model.py': TOTAL }), RUN_CODE],
  stray: [archived({ 'tools/model.py': 'def predict(instances): ...' }), RUN_CODE],
});
const env = { TENSORLANE_PYTHON: await tablePython(), TENSORLANE_BATCH: '{"pollSeconds":1}' };
const dev = await startDev(['--models', repository], { env });
const ask = async (model, instances) => (await dev.call(`/v1/models/${model}:predict`, { instances })).json;

test('the functions go around a pipeline with text and gaps, with no setting', async () => {
  const { instances, predictions } = tableCase(tables, 'pipeline');
  const orders = instances.map((customer) => ({ customer }));
  expect(await ask('pipeline', orders)).toEqual({ predictions: predictions.map(({ label }) => label) });
});

test.each(['tokens', 'fours'])('preprocess may give %s rows of different lengths', async (model) => {
  expect(await ask(model, [2, 3, 1, 2])).toEqual({ predictions: [[0, 1], [0, 1, 2], [0], [0, 1]] });
});

test("postprocess gets a text's tokens with no padding", async () => {
  expect(await ask('text', ['a b c', 'b', 'c a'])).toEqual({ predictions: [[3, 2, 1], [2], [1, 3]] });
});

test('in an archive, only the model.py beside the model runs', async () => {
  expect(await ask('packed', [[1, 1]])).toEqual({ predictions: [3.5] });
  expect(await ask('stray', [[1, 1]])).toEqual({ predictions: [{ y: [3.5], z: [1, 1] }] });
});

test('a queued request may be a raw body', async () => {
  const headers = { prefer: 'respond-async', 'content-type': 'text/plain' };
  const { location } = (await dev.call('/v1/models/readability:predict', 'The cat sat. It purred.', headers))
    .json;
  expect(await eventually(async () => (await call(location)).json.predictions)).toEqual([EASY]);
});

test('in a job, an exception costs its record alone', async () => {
  const folder = dropFolder(dev.bucket);
  const text = 'The cat sat. It purred.';
  await folder.run(
    'readability/a.jsonl',
    jsonLines([{ text }, { text }, { text: '' }, 7, { id: 'e', text }]),
  );
  expect(parseLines(await folder.results('readability/a.jsonl'))).toEqual([
    { record: 0, prediction: EASY },
    { record: 1, prediction: EASY },
    { record: 4, id: 'e', prediction: EASY },
  ]);
  expect(await folder.errors('readability/a.jsonl')).toMatch(
    /"record":2.*ValueError.*\n.*"record":3.*AttributeError/,
  );
});

test('push turns the code on for a new model', async () => {
  const folder = folderOf({ '.': { copy: join(LINEAR, '1') }, 'model.py': TOTAL });
  const { code, stderr } = await tensorlane(['push', folder, '--name', 'pushed'], {
    env: { ...dev.env, ...env },
  });
  expect([code, stderr]).toEqual([0, expect.stringContaining('made-up inputs')]);
  expect(await ask('pushed', [[1, 1]])).toEqual({ predictions: [3.5] });
});

test("inspect shows the example's request and its answer", async () => {
  const { stdout } = await tensorlane(['inspect', READABILITY], { env });
  expect(stdout).toContain('{"instances":[{"text":"The cat sat. It purred."}]}');
  expect(stdout).toContain(JSON.stringify({ predictions: [EASY] }));
});

test("Triton's gRPC client sends and gets JSON text", async () => {
  const { grpcAddress } = await serve([READABILITY], { env });
  const script = `import numpy as np, tritonclient.grpc as grpc
given = grpc.InferInput("instance", [1], "BYTES")
given.set_data_from_numpy(np.array([b'{"text": "The cat sat. It purred."}'], object))
print(grpc.InferenceServerClient("${grpcAddress}").infer("readability", [given]).as_numpy("prediction")[0].decode())`;
  expect(JSON.parse(execFileSync(pythonProgram('triton'), ['-c', script]))).toEqual(EASY);
});

describeInChromium('the playground', () => {
  test('runs the example', async () => {
    const { page, problems } = await openPage(`${dev.url}/docs`);
    await page.getByRole('link', { name: 'readability', exact: true }).click();
    await page.getByRole('heading', { name: 'readability', exact: true }).waitFor();
    await page.getByRole('button', { name: 'Run', exact: true }).click();
    const answer = page.getByRole('region', { name: 'Result', exact: true }).locator('pre');
    expect(JSON.parse(await answer.textContent())).toEqual({ predictions: [EASY] });
    expect(problems).toEqual([]);
  });
});
