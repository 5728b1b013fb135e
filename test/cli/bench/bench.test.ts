import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { advise } from '../../../cli/bench/advice.ts';
import { repositoryOf } from '../../support/models.ts';
import { fixtures } from '../../support/python.ts';
import { scratchFolder, serve, tensorlane } from '../../support/tensorlane.ts';

const half = join(fixtures('small-models'), 'half');

const point = (predictionsPerSecond, p99Ms, meanBatchSize) => ({
  threads: 2,
  predictionsPerSecond,
  p99Ms,
  meanBatchSize,
});
const CURVE = [point(100, 10, 1), point(500, 20, 4), point(950, 40, 12), point(1000, 200, 60)];

test('with no target, the advice is the knee of the curve', () => {
  expect(advise(CURVE, 1).point).toBe(CURVE[2]);
});

test('with a target, the advice is the most throughput within it, and its cost follows from the price', () => {
  const { point, dollarsPerMillion } = advise(CURVE, 1.8, 25);
  expect(point).toBe(CURVE[1]);
  // 1.8 million predictions an hour.
  expect(dollarsPerMillion).toBeCloseTo(1);
});

test('a target that no load meets is reported, with the closest', () => {
  expect(advise(CURVE, 1, 5)).toMatchObject({ point: CURVE[0], meetsTarget: false });
});

test("a generator's advice is how many sequences to write at once", () => {
  const points = [
    { ...point(2, 500), connections: 1 },
    { ...point(9, 900), connections: 8 },
  ];
  expect(advise(points, 1).modelYaml).toBe('load:\n  threads: 2\ngeneration:\n  max_sequences: 8');
});

test('the command draws a chart, and the settings that it prints load', async () => {
  const { code, stdout } = await tensorlane(['bench', half, '--seconds', '0.05', '--latency-ms', '5000']);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/PREDICTIONS\/S.*█.*A million cost \$/s)]);

  const server = await serve([repositoryOf({ tuned: [half, stdout.split('For model.yaml:')[1]] })]);
  expect((await server.call('/v1/models/tuned:predict', { instances: [2] })).json).toEqual({
    predictions: [3],
  });
});

test('a request that the model refuses, or a model that is not there, ends the command with the reason', async () => {
  const request = join(scratchFolder(), 'request.json');
  writeFileSync(request, '{"instances":["two"]}');
  expect(await tensorlane(['bench', half, '--request', request])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('takes float32'),
  });
  expect(await tensorlane(['bench', 'absent'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('absent'),
  });
});
