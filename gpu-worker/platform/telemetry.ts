import { Counter, exponentialBuckets, Gauge, type Metric, Registry } from 'prom-client';
import {
  type MetricDefinition,
  type MetricUnit,
  WORKER_METRICS,
  type WorkerMetric,
} from '../../contracts/fleet/metrics.ts';
import { EmbeddedMetrics } from './embedded-metrics.ts';
import type { MetricLabels, Metrics, Recorder } from './metrics.ts';
import type { Service } from './service.ts';

const INTERVAL_MS = 30_000;

const LABELS = { deployment: [], model: ['model'], version: ['model', 'version'] } as const;

/** Prometheus wants base units, named in the metric. */
const UNITS: Readonly<Record<MetricUnit, { suffix: string; scale: number; buckets: number[] }>> = {
  Count: { suffix: '', scale: 1, buckets: exponentialBuckets(1, 2, 12) },
  Bytes: { suffix: '_bytes', scale: 1, buckets: exponentialBuckets(1024, 4, 12) },
  Milliseconds: { suffix: '_seconds', scale: 0.001, buckets: exponentialBuckets(0.00025, 2, 19) },
  Seconds: { suffix: '_seconds', scale: 1, buckets: exponentialBuckets(1, 2, 12) },
  Percent: { suffix: '_ratio', scale: 0.01, buckets: [0.5, 0.9, 0.99, 0.999, 1] },
};

export interface Telemetry extends Service {
  readonly metrics: Metrics;
  readonly registry: Registry;
}

/** Keeps metrics for Prometheus. In a deployment it also writes them to stdout, for CloudWatch. */
export function startTelemetry(deployment: string | undefined): Telemetry {
  const registry = new Registry();
  const embedded = deployment === undefined ? undefined : new EmbeddedMetrics(deployment);
  const recorders = new Map<string, Recorder>();

  function series(metric: WorkerMetric, labels?: MetricLabels): Recorder {
    const key = `${metric} ${labels?.version} ${labels?.model}`;
    if (!recorders.has(key)) {
      const toPrometheus = prometheusSeries(registry, metric, labels);
      const toCloudWatch = embedded?.series(metric, labels);
      recorders.set(key, (value) => {
        toPrometheus(value);
        toCloudWatch?.(value);
      });
    }
    return recorders.get(key) as Recorder;
  }

  const flush = (): Promise<unknown> => {
    const text = embedded
      ?.flush()
      .map((line) => `${line}\n`)
      .join('');
    return new Promise((resolve) => (text ? process.stdout.write(text, resolve) : resolve(undefined)));
  };
  const timer = setInterval(flush, INTERVAL_MS).unref();

  return {
    metrics: { series },
    registry,
    stop: async () => {
      clearInterval(timer);
      await flush();
    },
  };
}

/** `QueueLatency` becomes `tensorlane_queue_latency_seconds`. */
function prometheusSeries(
  registry: Registry,
  metric: WorkerMetric,
  { model = '', version = 0 }: MetricLabels = {},
): Recorder {
  const { type, unit, scope, help }: MetricDefinition = WORKER_METRICS[metric];
  const { suffix, scale, buckets } = UNITS[unit];
  const words = metric.replace(/[A-Z]/g, '_$&').toLowerCase();
  const name = `tensorlane${words}${suffix}${type === 'counter' ? '_total' : ''}`;
  const options = { name, help, labelNames: [...LABELS[scope]], registers: [registry] };
  const labels = [model, String(version)].slice(0, LABELS[scope].length);
  const known = registry.getSingleMetric(name);
  if (type === 'gauge') {
    const gauge = ((known as Gauge) ?? new Gauge(options)).labels(...labels);
    return (value) => gauge.set(value * scale);
  }
  // Counts and distributions start at zero, so that Prometheus sees their first rise.
  if (type === 'counter') {
    const counter = ((known as Counter) ?? new Counter(options)).labels(...labels);
    counter.inc(0);
    return (value) => counter.inc(value * scale);
  }
  const histogram = (known as Histogram | undefined) ?? new Histogram(name, help, buckets);
  registry.registerMetric(histogram as unknown as Metric);
  return histogram.series(Object.fromEntries(LABELS[scope].map((label, at) => [label, labels[at]])), scale);
}

/** prom-client's own keys its buckets by fractions, which are printed thrice for each value: 3% of a small request. */
class Histogram {
  private readonly all: { readonly labels: object; readonly counts: Float64Array; sum: number }[] = [];

  constructor(
    readonly name: string,
    private readonly help: string,
    private readonly bounds: readonly number[],
  ) {}

  series(labels: object, scale: number): Recorder {
    const { bounds } = this;
    const series = { labels, counts: new Float64Array(bounds.length + 1), sum: 0 };
    this.all.push(series);
    return (given) => {
      const value = given * scale;
      const bucket = bounds.findIndex((bound) => value <= bound);
      (series.counts[bucket < 0 ? bounds.length : bucket] as number)++;
      series.sum += value;
    };
  }

  /** What the registry asks for. */
  get(): object {
    const { name, help, bounds } = this;
    const values = this.all.flatMap(({ labels, counts, sum }) => {
      let count = 0;
      const buckets = [...bounds, '+Inf'].map((le, at) => {
        count += counts[at] as number;
        return { metricName: `${name}_bucket`, labels: { le, ...labels }, value: count };
      });
      const total = { metricName: `${name}_sum`, labels, value: sum };
      return [...buckets, total, { metricName: `${name}_count`, labels, value: count }];
    });
    return { name, help, type: 'histogram', values };
  }
}
