import type { Bucket } from '../../../contracts/aws/bucket.ts';
import { STATE_PREFIX } from '../../../contracts/aws/bucket-keys.ts';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { announceModelChange } from '../../../contracts/fleet/wake.ts';

export const ROLLOUTS_PREFIX = `${STATE_PREFIX}rollouts/`;

/** What people and canaries have decided about one model's versions. */
export interface RolloutRecord {
  readonly version: 1;
  /** No version up to this one is on trial any more. */
  readonly promoted?: number;
  /** The versions that unlabelled calls must not get, each with the reason. */
  readonly rolledBack: Readonly<Record<number, string>>;
}

/** A record as a worker knows it. */
export interface KnownRollout extends RolloutRecord {
  /** Why the stored record cannot be read. Any version may then have been rolled back. */
  readonly unreadable?: string;
}

export interface StoredRollout {
  readonly record: RolloutRecord;
  readonly etag?: string;
}

export const NO_DECISIONS: RolloutRecord = { version: 1, rolledBack: {} };

export function withRollback(record: RolloutRecord, version: number, reason: string): RolloutRecord {
  return { ...record, rolledBack: { [version]: reason, ...record.rolledBack } };
}

/** Puts `version` ahead of every version that exists now. One that arrives later still takes over. */
export function withPromotion(
  record: RolloutRecord,
  version: number,
  existing: readonly number[],
  reason = `version ${version} was chosen instead`,
): RolloutRecord {
  const rolledBack: Record<number, string> = { ...record.rolledBack };
  delete rolledBack[version];
  for (const newer of existing) if (newer > version) rolledBack[newer] ??= reason;
  return { ...record, promoted: Math.max(version, record.promoted ?? version), rolledBack };
}

export async function readRollout(bucket: Bucket, name: string): Promise<StoredRollout> {
  const key = `${ROLLOUTS_PREFIX}${name}.json`;
  const object = await bucket.get(key);
  if (object?.Body === undefined) return { record: NO_DECISIONS };
  const text = await object.Body.transformToString();
  try {
    const record: RolloutRecord = JSON.parse(text);
    if (record.version === 1 && record.rolledBack && typeof record.rolledBack === 'object')
      return { record, etag: object.ETag };
  } catch {
    // Reported below, with the remedy.
  }
  throw new TensorlaneError(
    'invalid',
    `s3://${bucket.name}/${key} is not a rollout record that this release can read. Delete it and choose again.`,
  );
}

/** Changes the stored record without losing anyone else's change, and tells the workers. */
export async function changeRollout(
  bucket: Bucket,
  name: string,
  change: (record: RolloutRecord) => RolloutRecord,
): Promise<RolloutRecord> {
  for (let attempt = 0; attempt < 20; attempt++) {
    const { record, etag } = await readRollout(bucket, name);
    const changed = change(record);
    const condition = etag === undefined ? { IfNoneMatch: '*' } : { IfMatch: etag };
    if (!(await bucket.putJson(`${ROLLOUTS_PREFIX}${name}.json`, changed, condition))) continue;
    await announceModelChange(bucket);
    return changed;
  }
  throw new TensorlaneError('conflict', `Others keep changing the rollout of ${name}. Try again.`);
}
