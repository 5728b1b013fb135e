/** What the scaler decides from: its settings, its saved state and the queues. `tensorlane status` reads them too. */

import { GetQueueAttributesCommand, type QueueAttributeName, type SQSClient } from '@aws-sdk/client-sqs';
import { type Bucket, unlessGarbled } from '../aws/bucket.ts';
import { STATE_PREFIX } from '../aws/bucket-keys.ts';
import type { Environment, QueueName } from '../wiring.ts';
import type { LaneMemory, LaneSettings } from './lane-routing.ts';
import type { ScheduledMinimum } from './schedule.ts';

/** Queued messages that call for one worker. A request or a dropped file is small; a shard is many records. */
export const BACKLOG_PER_WORKER: Readonly<Record<QueueName, number>> = {
  requests: 200,
  batch: 200,
  shards: 4,
};

/** How long a deploy may have instances beyond what the load calls for. After that it raises an alarm. */
export const DEPLOY_LIMIT_MS = 60 * 60_000;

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
  /** Absent when the deployment has no CPU lane. */
  readonly lane?: LaneSettings;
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
  /** How many workers the queued messages called for at the scaler's last run. */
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
  readonly lane?: LaneMemory;
}

export const NO_MEMORY: FleetMemory = { version: 1, instances: {}, peaks: [], backlogLoad: 0 };

/** A damaged object reads as empty. That only delays decisions, whereas a scaler that stopped would bill for ever. */
export async function readFleetMemory(bucket: Bucket): Promise<FleetMemory> {
  const memory = await bucket.getJson<FleetMemory>(FLEET_MEMORY_KEY).catch(unlessGarbled);
  return memory?.version === 1 ? { ...NO_MEMORY, ...memory } : NO_MEMORY;
}

/** The messages waiting, delayed or being worked on. CloudWatch's figures for a quiet queue lag by minutes. */
export async function readBacklog(
  sqs: SQSClient,
  queueUrls: Readonly<Record<QueueName, string>>,
): Promise<Record<QueueName, number>> {
  const AttributeNames: QueueAttributeName[] = [
    'ApproximateNumberOfMessages',
    'ApproximateNumberOfMessagesNotVisible',
    'ApproximateNumberOfMessagesDelayed',
  ];
  const counts = Object.entries(queueUrls).map(async ([name, QueueUrl]) => {
    const { Attributes = {} } = await sqs.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames }));
    return [name, Object.values(Attributes).reduce((sum, messages) => sum + Number(messages), 0)];
  });
  return Object.fromEntries(await Promise.all(counts));
}
