/** What the bytes of a table model's file, and the names around it, tell before any Python starts. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { detectModel } from '../../../gpu-worker/backends/load-model.ts';
import { listFiles } from '../../../gpu-worker/backends/model-files.ts';
import { tableFixtures } from '../../support/table-formats.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

let root: string;
beforeAll(async () => {
  root = await tableFixtures();
}, 400_000);

async function needsAt(folder) {
  return detectModel(await listFiles(folder, 2)).pythonNeeds(folder, {});
}

const withoutMarkers = ({ defaults }) => defaults.map((line) => line.split(' ;')[0]).sort();
const XGBOOST = ['xgboost-cpu==3.4.1', 'xgboost==3.4.1'];

test.each([
  ['pipeline', ['scikit-learn==1.9.1']],
  ['search', ['scikit-learn==1.9.1']],
  ['targets', ['scikit-learn==1.9.1']],
  ['xz', ['scikit-learn']],
  ['xgboost-json', ['scikit-learn', ...XGBOOST]],
  ['xgboost-pickle', ['scikit-learn', ...XGBOOST]],
  ['xgboost-model', XGBOOST],
  ['lightgbm-txt', ['lightgbm']],
  ['lightgbm-pickle', ['lightgbm', 'scikit-learn==1.9.1']],
])('%s needs %j', async (name, packages) => {
  const needs = await needsAt(join(root, 'models', name, '1'));
  expect(withoutMarkers(needs)).toEqual(['numpy', 'pandas', ...packages].sort());
});

test('an MLflow folder brings its requirements and its Python', async () => {
  expect(await needsAt(join(root, 'models/mlflow-sklearn/1'))).toMatchObject({
    requirements: expect.arrayContaining(['scikit-learn==1.9.1']),
    python: '3.12',
  });
});

test('an old scikit-learn gets a pandas of its own time', async () => {
  const folder = scratchFolder();
  const saved = readFileSync(join(root, 'models/precise/1/model.joblib'), 'latin1');
  writeFileSync(join(folder, 'model.joblib'), saved.replace('1.9.1', '1.2.2'), 'latin1');
  expect(withoutMarkers(await needsAt(folder))).toEqual(['numpy', 'pandas<3', 'scikit-learn==1.2.2']);
});

test("TF.js's model.json needs no Python", async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'model.json'), '{"format": "layers-model", "modelTopology": {"learner": 1}}');
  expect(await needsAt(folder)).toBeUndefined();
});

test.each([
  ['scaler.pkl model.joblib requirements.txt', 'sklearn', 'model.joblib'],
  ['churn.pkl.gz model.txt', 'sklearn', 'churn.pkl.gz'],
  ['xgboost-model', 'xgboost', 'xgboost-model'],
  ['model.txt labels.txt', 'lightgbm', 'model.txt'],
  ['MLmodel model.pkl data/model.pth', 'mlflow', '.'],
  ['model.onnx model.pkl MLmodel', 'onnx', 'model.onnx'],
  ['python.lock requirements.txt labels.txt config.json', undefined, undefined],
])('%s is a model for the %s backend', (paths, backend, path) => {
  const candidate = detectModel(paths.split(' ').map((each) => ({ path: each, sizeBytes: 1 })));
  expect([candidate?.backend, candidate?.path]).toEqual([backend, path]);
});
