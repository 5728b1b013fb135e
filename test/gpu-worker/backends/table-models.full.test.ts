/** The table models that table-models.test.ts leaves out, and those that cannot be served. */
import { execFileSync } from 'node:child_process';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { packagePath } from '../../../contracts/installation.ts';
import { parseLines } from '../../support/jobs.ts';
import { closeTo, tableCase, tableFixtures } from '../../support/table-formats.ts';
import { tablePython } from '../../support/table-python.ts';
import { scratchFolder, serve, tensorlane } from '../../support/tensorlane.ts';

const MODELS = [
  'search',
  'targets',
  'histogram',
  'text',
  'dicts',
  'xgboost-pickle',
  'xgboost-ubj',
  'any-name',
  'lightgbm-pickle',
  'mlflow-pyfunc',
];
const FIL = ['fil-threshold', 'fil-classes'];
const REFUSED = {
  bundle: "holds a dict (with the keys 'model', 'threshold'), not a model",
  weights: 'ndarray, which has no predict method',
  scaler: 'holds a StandardScaler, which transforms but cannot predict',
  unfitted: 'saved before it was fitted',
  'no-class': 'needs "Model" from the script that saved it',
};

let [root, env, server] = [];
beforeAll(async () => {
  root = await tableFixtures();
  env = { TENSORLANE_PYTHON: await tablePython() };
  const models = scratchFolder();
  for (const name of [...MODELS, ...FIL, ...Object.keys(REFUSED), 'mixing', 'xz'])
    cpSync(join(root, 'models', name), join(models, name), { recursive: true });
  server = await serve([models], { env });
}, 600_000);

const predict = (name, instances) => server.call(`/v1/models/${name}:predict`, { instances });

test.each(MODELS)("%s gives its library's answers", async (name) => {
  const { instances, predictions } = tableCase(root, name);
  expect((await predict(name, instances)).json).toEqual({ predictions: closeTo(predictions) });
});

test('a pickle that is compressed with xz is served', async () => {
  const { instances, predictions } = tableCase(root, 'pipeline');
  expect((await predict('xz', instances)).json).toEqual({ predictions: closeTo(predictions) });
});

test.each(FIL)('%s gives one value for each row, with no axis for it, as FIL does', async (name) => {
  const { instances, predictions } = tableCase(root, name);
  const data = instances.flat().map((value) => value ?? 'NaN');
  const inputs = [{ name: 'input__0', datatype: 'FP32', shape: [instances.length, 4], data }];
  expect(new Set(predictions).size).toBeGreaterThan(1);
  expect((await server.call(`/v2/models/${name}/infer`, { inputs })).json).toMatchObject({
    outputs: [{ shape: [instances.length], data: predictions }],
  });
});

test.each(Object.entries(REFUSED))('%s is refused with what to do', async (name, message) => {
  const { json } = await server.call(`/v1/models/${name}`);
  expect(json.model_version_status[0].status.error_message).toContain(message);
});

test("only the pipeline that fills gaps from its batch's other rows runs unbatched", () => {
  expect(server.log().match(/\S+(?= version 1: .*unbatched)/g)).toEqual(['mixing']);
});

test('a column that the pipeline drops may be left out', async () => {
  const { instances, predictions } = tableCase(root, 'search');
  const withoutIds = instances.map(({ id, ...row }) => row);
  expect((await predict('search', withoutIds)).json).toEqual({ predictions: closeTo(predictions) });
});

test.each(['search', 'text', 'targets'])('`predict` reads the CSV file of %s', async (name) => {
  const { stdout } = await tensorlane(['predict', join(root, 'models', name), join(root, `${name}.csv`)], {
    env,
  });
  const { instances, predictions } = tableCase(root, name);
  expect(parseLines(stdout).map((line) => line.prediction)).toEqual(closeTo(predictions));
  expect(parseLines(stdout).map((line) => line.id)).toEqual(instances.map((row) => row.id));
});

test("the example's pipeline is served with no settings, in an environment made from its bytes", async () => {
  const cwd = scratchFolder();
  const printed = execFileSync(env.TENSORLANE_PYTHON, [packagePath('examples/churn/train.py')], {
    cwd,
    encoding: 'utf8',
  });
  const customers = packagePath('examples/churn/customers.csv');
  const { stdout } = await tensorlane(['predict', 'churn.joblib', customers], { cwd });
  expect(parseLines(stdout).map(({ prediction }) => prediction.probabilities)).toEqual(
    closeTo(JSON.parse(printed)),
  );
}, 400_000);
