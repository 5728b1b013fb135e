import { embeddedMetricLine, type GatewayMetric } from '../contracts/fleet/metrics.ts';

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

/** Not `console.log`, to which Lambda adds a prefix that hides the JSON. */
export function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

export function printCount(name: string, deployment: string): void {
  print(embeddedMetricLine([{ name, unit: 'Count', value: 1 }], { Deployment: deployment }));
}

/** One JSON line for each entry, with the same fields as a worker's. */
export function cloudWatchTelemetry(deployment: string): Telemetry {
  return {
    log: (entry) => print(JSON.stringify({ time: new Date().toISOString(), ...entry })),
    count: (name) => printCount(name, deployment),
  };
}
