import type { Servable } from '../scheduling/servable.ts';

export type Work<T> = (servable: Servable) => Promise<T>;

/** A version in memory, which stays there while anyone uses it. */
export class Resident {
  readonly servable: Servable;
  /** Its share of the memory budget. */
  readonly bytes: number;
  private users = 0;
  private onIdle: (() => void) | undefined;

  constructor(servable: Servable, bytes: number) {
    this.servable = servable;
    this.bytes = bytes;
  }

  async use<T>(work: Work<T>): Promise<T> {
    this.users++;
    try {
      return await work(this.servable);
    } finally {
      if (--this.users === 0) this.onIdle?.();
    }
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
