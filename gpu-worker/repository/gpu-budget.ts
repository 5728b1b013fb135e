import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { type GpuAllowance, isOnGpu } from '../backends/backend.ts';
import { findGpu } from '../platform/gpu/driver.ts';
import type { Servable } from '../servable/servable.ts';
import { MemoryBudget, type Tenant } from './memory-budget.ts';

const MiB = 2 ** 20;
/** Of the memory that is free at the start. The rest is for what CUDA's libraries take as they go. */
const DEFAULT_SHARE = 0.9;
/** Among more models than this, each may still grow to so large a part of the budget. Few do. */
const MAX_SHARES = 4;

/** A model, as the budget of GPU memory sees it. Its bytes are the GPU's. */
export interface GpuTenant extends Tenant {
  /** Whether it would run in the serving process's TensorFlow, in a host, or not on the GPU at all. */
  readonly home: 'tensorflow' | 'host' | undefined;
}

export interface Charged {
  readonly servable: Servable;
  readonly bytes: number;
}

/** `statedBytes`, or else most of what is free now. Nothing where there is no GPU. */
export async function gpuBudgetBytes(statedBytes: number | undefined): Promise<number | undefined> {
  const gpu = await findGpu();
  if (!gpu?.memoryTotalBytes) return undefined;
  return statedBytes ?? Math.floor((gpu.memoryTotalBytes - gpu.memoryUsedBytes) * DEFAULT_SHARE);
}

/**
 * One budget for the models of every runtime. No runtime says what a model takes, so a version is charged the rise in
 * the driver's count over its load and warm-up. Loads run one at a time, which keeps the rise its own.
 */
export class GpuBudget {
  private readonly tenants: () => readonly GpuTenant[];
  private readonly maxBytes: number;
  private readonly ledger: MemoryBudget;
  /** What each model was last charged, which is the room that it will need again. */
  private readonly lastCharges = new WeakMap<GpuTenant, number>();

  constructor(tenants: () => readonly GpuTenant[], maxBytes: number) {
    this.tenants = tenants;
    this.maxBytes = maxBytes;
    this.ledger = new MemoryBudget(tenants, { maxBytes, strict: false });
  }

  hasRoomFor(bytes: number): boolean {
    return this.ledger.hasRoomFor(bytes);
  }

  /**
   * Loads a version whose weights take `leastBytes`, with an even share of the budget for its runs. If it does not fit
   * in that, it is tried with twice as much, for which others are evicted.
   */
  async admit(
    newcomer: GpuTenant,
    leastBytes: number,
    load: (allowance?: GpuAllowance) => Promise<Servable>,
  ): Promise<Charged> {
    const { maxBytes } = this;
    const sharers = this.tenants().filter(({ home }) => home !== undefined).length;
    let allowed = Math.min(maxBytes, leastBytes + maxBytes / Math.min(MAX_SHARES, Math.max(1, sharers)));
    const expected = Math.max(leastBytes, Math.min(allowed, this.lastCharges.get(newcomer) ?? 0));
    for (let needed = expected; ; needed = allowed = Math.min(maxBytes, 2 * allowed)) {
      await this.ledger.makeRoom(newcomer, needed);
      try {
        const charged = await this.measure(leastBytes, allowed, load);
        this.lastCharges.set(newcomer, charged.bytes);
        return charged;
      } catch (cause) {
        if (kindOf(cause) !== 'busy') throw cause;
        if (needed >= maxBytes) throw await this.explainShortage(cause);
      }
    }
  }

  /** Evicts others until what `newcomer` has been charged fits. */
  settle(newcomer: GpuTenant): Promise<void> {
    return this.ledger.makeRoom(newcomer, 0);
  }

  private async measure(
    leastBytes: number,
    allowed: number,
    load: (allowance?: GpuAllowance) => Promise<Servable>,
  ): Promise<Charged> {
    const before = await findGpu();
    const servable = await load(
      before && this.allowanceOf(allowed, before.memoryUsedBytes, before.memoryTotalBytes),
    );
    if (!isOnGpu(servable.model)) return { servable, bytes: 0 };
    const after = await findGpu();
    // TensorFlow keeps the memory of unloaded models, and a model that goes into that shows no rise.
    const rise = before && after ? after.memoryUsedBytes - before.memoryUsedBytes : 0;
    return { servable, bytes: Math.max(leastBytes, rise) };
  }

  private allowanceOf(allowed: number, usedBytes: number, totalBytes: number): GpuAllowance {
    const homes = this.tenants().flatMap(({ home }) => home ?? []);
    const tensorFlowShare = homes.filter((home) => home === 'tensorflow').length / Math.max(1, homes.length);
    const freeBytes = totalBytes - usedBytes;
    return {
      modelBytes: Math.floor(Math.min(allowed, freeBytes * DEFAULT_SHARE)),
      // Its pool never shrinks, so beside other runtimes it must not grow into what they need.
      tensorFlowBytes: Math.max(allowed, this.maxBytes * Math.max(0.5, tensorFlowShare)),
      freeBytes,
      totalBytes,
    };
  }

  private async explainShortage(cause: unknown): Promise<TensorlaneError> {
    const gpu = await findGpu();
    const [budget, used, total] = [this.maxBytes, gpu?.memoryUsedBytes ?? 0, gpu?.memoryTotalBytes ?? 0].map(
      (bytes) => Math.round(bytes / MiB),
    );
    return new TensorlaneError(
      'busy',
      `It does not fit in the GPU's memory. The budget is ${budget} MiB, and ${used} of the card's ${total} are held by ` +
        `pinned models, TensorFlow's pool or other programs. Free some, or use a larger GPU. ${messageOf(cause)}`,
      { cause },
    );
  }
}
