import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { detectModel } from '../../../../gpu-worker/backends/load-model.ts';
import { listFiles } from '../../../../gpu-worker/backends/model-files.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { invoke, loadNpy } from '../../../support/sagemaker.ts';
import { tablePython } from '../../../support/table-python.ts';
import { scratchFolder, serve, tensorlane } from '../../../support/tensorlane.ts';
import { torchPython } from '../../../support/torch-python.ts';

const [CSV, JSON_TYPE, NPY] = ['text/csv', 'application/json', 'application/x-npy'];
const near = (value) => (Array.isArray(value) ? value.map(near) : expect.closeTo(value, 5));
const asCsv = (rows) => rows.join('\n');
const fromCsv = (text) =>
  text
    .trim()
    .split('\n')
    .map((line) => line.split(',').map(Number));

function write(folder, files) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), text);
  }
  return folder;
}

async function serveFixtures(kind, python) {
  const folder = scratchFolder();
  execFileSync(python, [packagePath('test/fixtures/sagemaker-models.py'), folder, kind], { stdio: 'pipe' });
  const env = { TENSORLANE_PYTHON: python };
  const server = await serve([join(folder, 'models')], { env });
  const npy = readFileSync(join(folder, 'rows.npy'));
  return { ...JSON.parse(readFileSync(join(folder, 'expected.json'))), folder, python, env, server, npy };
}

async function candidateIn(folder, options = {}) {
  return detectModel(await listFiles(folder, 5), options);
}

const tables = await serveFixtures('tables', await tablePython());
const torch = await serveFixtures('pytorch', await torchPython());

describe("with the scikit-learn container's defaults", () => {
  const { server, rows, labels, probabilities } = tables;

  test('JSON, CSV and NumPy bodies get what predict gives', async () => {
    expect((await invoke(server, 'sklearn', JSON.stringify(rows), JSON_TYPE)).json).toEqual(labels);
    expect((await invoke(server, 'sklearn', asCsv(rows), CSV, CSV)).text).toBe(`${labels.join('\n')}\n`);
    expect((await invoke(server, 'sklearn', asCsv(rows.slice(1)), CSV)).json).toEqual(labels.slice(1));
    expect(loadNpy(tables.python, (await invoke(server, 'sklearn', tables.npy, NPY, NPY)).bytes)[1]).toEqual(
      labels,
    );
  });

  test('an instance of :predict is one row, in CSV for an input_fn that reads only that', async () => {
    const predict = async (name) =>
      (await server.call(`/v1/models/${name}:predict`, { instances: rows })).json;
    expect(await predict('sklearn')).toEqual({ predictions: labels });
    expect(await predict('csv-only')).toEqual({ predictions: near(probabilities) });
  });

  test("a script may use the container's own modules, and its ValueError is the caller's fault", async () => {
    expect(fromCsv((await invoke(server, 'csv-only', asCsv(rows), CSV, CSV)).text)).toEqual(
      near(probabilities),
    );
    expect((await invoke(server, 'csv-only', '[]', JSON_TYPE)).json).toMatchObject({
      OriginalStatusCode: 400,
      OriginalMessage: 'code/inference.py, line 11: ValueError: application/json is not supported',
    });
  });

  test('a file is scored row by row, and a bad row fails alone', async () => {
    const data = join(
      write(scratchFolder(), {
        'rows.jsonl': [rows[0], [1], rows[1]].map((row) => JSON.stringify(row)).join('\n'),
      }),
      'rows.jsonl',
    );
    const model = join(tables.folder, 'models/sklearn/1/model.tar.gz');
    const { stdout, stderr } = await tensorlane(['predict', model, data], {
      env: tables.env,
    });
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line))
        .filter((line) => 'prediction' in line),
    ).toEqual([
      { record: 0, prediction: labels[0] },
      { record: 2, prediction: labels[1] },
    ]);
    expect(stdout + stderr).toContain('ValueError');
  });

  test('with no code, the archive answers as the container would', async () => {
    expect((await invoke(server, 'sklearn-alone', asCsv(rows), CSV)).json).toEqual(labels);
    expect((await invoke(server, 'sklearn-alone', JSON.stringify(rows[0]), JSON_TYPE)).json).toEqual([
      labels[0],
    ]);
    expect(
      loadNpy(tables.python, (await invoke(server, 'sklearn-alone', tables.npy, NPY, NPY)).bytes)[1],
    ).toEqual(labels);
  });
});

