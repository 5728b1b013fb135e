import type { Bucket } from '../../../contracts/aws/bucket.ts';
import { MODELS_CHANGED_KEY } from '../../../contracts/aws/bucket-keys.ts';
import { kindOf, messageOf } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import {
  changeRollout,
  type KnownRollout,
  NO_DECISIONS,
  ROLLOUTS_PREFIX,
  readRollout,
  type StoredRollout,
  withRollback,
} from './record.ts';

interface Rollback {
  readonly name: string;
  readonly version: number;
  readonly reason: string;
}

/** A worker's view of every model's rollout record. With no bucket, its own rollbacks last until it stops. */
export class RolloutLedger {
  private stored = new Map<string, StoredRollout>();
  private readonly unsaved = new Set<Rollback>();
  private marker: string | undefined;
  private readonly log: Logger;
  private readonly bucket: Bucket | undefined;

  constructor(log: Logger, bucket?: Bucket) {
    this.log = log;
    this.bucket = bucket;
  }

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

  /** Whether models or records may have changed since this was last asked. It costs one HEAD request. */
  async hasNews(): Promise<boolean> {
    if (this.bucket === undefined) return false;
    const before = this.marker;
    this.marker = (await this.bucket.head(MODELS_CHANGED_KEY))?.ETag;
    return this.marker !== before || this.unsaved.size > 0;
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
