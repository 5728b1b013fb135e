import { randomUUID } from 'node:crypto';
import type { Bucket } from '../aws/bucket.ts';
import { MODELS_CHANGED_KEY, WAKE_KEY } from '../aws/bucket-keys.ts';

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

/** Gives `MODELS_CHANGED_KEY` a new ETag, which tells every worker to list the models again. */
export async function announceModelChange(bucket: Bucket): Promise<void> {
  await bucket.putJson(MODELS_CHANGED_KEY, { version: 1, at: Date.now(), change: randomUUID() });
}
