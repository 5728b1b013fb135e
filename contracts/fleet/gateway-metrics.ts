import type { MetricDefinition } from './metrics.ts';

const counter = (help: string): MetricDefinition => ({
  type: 'counter',
  unit: 'Count',
  scope: 'deployment',
  help,
});

/** What only the gateway sees. Each is emitted when it happens, so most minutes have no data point. */
export const GATEWAY_METRICS = {
  RequestsQueued: counter('Requests answered with 202'),
  RequestsTurnedAway: counter('Requests refused because no worker could take them'),
  WorkerRetries: counter('Times that a worker was full or gone, and was passed over'),
} as const;

export type GatewayMetric = keyof typeof GATEWAY_METRICS;