describe("with the XGBoost container's defaults", () => {
  const { server, rows, scores, scoreWithGap } = tables;

  test('CSV and LIBSVM rows get what the booster gives, and an empty cell is a missing value', async () => {
    const libsvm = rows.map((row) => row.map((value, index) => `${index + 1}:${value}`).join(' ')).join('\n');
    expect((await invoke(server, 'xgboost', asCsv(rows), CSV)).json).toEqual(near(scores));
    expect((await invoke(server, 'xgboost', libsvm, 'text/libsvm')).json).toEqual(near(scores));
    expect((await invoke(server, 'xgboost', ',1,2', CSV)).json).toEqual(near(scoreWithGap));
    expect((await invoke(server, 'xgboost', '1,2', CSV)).json.error).toContain('the model takes 3');
  });

  test("the built-in algorithm's archive answers with scores, in CSV unless JSON is asked for", async () => {
    expect(fromCsv((await invoke(server, 'built-in', asCsv(rows), CSV)).text).flat()).toEqual(near(scores));
    expect((await invoke(server, 'built-in', ',1,2', CSV, JSON_TYPE)).json).toEqual({
      predictions: [{ score: near(scoreWithGap[0]) }],
    });
  });
});

describe("with the PyTorch container's defaults", () => {
  const { server, rows, outputs } = torch;

  test.each(['script', 'script-alone'])('TorchScript needs no function: %s', async (name) => {
    expect((await invoke(server, name, JSON.stringify(rows), JSON_TYPE)).json).toEqual(near(outputs));
    expect(loadNpy(torch.python, (await invoke(server, name, torch.npy, NPY, NPY)).bytes)[1]).toEqual(
      near(outputs),
    );
    expect((await server.call(`/v1/models/${name}:predict`, { instances: rows })).json.predictions).toEqual(
      near(outputs),
    );
  });

  test('functions that take a context load bare weights, and an instance is a whole body for them', async () => {
    expect((await invoke(server, 'weights', JSON.stringify({ rows }), JSON_TYPE)).json).toEqual(
      near(outputs),
    );
    const { json } = await server.call('/v1/models/weights:predict', { instances: [{ rows }] });
    expect(json.predictions).toEqual([near(outputs)]);
  });
});

const HANDLERS = `import json
def input_handler(data, context):
    return json.dumps({"instances": json.loads(data.read())["numbers"]})
def output_handler(response, context):
    if response.status_code != 200:
        raise ValueError(response.json()["error"])
    return json.dumps({"halves": response.json()["predictions"]}), context.accept_header
`;
const TWICE = `import requests
def handler(data, context):
    numbers = [float(data.read())]
    for _ in range(2):
        numbers = requests.post(context.rest_uri, json={"inputs": numbers}).json()["outputs"]
    return str(numbers[0]), "text/plain"
`;

/** An archive as TensorFlow Serving's container takes it. */
function packSavedModel(version, code) {
  const content = write(scratchFolder(), code === undefined ? {} : { 'code/inference.py': code });
  cpSync(join(fixtures('small-models'), 'half'), join(content, 'export'), { recursive: true });
  mkdirSync(version, { recursive: true });
  execFileSync('tar', ['-czf', join(version, 'model.tar.gz'), '-C', content, '.']);
  return version;
}

