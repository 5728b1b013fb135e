/** What `bench` makes of a sweep's points: the settings to suggest, and a chart. */

import { table } from '../terminal/output.ts';
import type { Point } from './sweep.ts';

/** With no latency target, this share of the best throughput is enough. The rest costs far more in waiting. */
const ENOUGH = 0.9;

export interface Advice {
  /** The load to plan for. */
  readonly point: Point;
  readonly meetsTarget: boolean;
  readonly modelYaml: string;
  readonly dollarsPerMillion: number;
}

/** Chooses the highest throughput whose p99 is within the target, or with none, the knee of the curve. */
export function advise(points: readonly Point[], hourlyPrice: number, latencyTargetMs?: number): Advice {
  const byLatency = points.toSorted((a, b) => a.p99Ms - b.p99Ms);
  const allowed = byLatency.filter(({ p99Ms }) => p99Ms <= (latencyTargetMs ?? Number.POSITIVE_INFINITY));
  const best = Math.max(...allowed.map((each) => each.predictionsPerSecond));
  const wanted = latencyTargetMs === undefined ? best * ENOUGH : best;
  const point = (allowed.find((each) => each.predictionsPerSecond >= wanted) ?? byLatency[0]) as Point;

  const lines = ['load:', `  threads: ${point.threads}`, ...batchingOf(point, points, latencyTargetMs)];
  return {
    point,
    meetsTarget: allowed.length > 0,
    modelYaml: lines.join('\n'),
    dollarsPerMillion: (hourlyPrice / 3600 / point.predictionsPerSecond) * 1e6,
  };
}

function batchingOf(
  { meanBatchSize, connections }: Point,
  points: readonly Point[],
  latencyTargetMs?: number,
): string[] {
  if (meanBatchSize === undefined) return ['generation:', `  max_sequences: ${connections}`];
  if (!points.some((each) => (each.meanBatchSize ?? 1) > 1)) return [];
  // Batches vary round their mean, so the limit leaves room.
  const maxBatchSize = 2 ** Math.ceil(Math.log2(meanBatchSize * 2));
  const target = latencyTargetMs === undefined ? [] : [`  latency_target_ms: ${latencyTargetMs}`];
  return ['batching:', `  max_batch_size: ${maxBatchSize}`, ...target];
}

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
      point.meanBatchSize === undefined ? '' : figure(point.meanBatchSize),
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
