/** The decisions about each model's versions, which the workers and commands of a deployment share through its bucket. */

import type { Bucket } from '../../../contracts/aws/bucket.ts';
import { MODELS_CHANGED_KEY, ROLLOUTS_PREFIX, rolloutKey } from '../../../contracts/aws/bucket-keys.ts';
import { invalid, kindOf, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';

/** What people and canaries have decided about one model's versions. */
export interface RolloutRecord {
  readonly version: 1;
  /** No version up to this one is a canary or a shadow any more. */
  readonly promoted?: number;
  /** The versions that unlabelled requests must not get, each with the reason. */
  readonly rolledBack: Readonly<Record<number, string>>;
  /** The latest version that was pushed as a canary. It is one until it is promoted or rolled back. */
  readonly canary?: { readonly version: number; readonly percent: number };
  /** The highest number of a deleted version. `push` never gives it out again, since callers may still name it. */
  readonly deleted?: number;
}

/** A record as a worker knows it. */
export interface KnownRollout extends RolloutRecord {
  /** Why the stored record cannot be read. Any version may then have been rolled back. */
  readonly unreadable?: string;
}

interface StoredRollout {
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

/** A record has one canary, so an earlier one that was never promoted is withdrawn, lest it count as proven. */
export function withCanary(record: RolloutRecord, version: number, percent: number): RolloutRecord {
  const earlier = record.canary?.version ?? version;
  const isUndecided = earlier !== version && earlier > (record.promoted ?? -1);
  const settled = isUndecided
    ? withRollback(record, earlier, `version ${version} became the canary instead`)
    : record;
  return { ...settled, canary: { version, percent } };
}

/** Forgets every decision about `version`, so that none applies to files that are later copied under its number. */
export function withDeletion(
  record: RolloutRecord,
  version: number,
  remaining: readonly number[],
): RolloutRecord {
  const { promoted, canary, deleted = version } = record;
  const { [version]: _, ...rolledBack } = record.rolledBack;
  return {
    ...record,
    promoted: promoted === version ? remaining.find((each) => each < version) : promoted,
    rolledBack,
    canary: canary?.version === version ? undefined : canary,
    deleted: Math.max(version, deleted),
  };
}

export async function readRollout(bucket: Bucket, name: string): Promise<StoredRollout> {
  const key = rolloutKey(name);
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
  throw invalid(
    `s3://${bucket.name}/${key} is not a rollout record that this release can read. Delete it and choose again.`,
  );
}

/** Changes the stored record without losing anyone else's change, and tells the workers. */
export async function changeRollout(
  bucket: Bucket,
  name: string,
  change: (record: RolloutRecord) => RolloutRecord,
): Promise<RolloutRecord> {
  // Imported here, since it brings the AWS SDK, which a worker on its own does without.
  const { announceModelChange } = await import('../../../contracts/fleet/signals.ts');
  for (let attempt = 0; attempt < 20; attempt++) {
    const { record, etag } = await readRollout(bucket, name);
    const changed = change(record);
    const condition = etag === undefined ? { IfNoneMatch: '*' } : { IfMatch: etag };
    if (!(await bucket.putJson(rolloutKey(name), changed, condition))) continue;
    await announceModelChange(bucket);
    return changed;
  }
  throw new TensorlaneError('conflict', `Others keep changing the rollout of ${name}. Try again.`);
}

/** A worker's view of every model's rollout record. With no bucket, its own rollbacks last until it stops. */
export class RolloutLedger {
  private stored = new Map<string, StoredRollout>();
  private readonly unsaved = new Set<{ name: string; version: number; reason: string }>();
  private marker: string | undefined;

  constructor(
    private readonly log: Logger,
    private readonly bucket?: Bucket,
  ) {}

  recordOf(name: string): KnownRollout {
    let record = this.stored.get(name)?.record ?? NO_DECISIONS;
    for (const rollback of this.unsaved) {
      if (rollback.name === name) record = withRollback(record, rollback.version, rollback.reason);
    }
    return record;
  }

  /** Counts here at once, and for other workers after the next `sync` that reaches the bucket. */
  rollBack(name: string, version: number, reason: string): void {
    this.unsaved.add({ name, version, reason });
  }

  get hasUnsaved(): boolean {
    return this.unsaved.size > 0;
  }

  /** Whether models or records may have changed since this was last asked. It costs one HEAD request. */
  async hasNews(): Promise<boolean> {
    if (this.bucket === undefined) return false;
    const before = this.marker;
    this.marker = (await this.bucket.head(MODELS_CHANGED_KEY))?.ETag;
    return this.marker !== before || this.hasUnsaved;
  }

  async sync(): Promise<void> {
    const { bucket } = this;
    if (bucket === undefined) return;
    for (const rollback of this.unsaved) {
      const { name, version, reason } = rollback;
      const record = await changeRollout(bucket, name, (old) => withRollback(old, version, reason)).catch(
        (error) => this.unreadable(error),
      );
      this.stored.set(name, { record });
      this.unsaved.delete(rollback);
    }
    const stored = new Map<string, StoredRollout>();
    for (const { key, etag } of await bucket.list(ROLLOUTS_PREFIX)) {
      if (!key.endsWith('.json')) continue;
      const name = key.slice(ROLLOUTS_PREFIX.length, -'.json'.length);
      const known = this.stored.get(name);
      const standIn = (error: unknown): StoredRollout => ({ record: this.unreadable(error), etag });
      stored.set(name, known?.etag === etag ? known : await readRollout(bucket, name).catch(standIn));
    }
    this.stored = stored;
  }

  /** One damaged record must not stop the other models from being served. */
  private unreadable(error: unknown): KnownRollout {
    if (kindOf(error) !== 'invalid') throw error;
    this.log.error(messageOf(error));
    return { ...NO_DECISIONS, unreadable: messageOf(error) };
  }
}
