import { expect, jest, test } from '@jest/globals';
import { exportedAnswers, exportModel, freshCopy, serveFolder } from '../../../support/exports.ts';
import { hubFolder } from '../../../support/hub.ts';
import {
  expectSameAnswers,
  LARGE_REPOSITORIES,
  SMALL_REPOSITORIES,
  taskAnswers,
} from '../../../support/task-answers.ts';

jest.setTimeout(900_000);

const REPOSITORIES = { ...SMALL_REPOSITORIES, ...LARGE_REPOSITORIES };
const cases = {};
for (const [task, repository] of Object.entries(REPOSITORIES))
  cases[task] = { source: await hubFolder(repository), ...(await taskAnswers(repository)) };

test.each(['text-ranking', 'text-classification', 'token-classification'])(
  "an export for %s gives its library's answers, with no Python",
  async (task) => {
    const { source, instances, predictions } = cases[task];
    expectSameAnswers(await exportedAnswers(source, instances), predictions, 1e-3);
  },
);

test("an export of DETR gives the pipeline's boxes to a pixel, with no Python", async () => {
  const { source, instances, predictions } = cases['object-detection'];
  const answers = await exportedAnswers(source, instances);
  const only = (images, part) => images.map((boxes) => boxes.map(part));
  const scored = ({ label, score }) => ({ label, score });
  const corners = ({ box }) => box;
  expectSameAnswers(only(answers, scored), only(predictions, scored), 0.01);
  expectSameAnswers(only(answers, corners), only(predictions, corners), 1.5);
});

test('int8 states its change, and an answer does not depend on its batch', async () => {
  const { source, instances, predictions } = cases['feature-extraction'];
  const { path, directory, report } = await exportModel(freshCopy(source, 'precision: int8'));
  expect([path, report]).toEqual([
    'onnx',
    [expect.stringMatching(/int8, from 9\d.* MB to 5\d.*cosine.* 0\.99/)],
  ]);

  const server = await serveFolder(directory);
  const together = await server.predict(instances);
  for (const [at, vector] of together.entries()) {
    const cosine = vector.reduce((sum, value, index) => sum + value * predictions[at][index], 0);
    expect(cosine).toBeGreaterThan(0.99);
    expect(cosine).toBeLessThan(0.999999);
    expectSameAnswers(await server.predict([instances[at]]), [vector]);
  }
  expect(server.log()).not.toMatch(/warn/);
});
