import { beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { bucketFor, planBuckets, rowsToRun } from '../../../gpu-worker/servable/batch-sizes.ts';
import { serveOnCpu } from '../../support/gpu-models.ts';
import { repositoryOf } from '../../support/models.ts';
import { fixtures } from '../../support/python.ts';
import { serve } from '../../support/tensorlane.ts';

test.each([
  ['powers of two, up to the one below the limit', {}, 55, 2, [1, 2, 4, 8, 16, 32]],
  ['fewer, where each takes a copy of the weights', {}, 55, 4, [1, 4, 16, 32]],
  ['up to a stated limit itself', { maxBatchSize: 24 }, 24, 2, [1, 2, 4, 8, 16, 24]],
  [
    'powers of two again, where a stated limit is too large to warm up',
    { maxBatchSize: 10_000 },
    445,
    4,
    [1, 4, 16, 64, 256],
  ],
  ['those that are listed, in order', { buckets: [48, 6, 6] }, 48, 2, [6, 48]],
  ['none past the limit', { buckets: [4, 64], maxBatchSize: 32 }, 32, 2, [4, 32]],
  [
    'the preferred sizes, and smaller ones',
    { preferredSizes: [6, 20], maxBatchSize: 20 },
    20,
    2,
    [1, 2, 4, 6, 20],
  ],
])('the buckets are %s', (_, batching, limit, step, buckets) => {
  expect(planBuckets(batching, limit, step)).toEqual(buckets);
});

test('any number of rows runs in buckets within the limit, with padding that is a small part of the work', () => {
  const cases = [fc.integer({ min: 1, max: 2000 }), fc.integer({ min: 1, max: 256 }), fc.constantFrom(2, 4)];
  const property = fc.property(...cases, (waiting, limit, step) => {
    const buckets = planBuckets({}, 256, step);
    let padding = 0;
    for (let left = waiting; left > 0; ) {
      const rows = rowsToRun(left, limit, buckets);
      const size = bucketFor(rows, buckets, limit);
      expect([rows > 0, rows <= left, buckets.includes(size)]).toEqual([true, true, true]);
      padding += size - rows;
      left -= rows;
    }
    expect(padding).toBeLessThanOrEqual(Math.max(3, waiting / 2));
  });
  fc.assert(property, { seed: 1 });
});

describe('buckets on a CPU', () => {
  const BUCKETS = 'batching: {buckets: true, max_batch_size: 32, max_queue_ms: 600000}';
  const small = fixtures('small-models');
  let convolutions;
  let others;
  beforeAll(async () => {
    const models = Object.fromEntries(
      ['mean', 'scale', 'vocab', 'rowsum'].map((name) => [name, [`${small}/${name}`, BUCKETS]]),
    );
    const ranged = [`${small}/rowsum`, 'input_ranges: {x: [0, 9]}'];
    const misnamed = [`${small}/rowsum`, 'input_ranges: {ids: [0, 9]}'];
    [convolutions, others] = await Promise.all([
      serveOnCpu({ onnx: BUCKETS, tensorflow: BUCKETS, keras: BUCKETS }),
      serve([repositoryOf({ ...models, ranged, misnamed })]),
    ]);
  });
  const predict = async (name, body) => (await others.call(`/v1/models/${name}:predict`, body)).json;

  test.each(['onnx', 'tensorflow', 'keras'])(
    'never change an answer of %s, at any size, alone or together',
    async (name) => {
      expect(convolutions.log()).toMatch(new RegExp(`${name} version 1: .* batches of 1, 2, 4, 8, 16, 32\n`));
      const sizes = Array.from({ length: 70 }, (_, at) => at + 1);
      const answers = await Promise.all(sizes.map((rows) => convolutions.predict(name, rows, rows)));
      for (const rows of sizes) answers.push(await convolutions.predict(name, rows, rows));
      expect(answers.filter(({ error }) => !(error < 1e-5))).toEqual([]);
    },
  );

  test('pad strings and rows of any length, and leave a shared scalar alone', async () => {
    expect(await predict('vocab', { instances: ['blue', 'red', 'pink'] })).toEqual({
      predictions: [2, 0, -1],
    });
    expect(
      await predict('rowsum', {
        instances: [
          [1, 2, 3],
          [4, 5, 6],
          [7, 8, 9],
        ],
      }),
    ).toEqual({ predictions: [6, 15, 24] });
    expect(await predict('scale', { inputs: { x: [1, 2, 3], k: 10 } })).toEqual({ outputs: [10, 20, 30] });
  });

  test('are not used for a model whose rows depend on each other', async () => {
    expect(await predict('mean', { instances: [1, 2, 6] })).toEqual({ predictions: [-2, -1, 3] });
  });

  test('an integer outside its stated range is refused, and a range for no input fails the load', async () => {
    expect(await predict('ranged', { instances: [[0, 9]] })).toEqual({ predictions: [9] });
    expect((await predict('ranged', { instances: [[0, 10]] })).error).toBe(
      'input "x" holds 10 at element 1, but the model takes 0 to 9 there.',
    );
    expect((await predict('misnamed', { instances: [[0]] })).error).toContain(
      `input_ranges names "ids", but the model's integer inputs are "x"`,
    );
  });
});
