/** Exports table models as `push` does, in the environment that the tests of table models share. */
import { expect } from '@jest/globals';
import { exportModel, freshCopy, serveFolder } from './exports.ts';
import { fixtures } from './python.ts';
import { tablePython } from './table-python.ts';

export const WITH_PYTHON = { TENSORLANE_PYTHON: await tablePython() };
Object.assign(process.env, WITH_PYTHON);

/** The models of test/fixtures/table-exports.py. */
export const EDGE_MODELS = fixtures('table-exports', WITH_PYTHON.TENSORLANE_PYTHON);

/** The export of a model's folder, on a server that cannot start Python. */
export async function serveExport(folder) {
  const outcome = await exportModel(freshCopy(folder));
  expect(outcome).toMatchObject({ path: 'onnx', report: [expect.stringContaining("of the original's")] });
  return serveFolder(outcome.directory);
}
