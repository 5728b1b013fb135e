import { embeddedMetricLine, GATEWAY_METRICS, type GatewayMetric } from '../../contracts/fleet/metrics.ts';

export interface LogEntry {
  readonly level: 'info' | 'warn' | 'error';
  readonly msg: string;
  readonly requestId?: string;
  readonly [field: string]: unknown;
}

export interface Telemetry {
  log(entry: LogEntry): void;
  count(metric: GatewayMetric): void;
}

/** One JSON line for each entry, with the same fields as a worker's. */
export function cloudWatchTelemetry(deployment: string): Telemetry {
  // Not `console.log`, to which Lambda adds a prefix that hides the JSON.
  const write = (line: string): void => void process.stdout.write(`${line}\n`);
  return {
    log: (entry) => write(JSON.stringify({ time: new Date().toISOString(), ...entry })),
    count: (name) =>
      write(
        embeddedMetricLine([{ name, unit: GATEWAY_METRICS[name].unit, value: 1 }], {
          Deployment: deployment,
        }),
      ),
  };
}
