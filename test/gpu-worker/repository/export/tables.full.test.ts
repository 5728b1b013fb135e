/** The other kinds of table model and of file, and the models that stay on the Python host. */
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { exportModel, freshCopy, serveFolder } from '../../../support/exports.ts';
import { EDGE_MODELS, serveExport, WITH_PYTHON } from '../../../support/table-exports.ts';
import { closeTo, tableCase, tableFixtures } from '../../../support/table-formats.ts';

const FORMATS = await tableFixtures();
const folderOf = (name) => join(FORMATS, 'models', name, '1');

test.each([
  ...['xgboost-sparse', 'lightgbm-zeros', 'boosting', 'histogram', 'search', 'linear'].map((name) => [
    name,
    join(EDGE_MODELS, name),
    EDGE_MODELS,
  ]),
  ...['pipeline', 'precise', 'xgboost-json', 'xgboost-model', 'lightgbm-txt'].map((name) => [
    name,
    folderOf(name),
    FORMATS,
  ]),
])("%s gives its library's answers with no Python", async (name, folder, root) => {
  const { instances, predictions } = tableCase(root, name);
  const server = await serveExport(folder);
  expect(await server.predict(instances).finally(server.stop)).toEqual(closeTo(predictions));
});

test.each([
  ['own-step', 'There is no export for Model.'],
  ['text', 'It takes documents'],
])('%s stays on the Python host, and the log says why', async (name, reason) => {
  const { path, directory, report } = await exportModel(freshCopy(folderOf(name)));
  expect({ path, report }).toEqual({ path: 'python', report: [expect.stringContaining(reason)] });
  const { instances, predictions } = tableCase(FORMATS, name);
  const server = await serveFolder(directory, WITH_PYTHON);
  expect(await server.predict(instances).finally(server.stop)).toEqual(closeTo(predictions));
  expect(server.log()).toContain(reason);
});
