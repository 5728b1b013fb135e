/**
 * Has the CPU lane check a model that has changed. Each uploaded file causes a run of the scaler, so the runs agree
 * through markers in the bucket: a model gets one check at a time, and one always begins after its last change.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf } from '../../contracts/errors.ts';
import { LANE_CHECKS_PREFIX } from '../../contracts/fleet/lane-routing.ts';
import type { LaneClient } from '../lane-client.ts';

/** Changes within one slot of time share a check. */
const SLOT_MS = 2_000;
/** Covers the difference between two functions' clocks, and a marker that is still being written. */
const MARGIN_MS = 300;
const POLL_MS = 1_000;
/** Within the scaler's timeout of five minutes, with time left to wake the fleet. */
const LIMIT_MS = 280_000;
/** An upload can fill a small account's concurrency for a while, and nobody waits on a check as on a request. */
const THROTTLE_PAUSES_MS: readonly number[] = [1, 2, 4, 8, 15].map((seconds) => seconds * 1000);

export interface ModelChange {
  readonly model: string;
  /** False if files were only removed, which calls for no worker. */
  readonly needsCheck: boolean;
}

/** Resolves to why a worker must check the model instead, if one must. It may also leave the check to another run. */
export async function checkOnLane(
  lane: LaneClient,
  bucket: Bucket,
  { model, needsCheck }: ModelChange,
): Promise<string | undefined> {
  const signal = AbortSignal.timeout(LIMIT_MS);
  const slotEnd = (Math.floor(Date.now() / SLOT_MS) + 1) * SLOT_MS;
  const folder = `${LANE_CHECKS_PREFIX}${model}/`;
  const marker = `${folder}${slotEnd}-${Number(needsCheck)}`;
  try {
    if (!(await bucket.put(marker, '', { IfNoneMatch: '*' }))) return undefined;
    try {
      await sleep(slotEnd + MARGIN_MS - Date.now());
      if (!(await awaitTurn(bucket, folder, marker, signal))) return undefined;
      const { head } = await lane.call({ type: 'check', model }, signal, THROTTLE_PAUSES_MS);
      return head.outcome === 'declined' ? head.reason : undefined;
    } finally {
      await bucket.delete(marker);
    }
  } catch (error) {
    return `The check failed: ${messageOf(error)}`;
  }
}

/** Waits until earlier checks have ended. Resolves to false as soon as a later one is there to do all that this would. */
async function awaitTurn(
  bucket: Bucket,
  folder: string,
  marker: string,
  signal: AbortSignal,
): Promise<boolean> {
  for (;;) {
    const live = (await bucket.list(folder)).filter(({ modifiedAt }) => Date.now() - +modifiedAt < LIMIT_MS);
    const doesAsMuch = (key: string): boolean => key.endsWith('-1') || marker.endsWith('-0');
    if (live.some(({ key }) => key > marker && doesAsMuch(key))) return false;
    if (!live.some(({ key }) => key < marker)) return true;
    await sleep(POLL_MS, undefined, { signal });
  }
}
