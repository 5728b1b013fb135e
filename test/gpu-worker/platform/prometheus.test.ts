import { expect, test } from '@jest/globals';
import { exponentialBuckets, Histogram, Registry } from 'prom-client';
import { WORKER_METRICS } from '../../../contracts/fleet/metrics.ts';
import { prometheusMetrics } from '../../../gpu-worker/platform/prometheus.ts';

test("a distribution reads as prom-client's own histogram does", async () => {
  const [ours, theirs] = [new Registry(), new Registry()];
  const metrics = prometheusMetrics(ours);
  const histogram = new Histogram({
    name: 'tensorlane_batch_size',
    help: WORKER_METRICS.BatchSize.help,
    labelNames: ['model'],
    buckets: exponentialBuckets(1, 2, 12),
    registers: [theirs],
  });
  for (const model of ['plain', 'odd "name"\\\n']) {
    const record = metrics.series('BatchSize', { model });
    for (const rows of [0, 1, 2, 3, 2048, 2049, model.length]) {
      record(rows);
      histogram.observe({ model }, rows);
    }
  }
  expect(await ours.metrics()).toBe(await theirs.metrics());
});
