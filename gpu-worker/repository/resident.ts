import { Lease, type LeaseHooks } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';

export type Work<T> = (servable: Servable) => Promise<T>;

/** A version in memory, which stays there while anyone uses it. */
export class Resident {
  readonly servable: Servable;
  /** Its shares of the budgets of the machine's memory and of the GPU's. */
  readonly bytes: number;
  readonly gpuBytes: number;
  private readonly hooks: LeaseHooks = { onRelease: () => this.release() };
  private users = 0;
  private onIdle: (() => void) | undefined;

  constructor(servable: Servable, bytes: number, gpuBytes = 0) {
    this.servable = servable;
    this.bytes = bytes;
    this.gpuBytes = gpuBytes;
  }

  lease(signal: AbortSignal | undefined): Lease {
    this.retain();
    return new Lease(this.servable, signal, this.hooks);
  }

  retain(): void {
    this.users++;
  }

  release(): void {
    if (--this.users === 0) this.onIdle?.();
  }

  /** Waits for its users, then frees it. The caller gives it no new ones. */
  async retire(): Promise<void> {
    if (this.users > 0) {
      await new Promise<void>((resolve) => {
        this.onIdle = resolve;
      });
    }
    await this.servable.close();
  }
}
