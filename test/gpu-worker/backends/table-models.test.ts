/** Table models against their own libraries' answers: live, in a job and in `predict`. */
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { parquetWriteBuffer } from 'hyparquet-writer';
import { startDev } from '../../support/dev.ts';
import { dropFolder, jsonLines, parseLines } from '../../support/jobs.ts';
import { closeTo, tableCase, tableFixtures } from '../../support/table-formats.ts';
import { tablePython } from '../../support/table-python.ts';
import { scratchFolder, tensorlane } from '../../support/tensorlane.ts';

/** One of each kind. table-models.full.test.ts has the rest. */
const MODELS = ['pipeline', 'own-step', 'xgboost-json', 'lightgbm-txt', 'mlflow-sklearn', 'precise'];

let [root, env, dev] = [];
beforeAll(async () => {
  root = await tableFixtures();
  env = { TENSORLANE_PYTHON: await tablePython() };
  const models = scratchFolder();
  for (const name of [...MODELS, 'fil-proba'])
    cpSync(join(root, 'models', name), join(models, name), { recursive: true });
  writeFileSync(join(models, 'leftover.pkl'), 'not a model');
  dev = await startDev(['--models', models], { env });
}, 600_000);

const predict = (name, body) => dev.call(`/v1/models/${name}:predict`, body);
const predictionsOf = (lines) => parseLines(lines).map((line) => line.prediction);

describe.each(MODELS)('%s', (name) => {
  test("gives its library's answers live", async () => {
    const { instances, predictions } = tableCase(root, name);
    expect((await predict(name, { instances })).json).toEqual({ predictions: closeTo(predictions) });
  });

  test("gives its library's answers in a job", async () => {
    const { instances, predictions } = tableCase(root, name);
    const folder = dropFolder(dev.bucket);
    await folder.run(`${name}/rows.jsonl`, jsonLines(instances));
    expect(predictionsOf(await folder.results(`${name}/rows.jsonl`))).toEqual(closeTo(predictions));
  });
});

describe('a pipeline with text columns and gaps', () => {
  const known = () => tableCase(root, 'pipeline');
  const rows = () => known().instances.map(Object.values);
  const labels = () => known().predictions.map(({ label }) => label);

  async function job(file, content) {
    const folder = dropFolder(dev.bucket);
    const record = await folder.run(`pipeline/${file}`, content);
    return { record, results: await folder.results(`pipeline/${file}`) };
  }

  test.each([
    ['rows by position', () => ({ instances: rows() })],
    ['a matrix', () => ({ inputs: rows() })],
    [
      'columns',
      () => ({
        inputs: Object.fromEntries(
          Object.keys(known().instances[0]).map((key) => [key, known().instances.map((row) => row[key])]),
        ),
      }),
    ],
  ])('takes %s', async (_, body) => {
    const { json } = await predict('pipeline', body());
    const probabilities =
      json.outputs?.probabilities ?? json.predictions?.map((each) => each.probabilities) ?? json;
    expect(probabilities).toEqual(closeTo(known().predictions.map((each) => each.probabilities)));
  });

  test('takes one tensor of any name over /v2', async () => {
    const data = rows()
      .flat()
      .map((value) => String(value ?? ''));
    const inputs = [{ name: 'input__0', datatype: 'BYTES', shape: [rows().length, 5], data }];
    const { json } = await dev.call('/v2/models/pipeline/infer', {
      inputs,
      outputs: [{ name: 'probabilities' }],
    });
    expect(json).toMatchObject({
      outputs: [{ data: closeTo(known().predictions.flatMap((each) => each.probabilities)) }],
    });
  });

  test('takes null in a named tensor over /v2', async () => {
    const inputs = Object.keys(known().instances[0]).map((name) => ({
      name,
      datatype: { city: 'BYTES', member: 'BOOL', plan: 'INT32' }[name] ?? 'FP64',
      shape: [rows().length],
      data: known().instances.map((row) => row[name]),
    }));
    const { json } = await dev.call('/v2/models/pipeline/infer', { inputs, outputs: [{ name: 'label' }] });
    expect(json).toMatchObject({ outputs: [{ data: labels() }] });
  });

  test('reads a CSV file with no header, from its first row on', async () => {
    const lines = rows().map((row) =>
      row.map((cell) => (typeof cell === 'string' ? `"${cell}"` : (cell ?? ''))).join(),
    );
    const { record, results } = await job('bare.csv', lines.join('\n'));
    expect(record).toMatchObject({ state: 'succeeded' });
    expect(results.match(/^\d+,(low|mid|high)/gm).map((cells) => cells.split(',')[1])).toEqual(labels());
  });

  test('reads Parquet columns in any order', async () => {
    const columnData = Object.keys(known().instances[0])
      .reverse()
      .map((name) => ({ name, data: known().instances.map((row) => row[name]) }));
    const file = join(scratchFolder(), 'rows.parquet');
    writeFileSync(file, Buffer.from(parquetWriteBuffer({ columnData })));
    const { stdout, stderr } = await tensorlane(
      ['predict', join(root, 'models/pipeline/1/model.joblib'), file],
      { env },
    );
    expect(stderr).not.toMatch(/warn|error/i);
    expect(predictionsOf(stdout)).toEqual(closeTo(known().predictions));
  });

  test.each([
    [({ city, ...row }) => row, 'input "city" is missing. Send it, with null for a missing value'],
    [({ city, ...row }) => ({ ...row, cty: city }), '"cty" is not an input'],
    [(row) => Object.values(row).slice(0, -1), 'the list has 4 value(s), but a row has 5'],
    [(row) => ({ ...row, age: 'old' }), 'input "age" takes float64, but got the string "old"'],
    [(row) => ({ ...row, city: 'Oslo' }), "Found unknown categories ['Oslo']"],
  ])('refuses a bad row (%#)', async (change, message) => {
    const { status, json } = await predict('pipeline', { instances: [change(known().instances[0])] });
    expect([status, json.error]).toEqual([400, expect.stringContaining(message)]);
  });

  test('does not take a misspelt column for a column of gaps', async () => {
    const { record } = await job(
      'misspelt.csv',
      readFileSync(join(root, 'pipeline.csv'), 'utf8').replace('city', 'cty'),
    );
    expect(JSON.stringify(record)).toContain('The file has no column for input \\"city\\"');
  });

  test('is batched, though it refuses categories that it has not seen', () => {
    expect(dev.log()).not.toContain('unbatched');
  });

  test('has an example that works', async () => {
    const { stdout } = await tensorlane(['inspect', 'pipeline'], { env: dev.env });
    const [, body] = /'(\{"instances".*?\})'/s.exec(stdout) ?? [stdout, stdout];
    expect((await predict('pipeline', body)).json).toEqual({ predictions: [expect.anything()] });
  });
});

