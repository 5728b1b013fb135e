import { expect, test } from '@jest/globals';
import { EmbeddedMetrics } from '../../../gpu-worker/platform/embedded-metrics.ts';

const flush = (metrics) => metrics.flush().map((line) => JSON.parse(line));

test('a counter is summed, emitted for its model and for the whole deployment, and starts again', () => {
  const metrics = new EmbeddedMetrics('prod');
  const count = metrics.series('Requests', { model: 'mnist' });
  count(1);
  count(2);
  expect(flush(metrics)).toMatchObject([
    {
      Deployment: 'prod',
      Model: 'mnist',
      Requests: [3],
      _aws: { CloudWatchMetrics: [{ Dimensions: [['Deployment', 'Model'], ['Deployment']] }] },
    },
  ]);
  expect(flush(metrics)).toEqual([]);
});

test("a distribution is an even sample, in lines of CloudWatch's 100 values at most", () => {
  const metrics = new EmbeddedMetrics('prod');
  const record = metrics.series('Latency', { model: 'mnist' });
  for (let value = 0; value < 100_000; value++) record(value);
  const lines = flush(metrics).map((line) => line.Latency);
  expect(lines.map((values) => values.length)).toEqual(Array(10).fill(100));
  // Six standard deviations either side of 500.
  expect(Math.abs(lines.flat().filter((value) => value < 50_000).length - 500)).toBeLessThan(95);
});
