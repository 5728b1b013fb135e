import { httpStatusOf, kindOf } from '../../contracts/errors.ts';
import type { Metrics, Recorder } from '../platform/metrics.ts';
import type { Duration, ServableStatistics } from './servable.ts';

/** When any model last answered a live call, in milliseconds since the epoch. Other threads can watch it. */
export const lastLiveCallAt: Float64Array = new Float64Array(new SharedArrayBuffer(8));

/** Keeps one version's own totals, and feeds its model's metrics. */
export class CallRecorder {
  readonly statistics: ServableStatistics = {
    succeeded: { count: 0, totalMs: 0 },
    failed: { count: 0, totalMs: 0 },
    queued: { count: 0, totalMs: 0 },
    computed: { count: 0, totalMs: 0 },
    runs: new Map(),
    rows: 0,
    pending: 0,
    lastCallAt: 0,
  };
  private readonly series: Readonly<Record<(typeof SERIES)[number], Recorder>>;

  constructor(metrics: Metrics, model: string) {
    const entries = SERIES.map((metric) => [metric, metrics.series(metric, { model })]);
    this.series = Object.fromEntries(entries);
  }

  started(live: boolean, waitedMs: number): void {
    add(this.statistics.queued, 1, waitedMs);
    if (live) this.series.QueueLatency(waitedMs);
  }

  ran(rows: number, calls: number, elapsedMs: number): void {
    const { runs, computed } = this.statistics;
    const atThisSize = runs.get(rows) ?? { count: 0, totalMs: 0 };
    if (atThisSize.count > 0 || runs.size < MAX_BATCH_SIZES) runs.set(rows, atThisSize);
    add(atThisSize, 1, elapsedMs);
    add(computed, calls, elapsedMs * calls);
    this.series.BatchSize(rows);
    this.series.ComputeLatency(elapsedMs);
  }

  succeeded(live: boolean, rows: number, elapsedMs: number): void {
    add(this.statistics.succeeded, 1, elapsedMs);
    this.statistics.rows += rows;
    this.statistics.lastCallAt = Date.now();
    this.series.Predictions(rows);
    if (!live) return;
    lastLiveCallAt[0] = this.statistics.lastCallAt;
    this.series.Requests(1);
    this.series.Latency(elapsedMs);
  }

  failed(live: boolean, error: unknown, elapsedMs: number): void {
    add(this.statistics.failed, 1, elapsedMs);
    if (!live) return;
    this.series.Requests(1);
    const ourFault = httpStatusOf(error) >= 500 || kindOf(error) === 'busy';
    this.series[ourFault ? 'ServerErrors' : 'ClientErrors'](1);
  }
}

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

function add(duration: Duration, count: number, elapsedMs: number): void {
  duration.count += count;
  duration.totalMs += elapsedMs;
}
