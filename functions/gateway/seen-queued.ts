import { hasExpired } from '../../contracts/fleet/queued-requests.ts';

const MAX_REMEMBERED = 10_000;

/** Requests that were seen with their head and body. Neither changes, so a poll need only look for the result. */
export class SeenQueued {
  private readonly createdAt = new Map<string, number>();

  add(id: string, createdAt: number): void {
    if (this.createdAt.size >= MAX_REMEMBERED) this.createdAt.clear();
    this.createdAt.set(id, createdAt);
  }

  /** Whether it was seen, and has not expired since. */
  has(id: string): boolean {
    const createdAt = this.createdAt.get(id);
    return createdAt !== undefined && !hasExpired({ createdAt });
  }
}
