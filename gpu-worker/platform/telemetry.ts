import { Registry } from 'prom-client';
import { EmbeddedMetrics } from './embedded-metrics.ts';
import type { Metrics, Recorder } from './metrics.ts';
import { prometheusMetrics } from './prometheus.ts';
import type { Service } from './service.ts';

const INTERVAL_MS = 30_000;

export interface Telemetry extends Service {
  readonly metrics: Metrics;
  readonly registry: Registry;
}

/** Keeps metrics for Prometheus. In a deployment it also writes them to stdout, for CloudWatch. */
export function startTelemetry(deployment: string | undefined): Telemetry {
  const registry = new Registry();
  const embedded = deployment === undefined ? undefined : new EmbeddedMetrics(deployment);
  const metrics = combine([prometheusMetrics(registry), ...(embedded ? [embedded] : [])]);

  const flush = (): Promise<unknown> => {
    const text = embedded
      ?.flush()
      .map((line) => `${line}\n`)
      .join('');
    return new Promise((resolve) => (text ? process.stdout.write(text, resolve) : resolve(undefined)));
  };
  const timer = setInterval(flush, INTERVAL_MS).unref();

  return {
    metrics,
    registry,
    stop: async () => {
      clearInterval(timer);
      await flush();
    },
  };
}

/** Records to every sink. Asked for a series again, it gives the same one. */
function combine(sinks: readonly Metrics[]): Metrics {
  const known = new Map<string, Recorder>();
  return {
    series(metric, labels) {
      const key = `${metric} ${labels?.version} ${labels?.model}`;
      let recorder = known.get(key);
      if (recorder === undefined) {
        const recorders = sinks.map((sink) => sink.series(metric, labels));
        recorder = (value) => {
          for (const record of recorders) record(value);
        };
        known.set(key, recorder);
      }
      return recorder;
    },
  };
}
