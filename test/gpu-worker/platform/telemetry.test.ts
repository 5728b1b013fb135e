import { expect, test } from '@jest/globals';
import { startTelemetry } from '../../../gpu-worker/platform/telemetry.ts';

test('a distribution is a Prometheus histogram for each model, however often it is looked up', async () => {
  const { metrics, registry, stop } = startTelemetry(undefined);
  for (const model of ['plain', 'odd "name"\\\n'])
    for (const rows of [0, 1, 2, 3, 2048, 2049]) metrics.series('BatchSize', { model })(rows);
  const lines = (await registry.metrics()).split('\n');
  await stop();
  for (const model of ['model="plain"', String.raw`model="odd \"name\"\\\n"`]) {
    const buckets = Object.entries({ 1: 2, 2: 3, 4: 4, 1024: 4, 2048: 5, '+Inf': 6 });
    for (const [le, count] of buckets)
      expect(lines).toContain(`tensorlane_batch_size_bucket{le="${le}",${model}} ${count}`);
    expect(lines).toContain(`tensorlane_batch_size_sum{${model}} ${1 + 2 + 3 + 2048 + 2049}`);
    expect(lines).toContain(`tensorlane_batch_size_count{${model}} 6`);
  }
});

test('a series shows as zero until its first value', async () => {
  const { metrics, registry, stop } = startTelemetry(undefined);
  for (const metric of ['BatchSize', 'Predictions']) metrics.series(metric, { model: 'new', version: 1 });
  const text = await registry.metrics();
  await stop();
  expect(text).toContain('tensorlane_batch_size_count{model="new"} 0');
  expect(text).toMatch(/^tensorlane_predictions_total\{model="new".*\} 0$/m);
});
