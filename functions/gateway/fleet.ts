import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf } from '../../contracts/errors.ts';
import {
  HEARTBEAT_LIFETIME_SECONDS,
  type Heartbeat,
  readHeartbeats,
  wakeFleet,
} from '../../contracts/fleet/signals.ts';
import type { Telemetry } from '../telemetry.ts';
import { Cached } from './cached.ts';

/** The workers, as one instance of the gateway knows them. */
export class Fleet {
  private readonly heartbeats: Cached<readonly Heartbeat[]>;
  /** For each worker that could not be reached, the time of its latest heartbeat then. */
  private readonly unreachable = new Map<string, number>();
  private lastWakeAt = 0;

  constructor(
    private readonly bucket: Bucket,
    private readonly reuseMs: number,
    private readonly telemetry: Telemetry,
  ) {
    this.heartbeats = new Cached(() => readHeartbeats(bucket));
  }

  /** The workers that take requests. While any is known, the list is renewed in the background. */
  async workers(): Promise<Heartbeat[]> {
    const known = this.usable(this.heartbeats.peek(HEARTBEAT_LIFETIME_SECONDS * 1000) ?? []);
    if (known.length === 0) return this.usable(await this.heartbeats.get(this.reuseMs / 3));
    if (this.heartbeats.peek(this.reuseMs) === undefined) void this.heartbeats.refresh();
    return known;
  }

  async isAwake(): Promise<boolean> {
    return (await this.workers()).length > 0;
  }

  /** Whether a recent listing showed no worker. One takes minutes to start, so the lane can afford to look seldom. */
  wasLatelyAsleep(): boolean {
    const known = this.heartbeats.peek(this.reuseMs * 5);
    return known !== undefined && this.usable(known).length === 0;
  }

  async wakeIfAsleep(reason: string): Promise<void> {
    if (!(await this.isAwake())) await this.wake(reason);
  }

  /** Passes over a worker until its next heartbeat. */
  markUnreachable({ id, writtenAt }: Heartbeat): void {
    const listed = new Set(this.heartbeats.peek(Number.POSITIVE_INFINITY)?.map((worker) => worker.id));
    for (const other of this.unreachable.keys()) if (!listed.has(other)) this.unreachable.delete(other);
    this.unreachable.set(id, writtenAt);
  }

  /** Never rejects: the scaler also finds queued work by itself, and a refused caller comes back. */
  async wake(reason: string): Promise<void> {
    if (Date.now() - this.lastWakeAt < this.reuseMs * 3) return;
    this.lastWakeAt = Date.now();
    try {
      await wakeFleet(this.bucket, reason);
    } catch (error) {
      this.lastWakeAt = 0;
      this.telemetry.log({ level: 'error', msg: `Cannot wake the fleet: ${messageOf(error)}` });
    }
  }

  private usable(heartbeats: readonly Heartbeat[]): Heartbeat[] {
    return heartbeats.filter(
      ({ id, state, writtenAt }) => state === 'ready' && this.unreachable.get(id) !== writtenAt,
    );
  }
}
