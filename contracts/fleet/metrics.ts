export const METRIC_NAMESPACE = 'Tensorlane';

export type MetricUnit = 'Count' | 'Milliseconds' | 'Percent' | 'Bytes' | 'Seconds';

export interface MetricDefinition {
  /** A counter is summed, a distribution gives percentiles, and a gauge holds its latest value. */
  readonly type: 'counter' | 'distribution' | 'gauge';
  readonly unit: MetricUnit;
  /** Every metric has the dimension `Deployment`. A model's adds `Model`; a version's adds `Version` too. */
  readonly scope: 'deployment' | 'model' | 'version';
  readonly help: string;
}

/** What workers emit, to CloudWatch and to Prometheus. Each series is billed, so none is per worker or per job. */
export const WORKER_METRICS = {
  Requests: { type: 'counter', unit: 'Count', scope: 'model', help: 'Live requests answered' },
  ClientErrors: { type: 'counter', unit: 'Count', scope: 'model', help: 'Live requests refused as bad' },
  ServerErrors: { type: 'counter', unit: 'Count', scope: 'model', help: 'Live requests failed or shed' },
  Predictions: { type: 'counter', unit: 'Count', scope: 'model', help: 'Rows scored, live and in jobs' },
  NonFiniteOutputs: { type: 'counter', unit: 'Count', scope: 'model', help: 'NaN and infinite values sent' },
  TruncatedTexts: {
    type: 'counter',
    unit: 'Count',
    scope: 'model',
    help: 'Texts cut to the length of a model',
  },
  Latency: { type: 'distribution', unit: 'Milliseconds', scope: 'model', help: 'Time to answer' },
  QueueLatency: { type: 'distribution', unit: 'Milliseconds', scope: 'model', help: 'Wait for the model' },
  ComputeLatency: { type: 'distribution', unit: 'Milliseconds', scope: 'model', help: 'Time in the model' },
  BatchSize: { type: 'distribution', unit: 'Count', scope: 'model', help: 'Rows in one run of the model' },
  ModelLoadFailures: { type: 'counter', unit: 'Count', scope: 'deployment', help: 'Loads that failed' },
  ModelsBehind: {
    type: 'gauge',
    unit: 'Count',
    scope: 'deployment',
    help: 'Models not on their wanted version',
  },
  Rollbacks: { type: 'counter', unit: 'Count', scope: 'deployment', help: 'Canaries rolled back' },
  VersionRequests: { type: 'counter', unit: 'Count', scope: 'version', help: 'Calls during a rollout' },
  VersionErrors: { type: 'counter', unit: 'Count', scope: 'version', help: 'Failures during a rollout' },
  VersionLatency: {
    type: 'distribution',
    unit: 'Milliseconds',
    scope: 'version',
    help: 'Time during a rollout',
  },
  VersionAgreement: {
    type: 'distribution',
    unit: 'Percent',
    scope: 'version',
    help: 'Rows equal to the stable',
  },
  BatchRecords: { type: 'counter', unit: 'Count', scope: 'deployment', help: 'Job records scored' },
  BatchRecordErrors: { type: 'counter', unit: 'Count', scope: 'deployment', help: 'Job records that failed' },
  JobsSucceeded: { type: 'counter', unit: 'Count', scope: 'deployment', help: 'Jobs that succeeded' },
  JobsFailed: { type: 'counter', unit: 'Count', scope: 'deployment', help: 'Jobs that failed' },
  GpuUtilization: { type: 'gauge', unit: 'Percent', scope: 'deployment', help: 'GPU time in use' },
  GpuMemoryUsed: { type: 'gauge', unit: 'Bytes', scope: 'deployment', help: 'GPU memory in use' },
} as const satisfies Record<string, MetricDefinition>;

export type WorkerMetric = keyof typeof WORKER_METRICS;

/** What the scaler emits each minute. It emits nothing while the fleet sleeps, so that those hours are not billed. */
export const SCALER_METRICS = {
  Instances: { type: 'gauge', unit: 'Count', scope: 'deployment', help: 'Instances booting or running' },
  Workers: { type: 'gauge', unit: 'Count', scope: 'deployment', help: 'Workers taking requests' },
  MissingInstances: {
    type: 'gauge',
    unit: 'Count',
    scope: 'deployment',
    help: 'Asked of EC2, and not supplied',
  },
  UnhealthyInstances: {
    type: 'counter',
    unit: 'Count',
    scope: 'deployment',
    help: 'Ended for having no worker',
  },
  ColdStartTime: { type: 'distribution', unit: 'Seconds', scope: 'deployment', help: 'From launch to ready' },
  RequestBacklog: { type: 'gauge', unit: 'Count', scope: 'deployment', help: 'Queued requests' },
  BatchBacklog: { type: 'gauge', unit: 'Count', scope: 'deployment', help: 'Dropped files and shards to do' },
} as const satisfies Record<string, MetricDefinition>;

export type ScalerMetric = keyof typeof SCALER_METRICS;

/** What the dead-letter function emits. It also adds to `JobsFailed`. */
export const DEAD_LETTER_METRICS = {
  DeadLetters: {
    type: 'counter',
    unit: 'Count',
    scope: 'deployment',
    help: 'Messages that no worker could finish',
  },
} as const satisfies Record<string, MetricDefinition>;

export interface MetricValues {
  readonly name: string;
  readonly unit: MetricUnit;
  /** At most 100 values. */
  readonly value: number | readonly number[];
}

/** One log line in CloudWatch's Embedded Metric Format, which becomes a data point for each set of dimensions. */
export function embeddedMetricLine(
  metrics: readonly MetricValues[],
  dimensions: Readonly<Record<string, string>>,
  dimensionSets: readonly (readonly string[])[] = [Object.keys(dimensions)],
): string {
  const directive = {
    Namespace: METRIC_NAMESPACE,
    Dimensions: dimensionSets,
    Metrics: metrics.map(({ name, unit }) => ({ Name: name, Unit: unit })),
  };
  return JSON.stringify({
    _aws: { Timestamp: Date.now(), CloudWatchMetrics: [directive] },
    ...dimensions,
    ...Object.fromEntries(metrics.map(({ name, value }) => [name, value])),
  });
}
