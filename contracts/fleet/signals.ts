/** The small objects in the bucket by which the parts signal each other: heartbeats, drain orders, wakes and model changes. */

import { randomUUID } from 'node:crypto';
import { awsStatusOf, type Bucket, unlessGarbled } from '../aws/bucket.ts';
import {
  drainOrderKey,
  HEARTBEATS_PREFIX,
  MODELS_CHANGED_KEY,
  WAKE_KEY,
  WAKE_PREFIX,
} from '../aws/bucket-keys.ts';
import type { ModelTotals } from './lane-routing.ts';

export const HEARTBEAT_SECONDS = 10;

/** A worker that has been silent for this long is taken for dead. */
export const HEARTBEAT_LIFETIME_SECONDS = 30;

/**
 * To scale in, the scaler writes a drain order. The worker sees it at its next beat and turns `draining`: the
 * gateway stops choosing it, and it leaves the queues. With nothing in hand it turns `drained`, and may be
 * ended. If the order is withdrawn, at either stage, it turns `ready` again.
 */
export type WorkerState = 'ready' | 'draining' | 'drained';

/** Written as soon as a worker listens, then at each beat. Deleted when it stops. */
export interface Heartbeat {
  readonly version: 1;
  /** On AWS, the EC2 instance's id. */
  readonly id: string;
  readonly host: string;
  readonly port: number;
  readonly state: WorkerState;
  /** The names of the models in memory. */
  readonly models: readonly string[];
  /** The names of those whose load must not be cut short by sleep. Release 0.1.0 did not give them. */
  readonly loading?: readonly string[];
  /** Live requests waiting or running, averaged over about the last minute. */
  readonly inFlight: number;
  /** Milliseconds since the epoch, like the other times. */
  readonly startedAt: number;
  /** When it last ran or loaded a model, or else when it became ready. */
  readonly lastActiveAt: number;
  /** What it is used for, by which the scaler tells whether the CPU lane would do. Release 0.1.0 gave neither. */
  readonly totals?: readonly ModelTotals[];
  readonly lastJobAt?: number;
  readonly writtenAt: number;
}

/** The heartbeats of the workers that are alive, whatever their state. */
export async function readHeartbeats(bucket: Bucket, now: number = Date.now()): Promise<Heartbeat[]> {
  const oldest = now - HEARTBEAT_LIFETIME_SECONDS * 1000;
  const fresh = (await bucket.list(HEARTBEATS_PREFIX)).filter(({ modifiedAt }) => +modifiedAt > oldest);
  // One stray object must not hide the whole fleet.
  const reads = fresh.map(({ key }) => bucket.getJson<Heartbeat>(key).catch(unlessGarbled));
  return (await Promise.all(reads)).filter((beat): beat is Heartbeat => beat?.version === 1);
}

export async function orderDrain(bucket: Bucket, workerId: string): Promise<void> {
  await bucket.putJson(drainOrderKey(workerId), { version: 1, at: Date.now() });
}

export function withdrawDrain(bucket: Bucket, workerId: string): Promise<void> {
  return bucket.delete(drainOrderKey(workerId));
}

export interface WakeMarker {
  readonly version: 1;
  /** Milliseconds since the epoch. */
  readonly at: number;
  /** For a person: what asked for a worker. */
  readonly reason: string;
}

/** Asks for one worker, if there is none. The scaler also counts the marker's time as activity. */
export async function wakeFleet(bucket: Bucket, reason: string): Promise<void> {
  await bucket.putJson(WAKE_KEY, { version: 1, at: Date.now(), reason } satisfies WakeMarker);
}

/** An object here is named after a model. Its S3 event has the same effect as an upload to that model. */
export const CHECK_REQUESTS_PREFIX = `${WAKE_PREFIX}check/`;

/** Has a model looked at again: by the CPU lane if that can serve it, and otherwise by a worker, which is woken. */
export async function requestCheck(bucket: Bucket, model: string): Promise<void> {
  try {
    await bucket.putJson(CHECK_REQUESTS_PREFIX + model, { version: 1, at: Date.now() });
  } catch (error) {
    // A stack of release 0.1.0 lets publishers write the wake marker alone.
    if (awsStatusOf(error) !== 403) throw error;
    await wakeFleet(bucket, 'a model was changed');
  }
}

/** Gives `MODELS_CHANGED_KEY` a new ETag, which tells every worker to list the models again. */
export async function announceModelChange(bucket: Bucket): Promise<void> {
  await bucket.putJson(MODELS_CHANGED_KEY, { version: 1, at: Date.now(), change: randomUUID() });
}