const RUN_CODE = 'load: {run_code: true}';
const savedModels = write(scratchFolder(), {
  'both/model.yaml': RUN_CODE,
  'twice/model.yaml': RUN_CODE,
  'twice/1/code/inference.py': TWICE,
  'unpacked/1/code/inference.py': HANDLERS,
});
packSavedModel(join(savedModels, 'both/1'), HANDLERS);
packSavedModel(join(savedModels, 'twice/1'));
packSavedModel(join(savedModels, 'released/1'), HANDLERS);
cpSync(join(fixtures('small-models'), 'half'), join(savedModels, 'unpacked'), { recursive: true });
const tensorflow = await serve([savedModels], { env: { TENSORLANE_PYTHON: pythonProgram('tensorflow') } });

describe('around a SavedModel', () => {
  test('input_handler and output_handler run, and see what the model refuses', async () => {
    expect((await invoke(tensorflow, 'both', '{"numbers":[2,4]}', JSON_TYPE)).json).toEqual({
      halves: [3, 4],
    });
    const { json } = await tensorflow.call('/v1/models/both:predict', {
      instances: [{ numbers: [2] }, { numbers: [4] }],
    });
    expect(json.predictions).toEqual([{ halves: [3] }, { halves: [4] }]);
    expect((await invoke(tensorflow, 'both', '{"numbers":["a"]}', JSON_TYPE)).json.error).toMatch(
      /line 6: ValueError.*"a"/,
    );
  });

  test('a handler beside the archive may post several times, and requests at once get their own answers', async () => {
    const numbers = [0, 4, 8, 12, 16];
    const answers = await Promise.all(
      numbers.map((x) => invoke(tensorflow, 'twice', String(x), 'text/plain')),
    );
    expect(answers.map(({ text }) => Number(text))).toEqual(numbers.map((x) => (x / 2 + 2) / 2 + 2));
  });

  test.each(['released', 'unpacked'])(
    'without run_code the code is ignored, and the status says so: %s',
    async (name) => {
      expect((await tensorflow.call(`/v1/models/${name}:predict`, { instances: [2] })).json).toEqual({
        predictions: [3],
      });
      expect((await tensorflow.call(`/v1/models/${name}`)).text).toMatch(/inference.py is ignored.*run_code/);
      const folder = join(savedModels, name, '1');
      expect(await (await candidateIn(folder)).ignoredCode(folder)).toBe('code/inference.py');
      expect(await (await candidateIn(folder, { runCode: true })).ignoredCode?.(folder)).toBeUndefined();
    },
  );
});

describe('what push locks', () => {
  const needsOf = async (folder) => (await candidateIn(folder)).pythonNeeds(folder, {});

  test("is what the container supplied, going by the code's imports and the model's file", async () => {
    const { defaults } = await needsOf(join(tables.folder, 'models/csv-only/1'));
    expect(defaults).toEqual(['joblib', 'pandas', 'scikit-learn==1.9.1', 'numpy']);
    expect((await needsOf(join(torch.folder, 'models/script/1'))).defaults).toEqual([
      expect.stringMatching(/^torch/),
      'numpy',
    ]);
  });

  test('holds code/requirements.txt, and no package that only shares its name with a module', async () => {
    const folder = write(scratchFolder(), {
      'code/inference.py': 'import os, yaml as y, cv2, unheard_of\nfrom tqdm import model_fn',
      'code/tqdm.py': '',
      'code/requirements.txt': 'opencv-python==4.10.0.84',
    });
    expect(await needsOf(folder)).toMatchObject({
      requirements: ['opencv-python==4.10.0.84'],
      defaults: ['pyyaml', 'numpy'],
    });
  });

  test('is nothing for a SavedModel whose code is ignored', async () => {
    expect(await needsOf(join(savedModels, 'released/1'))).toBeUndefined();
  });

  test.each([
    ['def predict_fn(data, model): ...', 'has no model_fn'],
    [HANDLERS, 'need one SavedModel'],
  ])('is refused for code that could not serve', async (code, reason) => {
    await expect(needsOf(write(scratchFolder(), { 'code/inference.py': code }))).rejects.toThrow(reason);
  });
});
