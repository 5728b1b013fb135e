import type { Metric } from 'prom-client';
// The package's index also loads Node's https and cluster modules and OpenTelemetry's API.
import { exponentialBuckets } from 'prom-client/lib/bucketGenerators.js';
import Registry from 'prom-client/lib/registry.js';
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
    const text = (embedded?.flush() ?? []).map((line) => `${line}\n`).join('');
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
  const labels = Object.fromEntries(
    LABELS[scope].map((label) => [label, label === 'model' ? model : String(version)]),
  );
  const family = (registry.getSingleMetric(name) as Family | undefined) ?? new Family(name, help, type);
  registry.registerMetric(family as unknown as Metric);
  if (family.type === 'histogram') return family.addHistogram(labels, buckets, scale);

  // Counts start at zero, so that Prometheus sees their first rise. A model's gauge is absent until it is set.
  let value = type === 'counter' || scope === 'deployment' ? 0 : undefined;
  family.series.push(() => (value === undefined ? [] : [{ labels, value }]));
  return (given) => {
    value = given * scale + (type === 'counter' ? (value ?? 0) : 0);
  };
}

/** The series of one metric. prom-client's own classes look a series up for each value, which slows a small request. */
class Family {
  readonly type: string;
  /** Each gives the present samples of one series. */
  readonly series: (() => object[])[] = [];

  constructor(
    readonly name: string,
    private readonly help: string,
    type: MetricDefinition['type'],
  ) {
    this.type = type === 'counter' || type === 'gauge' ? type : 'histogram';
  }

  addHistogram(labels: object, bounds: readonly number[], scale: number): Recorder {
    const counts = new Float64Array(bounds.length + 1);
    let sum = 0;
    this.series.push(() => {
      let count = 0;
      const buckets = [...bounds, '+Inf'].map((le, at) => {
        count += counts[at] as number;
        return { metricName: `${this.name}_bucket`, labels: { le, ...labels }, value: count };
      });
      const total = { metricName: `${this.name}_sum`, labels, value: sum };
      return [...buckets, total, { metricName: `${this.name}_count`, labels, value: count }];
    });
    return (given) => {
      const value = given * scale;
      let bucket = 0;
      while (bucket < bounds.length && value > (bounds[bucket] as number)) bucket++;
      (counts[bucket] as number)++;
      sum += value;
    };
  }

  /** What the registry asks for. */
  get(): object {
    return {
      name: this.name,
      help: this.help,
      type: this.type,
      values: this.series.flatMap((read) => read()),
    };
  }
}
