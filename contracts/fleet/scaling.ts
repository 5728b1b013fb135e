/** What the stack tells the scaler, and what the scaler remembers, which `tensorlane status` also reads. */

import type { Bucket } from '../aws/bucket.ts';
import { STATE_PREFIX } from '../aws/bucket-keys.ts';
import type { Environment, QueueName } from '../wiring.ts';
import type { MetricDefinition } from './metrics.ts';
import type { ScheduledMinimum } from './schedule.ts';

/** Queued messages that call for one worker. A request or a dropped file is small; a shard is many records. */
export const BACKLOG_PER_WORKER: Readonly<Record<QueueName, number>> = {
  requests: 200,
  batch: 200,
  shards: 4,
};

/** How long a deploy may have instances beyond what the load calls for. After that it raises an alarm. */
export const DEPLOY_LIMIT_MS = 60 * 60_000;

/** What the scaler emits about deploys, along with `SCALER_METRICS`. */
export const DEPLOY_METRICS = {
  DeployOverdue: {
    type: 'gauge',
    unit: 'Count',
    scope: 'deployment',
    help: '1 while a deploy has had its time and has not reached the whole fleet',
  },
} as const satisfies Record<string, MetricDefinition>;

export interface FleetLimits {
  readonly minWorkers: number;
  readonly maxWorkers: number;
  readonly scheduledMinimums: readonly ScheduledMinimum[];
  /** Live requests in flight that call for one worker. */
  readonly requestsPerWorker: number;
  /** How long a worker is kept after it was last needed. */
  readonly idleSeconds: number;
  /** How long an instance may go without a healthy worker. */
  readonly startupSeconds: number;
}

export interface ScalerWiring {
  readonly deployment: string;
  readonly bucket: string;
  readonly queueUrls: Readonly<Record<QueueName, string>>;
  readonly autoScalingGroup: string;
  readonly cluster: string;
  readonly service: string;
  readonly limits: FleetLimits;
}

const VARIABLE = 'TENSORLANE_SCALER';

export function scalerEnvironment(wiring: ScalerWiring): Record<string, string> {
  return { [VARIABLE]: JSON.stringify(wiring) };
}

export function readScalerWiring(env: Environment): ScalerWiring {
  const text = env[VARIABLE];
  if (!text) throw new Error(`${VARIABLE} is not set. The stack sets it, so deploy again.`);
  return JSON.parse(text);
}

export const FLEET_MEMORY_KEY = `${STATE_PREFIX}scaler.json`;

/** Times are milliseconds since the epoch. */
export interface InstanceMemory {
  readonly firstSeenAt: number;
  /** When the worker last heard from on this instance had started. */
  readonly startedAt?: number;
  /** How many workers have started on it since one last ran for long. */
  readonly shortStarts: number;
  readonly lastHealthyAt?: number;
}

export interface FleetMemory {
  readonly version: 1;
  readonly instances: Readonly<Record<string, InstanceMemory>>;
  /** How many workers the load called for within the idle time: the oldest and largest first. */
  readonly peaks: readonly { readonly at: number; readonly workers: number }[];
  /** The workers' worth of queued messages at the last look. */
  readonly backlogLoad: number;
  /** Set from the ending of an unhealthy instance until a new one is healthy, or the workers' revision changes. */
  readonly backOff?: {
    readonly failures: number;
    readonly failedAt: number;
    readonly retryAt: number;
    readonly revision: string;
    /** The instance that was ended last. */
    readonly instanceId?: string;
  };
  /** Set while any instance is superseded: when the first was seen under this revision. */
  readonly replacing?: { readonly revision: string; readonly since: number };
}

export const NO_MEMORY: FleetMemory = { version: 1, instances: {}, peaks: [], backlogLoad: 0 };

/** Forgetting only delays decisions, whereas a scaler that stops on a damaged object bills for ever. */
export async function readFleetMemory(bucket: Bucket): Promise<FleetMemory> {
  try {
    const memory = await bucket.getJson<FleetMemory>(FLEET_MEMORY_KEY);
    return memory?.version === 1 ? { ...NO_MEMORY, ...memory } : NO_MEMORY;
  } catch (error) {
    if (error instanceof SyntaxError) return NO_MEMORY;
    throw error;
  }
}
