/** One exported model of each library. `tables.full.test.ts` has the other kinds, and those that stay in Python. */
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { serveFolder } from '../../../support/exports.ts';
import { EDGE_MODELS, serveExport, WITH_PYTHON } from '../../../support/table-exports.ts';
import { closeTo, tableCase } from '../../../support/table-formats.ts';

test.each(['xgboost', 'lightgbm'])(
  "%s gives its library's answers at its thresholds, with no Python",
  async (name) => {
    const { instances, predictions } = tableCase(EDGE_MODELS, name);
    const server = await serveExport(join(EDGE_MODELS, name));
    const answers = await server.predict(instances).finally(server.stop);
    // JSON has the fewest digits that name a float32, which for a price is further than 1e-5 from it.
    expect(name === 'xgboost' ? answers.map(Math.fround) : answers).toEqual(closeTo(predictions));
  },
  300_000,
);

describe('a pipeline that ends in a forest', () => {
  const { instances, predictions } = tableCase(EDGE_MODELS, 'forest');
  const [{ id: _, ...row }] = instances;
  let [exported, hosted] = [];
  beforeAll(async () => {
    exported = await serveExport(join(EDGE_MODELS, 'forest'));
    hosted = await serveFolder(join(EDGE_MODELS, 'forest'), WITH_PYTHON);
  }, 300_000);

  test("gives scikit-learn's answers at its thresholds, with no Python", async () => {
    expect(await exported.predict(instances)).toEqual(closeTo(predictions));
  });

  test('has the signature and the example that it has on the Python host', async () => {
    const [ours, theirs] = await Promise.all(
      [exported, hosted].map((server) => server.call('/docs/models/m')),
    );
    expect([ours.json.format, theirs.json.format]).toEqual(['onnx', 'sklearn']);
    expect(ours.json.signatures).toEqual(theirs.json.signatures);
  });

  test.each([
    ['a row without the column that it drops', row],
    ['a row by position', Object.values(instances[1])],
    ['a city that it has not seen', { ...row, city: 'Kyiv' }],
    ['gaps', { ...row, city: null, area: null }],
  ])('answers %s as on the Python host', async (_, instance) => {
    expect(await exported.predict([instance])).toEqual(closeTo(await hosted.predict([instance])));
  });

  test.each([
    [
      'an unknown category',
      { floors: 9 },
      '"floors" is "9", an unknown category. The model knows "1", "2", "3"',
    ],
    ['a gap that nothing fills', { floors: null }, '"floors" is missing'],
    ['a number past float32', { area: 1e200 }, '"area" is 1e+200, which is too large'],
  ])('refuses %s, as on the Python host', async (_, change, message) => {
    const body = { instances: [row, { ...row, ...change }] };
    const [ours, theirs] = await Promise.all(
      [exported, hosted].map((each) => each.call('/v1/models/m:predict', body)),
    );
    expect([ours.status, theirs.status]).toEqual([400, 400]);
    expect(ours.json.error).toContain(message);
  });
});
