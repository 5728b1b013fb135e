import { totalmem } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { TensorlaneError } from '../../contracts/errors.ts';

const MiB = 2 ** 20;
/** A runtime's session, graph and buffers, beyond the weights. */
const OVERHEAD_BYTES = 16 * MiB;
/** How long a load waits for an evicted model's calls to finish, before it goes ahead regardless. */
const DRAIN_WAIT_MS = 30_000;

/** A model, as the budget sees it. */
export interface Tenant {
  /** What its versions take now, those that are being unloaded included. */
  readonly residentBytes: number;
  /** What it will take once its loads have ended. */
  readonly plannedBytes: number;
  readonly pinned: boolean;
  /** Whether a caller is waiting for it to load. */
  readonly awaited: boolean;
  /** Higher for a later call. */
  readonly lastUse: number;
  /** Unloads every version until the next call, and resolves once their memory is free. */
  evict(): Promise<void>;
}

/** No runtime says what one model takes, so it is reckoned from the size of its files. */
export function estimateBytes(fileBytes: number): number {
  return Math.ceil(fileBytes * 1.25) + OVERHEAD_BYTES;
}

export interface BudgetSize {
  readonly maxBytes: number;
  /** The default budget is a guess, and so is never a reason to refuse a model. */
  readonly strict: boolean;
}

/** By default models get half of the machine's memory. Their runs need the rest. */
export function budgetSizeOf(statedBytes: number | undefined): BudgetSize {
  if (statedBytes !== undefined) return { maxBytes: statedBytes, strict: true };
  return { maxBytes: Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2, strict: false };
}

/** Keeps loaded models within a budget by evicting the least recently used. */
export class MemoryBudget {
  private readonly tenants: () => Iterable<Tenant>;
  private readonly maxBytes: number;
  private readonly strict: boolean;

  constructor(tenants: () => Iterable<Tenant>, { maxBytes, strict }: BudgetSize) {
    this.tenants = tenants;
    this.maxBytes = maxBytes;
    this.strict = strict;
  }

  /** Whether a model that nobody has asked for yet can be loaded with no eviction. */
  hasRoomFor(bytes: number): boolean {
    const planned = sum([...this.tenants()], (tenant) => tenant.plannedBytes);
    return planned === 0 || planned + bytes <= this.maxBytes;
  }

  /** A model's own versions are never evicted for one another, so a swap may briefly pass the budget. */
  async makeRoom(newcomer: Tenant, bytes: number): Promise<void> {
    const others = [...this.tenants()].filter((tenant) => tenant !== newcomer && tenant.residentBytes > 0);
    const pinnedBytes = sum(others, (tenant) => (tenant.pinned ? tenant.residentBytes : 0));
    if (this.strict && pinnedBytes + bytes > this.maxBytes) {
      const [needed, budget, pinned] = [bytes, this.maxBytes, pinnedBytes].map((n) => Math.ceil(n / MiB));
      throw new TensorlaneError(
        'unavailable',
        `It needs about ${needed} MiB, but the memory budget is ${budget} MiB and pinned models take ${pinned}. ` +
          'Raise the budget, unpin a model, or state its true size as memory_mb in model.yaml.',
      );
    }

    let excess =
      sum(others, (tenant) => tenant.residentBytes) + newcomer.residentBytes + bytes - this.maxBytes;
    const evictions: Promise<void>[] = [];
    for (const tenant of others.sort((a, b) => a.lastUse - b.lastUse)) {
      if (excess <= 0) break;
      if (tenant.pinned || tenant.awaited) continue;
      excess -= tenant.residentBytes;
      evictions.push(tenant.evict());
    }
    if (evictions.length === 0) return;
    await Promise.race([Promise.all(evictions), sleep(DRAIN_WAIT_MS, undefined, { ref: false })]);
  }
}

function sum(tenants: readonly Tenant[], bytesOf: (tenant: Tenant) => number): number {
  return tenants.reduce((total, tenant) => total + bytesOf(tenant), 0);
}
