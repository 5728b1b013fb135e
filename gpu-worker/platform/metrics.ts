import type { WorkerMetric } from '../../contracts/fleet/metrics.ts';

export interface MetricLabels {
  readonly model?: string;
  readonly version?: number;
}

/** Adds to a counter or a distribution, or sets a gauge. Cheap enough to call for every request. */
export type Recorder = (value: number) => void;

export interface Metrics {
  /** Look a series up once and keep it. `labels` are those that the metric's scope calls for. */
  series(metric: WorkerMetric, labels?: MetricLabels): Recorder;
}

/** For commands that serve nobody. */
export const NO_METRICS: Metrics = { series: () => () => {} };