test("a model of numbers takes float32 under FIL's name", async () => {
  const inputs = [{ name: 'input__0', datatype: 'FP32', shape: [1, 2], data: [1e9, 1e9 + 64] }];
  const { json } = await dev.call('/v2/models/precise/infer', { inputs });
  expect(json.outputs[0].data).toEqual([expect.closeTo(192, 2), expect.closeTo(-256, 2)]);
});

test('a FIL repository answers with both probabilities', async () => {
  const { instances, predictions } = tableCase(root, 'fil-proba');
  const data = instances.flat().map((value) => value ?? 'NaN');
  const inputs = [{ name: 'input__0', datatype: 'FP32', shape: [instances.length, 4], data }];
  expect((await dev.call('/v2/models/fil-proba/infer', { inputs })).json).toMatchObject({
    outputs: [
      {
        name: 'output__0',
        datatype: 'FP32',
        shape: [instances.length, 2],
        data: closeTo(predictions.flat()),
      },
    ],
  });
});

test.each([
  ['own-step', 'model.joblib'],
  ['xgboost-model', 'xgboost-model'],
  ['lightgbm-txt', 'model.txt'],
  ['mlflow-pyfunc', ''],
])("`predict` gives the answers of %s's library for a CSV file", async (name, file) => {
  const args = ['predict', join(root, 'models', name, '1', file), join(root, `${name}.csv`)];
  const { code, stdout, stderr } = await tensorlane(args, { env });
  expect([code, stderr]).toEqual([0, expect.any(String)]);
  expect(predictionsOf(stdout)).toEqual(closeTo(tableCase(root, name).predictions));
});

test('another version of scikit-learn than the one that saved the model is reported', async () => {
  const file = join(scratchFolder(), 'model.joblib');
  writeFileSync(
    file,
    readFileSync(join(root, 'models/precise/1/model.joblib'), 'latin1').replace('1.9.1', '1.8.0'),
    'latin1',
  );
  const { stderr } = await tensorlane(['predict', file, join(root, 'precise.csv')], { env });
  expect(stderr).toContain('model.joblib was saved by scikit-learn 1.8.0 and is read by 1.9.1');
});
