import { httpStatusOf, kindOf } from '../../contracts/errors.ts';
import type { Metrics, Recorder } from '../platform/metrics.ts';

const SERIES = [
  'Requests',
  'ClientErrors',
  'ServerErrors',
  'Predictions',
  'Latency',
  'QueueLatency',
  'ComputeLatency',
  'BatchSize',
] as const;

/** Calls that run unbatched may have any number of rows. */
const MAX_BATCH_SIZES = 4096;

export interface Duration {
  count: number;
  totalMs: number;
}

/** Keeps one version's totals since it was loaded, and feeds its model's metrics. */
export class Statistics {
  readonly succeeded: Duration = { count: 0, totalMs: 0 };
  readonly failed: Duration = { count: 0, totalMs: 0 };
  /** The calls of requests, whether or not they succeeded. */
  readonly live: Duration = { count: 0, totalMs: 0 };
  readonly queued: Duration = { count: 0, totalMs: 0 };
  readonly computed: Duration = { count: 0, totalMs: 0 };
  /** Runs of the model, by their number of rows. */
  readonly runs: Map<number, Duration> = new Map();
  rows = 0;
  /** Calls that are being prepared, waiting or running. */
  pending = 0;
  /** Milliseconds since the epoch, or 0. */
  lastCallAt = 0;
  private readonly series: Readonly<Record<(typeof SERIES)[number], Recorder>>;

  constructor(metrics: Metrics, model: string) {
    const entries = SERIES.map((metric) => [metric, metrics.series(metric, { model })]);
    this.series = Object.fromEntries(entries);
  }

  recordStart(live: boolean, waitedMs: number): void {
    add(this.queued, 1, waitedMs);
    if (live) this.series.QueueLatency(waitedMs);
  }

  recordRun(rows: number, calls: number, elapsedMs: number): void {
    const { runs } = this;
    const atThisSize = runs.get(rows) ?? { count: 0, totalMs: 0 };
    if (atThisSize.count > 0 || runs.size < MAX_BATCH_SIZES) runs.set(rows, atThisSize);
    add(atThisSize, 1, elapsedMs);
    add(this.computed, calls, elapsedMs * calls);
    this.series.BatchSize(rows);
    this.series.ComputeLatency(elapsedMs);
  }

  recordSuccess(live: boolean, rows: number, elapsedMs: number): void {
    add(this.succeeded, 1, elapsedMs);
    this.rows += rows;
    this.lastCallAt = Date.now();
    this.series.Predictions(rows);
    if (!live) return;
    add(this.live, 1, elapsedMs);
    this.series.Requests(1);
    this.series.Latency(elapsedMs);
  }

  recordFailure(live: boolean, error: unknown, elapsedMs: number): void {
    add(this.failed, 1, elapsedMs);
    if (!live) return;
    add(this.live, 1, elapsedMs);
    this.series.Requests(1);
    const ourFault = httpStatusOf(error) >= 500 || kindOf(error) === 'busy';
    this.series[ourFault ? 'ServerErrors' : 'ClientErrors'](1);
  }
}

function add(duration: Duration, count: number, elapsedMs: number): void {
  duration.count += count;
  duration.totalMs += elapsedMs;
}
