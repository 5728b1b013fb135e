import { table } from '../table.ts';
import type { Point } from './sweep.ts';

const BAR_WIDTH = 24;
const EIGHTHS = ' ▏▎▍▌▋▊▉';

/** Throughput beside latency, as bars, with a line for each load. */
export function chart(points: readonly Point[], chosen: Point): string {
  const mostPredictions = Math.max(...points.map((point) => point.predictionsPerSecond));
  const longestMs = Math.max(...points.map((point) => point.p99Ms));
  return table([
    ['', 'THREADS', 'CALLERS', 'BATCH', 'PREDICTIONS/S', '', 'P50 MS', 'P99 MS', ''],
    ...points.map((point) => [
      point === chosen ? '>' : '',
      String(point.threads),
      String(point.connections),
      figure(point.meanBatchSize),
      figure(point.predictionsPerSecond),
      bar(point.predictionsPerSecond / mostPredictions),
      figure(point.p50Ms),
      figure(point.p99Ms),
      bar(point.p99Ms / longestMs),
    ]),
  ]);
}

export function figure(value: number): string {
  return value.toLocaleString('en', { maximumSignificantDigits: 3 });
}

function bar(share: number): string {
  const eighths = Math.max(1, Math.round(share * BAR_WIDTH * 8));
  return ('█'.repeat(eighths >> 3) + EIGHTHS[eighths % 8]).trimEnd();
}
