/** What the stack tells the scaler, and what the scaler remembers, which `tensorlane status` also reads. */

import type { Bucket } from './bucket.ts';
import { STATE_PREFIX } from './bucket-keys.ts';
import type { ScheduledMinimum } from './schedule.ts';
import type { Environment, QueueName } from './wiring.ts';

/** Queued messages that call for one worker. A request or a dropped file is small; a shard is many records. */
export const BACKLOG_PER_WORKER: Readonly<Record<QueueName, number>> = {
  requests: 200,
  batch: 200,
  shards: 4,
};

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
  };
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
