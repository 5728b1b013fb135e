import { Counter, exponentialBuckets, Gauge, type Metric, type Registry } from 'prom-client';
import {
  type MetricDefinition,
  type MetricUnit,
  WORKER_METRICS,
  type WorkerMetric,
} from '../../contracts/fleet/metrics.ts';
import { QuickHistogram } from './histogram.ts';
import type { MetricLabels, Metrics, Recorder } from './metrics.ts';

const LABELS = { deployment: [], model: ['model'], version: ['model', 'version'] } as const;

/** Prometheus wants base units, named in the metric. */
const UNITS: Readonly<Record<MetricUnit, { suffix: string; scale: number; buckets: number[] }>> = {
  Count: { suffix: '', scale: 1, buckets: exponentialBuckets(1, 2, 12) },
  Bytes: { suffix: '_bytes', scale: 1, buckets: exponentialBuckets(1024, 4, 12) },
  Milliseconds: { suffix: '_seconds', scale: 0.001, buckets: exponentialBuckets(0.00025, 2, 19) },
  Seconds: { suffix: '_seconds', scale: 1, buckets: exponentialBuckets(1, 2, 12) },
  Percent: { suffix: '_ratio', scale: 0.01, buckets: [0.5, 0.9, 0.99, 0.999, 1] },
};

/** `QueueLatency` becomes `tensorlane_queue_latency_seconds`. */
export function prometheusMetrics(registry: Registry): Metrics {
  // The library checks a counter's labels at every step, so counts reach it only when they are read.
  const flushesOf = new Map<WorkerMetric, (() => void)[]>();
  return {
    series(metric: WorkerMetric, { model = '', version = 0 }: MetricLabels = {}): Recorder {
      const { type, unit, scope, help }: MetricDefinition = WORKER_METRICS[metric];
      const { suffix, scale, buckets } = UNITS[unit];
      const name = `tensorlane${metric.replace(/[A-Z]/g, '_$&').toLowerCase()}${suffix}${type === 'counter' ? '_total' : ''}`;
      const options = { name, help, labelNames: [...LABELS[scope]], registers: [registry] };
      const values = [model, String(version)].slice(0, LABELS[scope].length);
      const known = registry.getSingleMetric(name);
      if (type === 'counter') {
        const flushes = flushesOf.get(metric) ?? [];
        flushesOf.set(metric, flushes);
        const collect = (): void => {
          for (const flush of flushes) flush();
        };
        const counter = ((known as Counter) ?? new Counter({ ...options, collect })).labels(...values);
        let pending = 0;
        flushes.push(() => {
          counter.inc(pending * scale);
          pending = 0;
        });
        return (value) => {
          pending += value;
        };
      }
      if (type === 'gauge') {
        const gauge = ((known as Gauge) ?? new Gauge(options)).labels(...values);
        return (value) => gauge.set(value * scale);
      }
      const histogram = known instanceof QuickHistogram ? known : new QuickHistogram(name, help, buckets);
      registry.registerMetric(histogram as unknown as Metric);
      return histogram.series(
        Object.fromEntries(LABELS[scope].map((label, at) => [label, values[at] as string])),
        scale,
      );
    },
  };
}
