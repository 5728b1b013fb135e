/** When a load may go ahead: in its turn, and once there is room for it in memory. */

import { totalmem } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { type Candidate, type GpuAllowance, isOnGpu, type RamAllowance } from '../backends/backend.ts';
import { USABLE_SHARE } from '../backends/generation/fit.ts';
import { findGpu, type Gpu } from '../platform/gpu/driver.ts';
import type { Servable } from '../servable/servable.ts';

const MiB = 2 ** 20;
/** How long a load waits for an evicted model's leases to be released, before it goes ahead regardless. */
const DRAIN_WAIT_MS = 30_000;

export type Memory = 'ram' | 'gpu';

/** Whether a model's GPU memory belongs to the serving process's TensorFlow, or to a host process. */
export type GpuPool = Candidate['runsIn'];

/** A model, as the budgets and the queue see it. */
export interface BudgetedModel {
  readonly pinned: boolean;
  /** Whether a request is waiting for it to load. */
  readonly awaited: boolean;
  /** Higher for a later request. */
  readonly lastUse: number;
  /** Absent for a model that would not run on a GPU. */
  readonly gpuPool: GpuPool | undefined;
  /** What its versions take now, those that are being unloaded included. */
  heldBytes(memory: Memory): number;
  /** What it will take once its loads have ended. */
  plannedBytes(memory: Memory): number;
  /** Unloads every version until the next request, and resolves once their memory is free. */
  evict(): Promise<void>;
}

/** Loads run one at a time, which leaves the other cores to the models that are serving and keeps the budgets exact. */
export class LoadQueue {
  private readonly waiting: { readonly model: BudgetedModel; readonly start: () => void }[] = [];
  private running = false;

  /** Resolves with the function that ends the turn. A model that a request is waiting for goes first. */
  async takeTurn(model: BudgetedModel): Promise<() => void> {
    if (this.running) await new Promise<void>((start) => this.waiting.push({ model, start }));
    this.running = true;
    return () => {
      const awaited = this.waiting.findIndex((entry) => entry.model.awaited);
      const [next] = this.waiting.splice(Math.max(awaited, 0), 1);
      this.running = next !== undefined;
      next?.start();
    };
  }
}

/** A size that an environment variable states in MiB. */
export function bytesFromEnvironment(name: string): number | undefined {
  const value = process.env[name];
  if (!value) return undefined;
  if (/^[1-9]\d{0,8}$/.test(value)) return Number(value) * MiB;
  throw new Error(`${name} is ${quote(value)}, but must be a whole number of MiB, such as 8192.`);
}

interface BudgetSize {
  readonly maxBytes: number;
  /** The default budget is a guess, and so is never a reason to refuse a model. */
  readonly strict: boolean;
}

/** By default models get half of the machine's memory. Their runs need the rest. */
export function ramBudgetSize(statedBytes = bytesFromEnvironment('TENSORLANE_MODEL_MEMORY_MB')): BudgetSize {
  if (statedBytes !== undefined) return { maxBytes: statedBytes, strict: true };
  return { maxBytes: machineBytes() / 2, strict: false };
}

function machineBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

/** What a load may have of a budget of this size. A model that is loaded alone has nobody to make room or to tell. */
export function ramAllowance(
  { maxBytes, strict }: BudgetSize = ramBudgetSize(),
  reserve: RamAllowance['reserve'] = async () => {},
): RamAllowance {
  return { budgetBytes: maxBytes, maxBytes: strict ? maxBytes : machineBytes() * USABLE_SHARE, reserve };
}

/** Keeps loaded models within a budget by evicting the least recently used. */
export class MemoryBudget {
  constructor(
    private readonly memory: Memory,
    protected readonly models: () => readonly BudgetedModel[],
    protected readonly size: BudgetSize,
  ) {}

  /** Whether a model that nobody has asked for yet can be loaded with no eviction. */
  hasRoomFor(bytes: number): boolean {
    const planned = this.models().reduce((sum, model) => sum + model.plannedBytes(this.memory), 0);
    return planned === 0 || planned + bytes <= this.size.maxBytes;
  }

  /** Lets a load replace its estimate with what it finds that it will take. `charge` is told each figure. */
  allowanceFor(newcomer: BudgetedModel, charge: (bytes: number) => void): RamAllowance {
    return ramAllowance(this.size, async (bytes) => {
      charge(0);
      await this.makeRoom(newcomer, bytes);
      charge(bytes);
    });
  }

  /** A model's own versions are never evicted for one another, so a swap may briefly pass the budget. */
  async makeRoom(newcomer: BudgetedModel, bytes: number): Promise<void> {
    const { memory } = this;
    const { maxBytes, strict } = this.size;
    const heldBy = (models: readonly BudgetedModel[]): number =>
      models.reduce((sum, model) => sum + model.heldBytes(memory), 0);
    const others = this.models().filter((model) => model !== newcomer && model.heldBytes(memory) > 0);
    const pinnedBytes = heldBy(others.filter(({ pinned }) => pinned));
    if (strict && pinnedBytes + bytes > maxBytes) {
      const [needed, budget, pinned] = [bytes, maxBytes, pinnedBytes].map((n) => Math.ceil(n / MiB));
      throw new TensorlaneError(
        'unavailable',
        `It needs about ${needed} MiB, but the memory budget is ${budget} MiB and pinned models take ${pinned}. ` +
          'Raise the budget, unpin a model, or state its true size as memory_mb in model.yaml.',
      );
    }

    let excess = heldBy([...others, newcomer]) + bytes - maxBytes;
    const evictions: Promise<void>[] = [];
    for (const model of others.sort((a, b) => a.lastUse - b.lastUse)) {
      if (excess <= 0) break;
      if (model.pinned || model.awaited) continue;
      excess -= model.heldBytes(memory);
      evictions.push(model.evict());
    }
    if (evictions.length === 0) return;
    const timer = new AbortController();
    const deadline = sleep(DRAIN_WAIT_MS, undefined, { ref: false, signal: timer.signal });
    await Promise.race([Promise.all(evictions), deadline]);
    timer.abort();
  }
}

/** The share of a GPU's free memory that models may take. The rest is for what CUDA's libraries take as they go. */
const GPU_SHARE = 0.9;
/** However many models there are, each may grow to a quarter of the budget, since few do. */
const MAX_SHARES = 4;

/** What the environment states, or else most of what is free now. Nothing where there is no GPU. */
export async function gpuBudgetBytes(): Promise<number | undefined> {
  const statedBytes = bytesFromEnvironment('TENSORLANE_GPU_MEMORY_MB');
  const gpu = await findGpu();
  if (!gpu?.memoryTotalBytes) return undefined;
  return statedBytes ?? Math.floor((gpu.memoryTotalBytes - gpu.memoryUsedBytes) * GPU_SHARE);
}

/**
 * One budget for the models of every runtime. No runtime says what a model takes, so a version is charged the rise in
 * the driver's count over its load and warm-up. Loads run one at a time, which keeps the rise its own.
 */
export class GpuBudget extends MemoryBudget {
  /** What each model was last charged, which is the room that it will need again. */
  private readonly lastCharges = new WeakMap<BudgetedModel, number>();

  constructor(models: () => readonly BudgetedModel[], maxBytes: number) {
    super('gpu', models, { maxBytes, strict: false });
  }

  /**
   * Loads a version whose weights take `leastBytes`, with an even share of the budget for its runs. If it does not fit
   * in that, it is tried with twice as much, for which others are evicted. `charge` is told what it took.
   */
  async admit(
    newcomer: BudgetedModel,
    leastBytes: number,
    load: (allowance?: GpuAllowance) => Promise<Servable>,
    charge: (bytes: number) => void,
  ): Promise<Servable> {
    const { maxBytes } = this.size;
    const sharers = this.models().filter(({ gpuPool }) => gpuPool !== undefined).length;
    let allowed = Math.min(maxBytes, leastBytes + maxBytes / Math.min(MAX_SHARES, Math.max(1, sharers)));
    const expected = Math.max(leastBytes, Math.min(allowed, this.lastCharges.get(newcomer) ?? 0));
    for (let needed = expected; ; needed = allowed = Math.min(maxBytes, 2 * allowed)) {
      await this.makeRoom(newcomer, needed);
      try {
        const before = await findGpu();
        const servable = await load(before && this.allowanceOf(allowed, before));
        // TensorFlow keeps the memory of unloaded models, and a model that goes into that shows no rise.
        const bytes = isOnGpu(servable.model) ? Math.max(leastBytes, await riseSince(before)) : 0;
        this.lastCharges.set(newcomer, bytes);
        charge(bytes);
        // It may have taken more than was expected.
        await this.makeRoom(newcomer, 0);
        return servable;
      } catch (cause) {
        if (kindOf(cause) !== 'busy') throw cause;
        if (needed >= maxBytes) throw await this.explainShortage(cause);
      }
    }
  }

  private allowanceOf(allowed: number, { memoryUsedBytes, memoryTotalBytes: totalBytes }: Gpu): GpuAllowance {
    const pools = this.models().flatMap(({ gpuPool }) => gpuPool ?? []);
    const tensorFlowShare = pools.filter((pool) => pool === 'tensorflow').length / Math.max(1, pools.length);
    const freeBytes = totalBytes - memoryUsedBytes;
    return {
      modelBytes: Math.floor(Math.min(allowed, freeBytes * GPU_SHARE)),
      // TensorFlow's pool never shrinks, so beside other runtimes it must not grow into what they need.
      tensorFlowBytes: Math.max(allowed, this.size.maxBytes * Math.max(0.5, tensorFlowShare)),
      freeBytes,
      totalBytes,
    };
  }

  private async explainShortage(cause: unknown): Promise<TensorlaneError> {
    const gpu = await findGpu();
    const sizes = [this.size.maxBytes, gpu?.memoryUsedBytes ?? 0, gpu?.memoryTotalBytes ?? 0];
    const [budget, used, total] = sizes.map((bytes) => Math.round(bytes / MiB));
    return new TensorlaneError(
      'busy',
      `It does not fit in the GPU's memory. The budget is ${budget} MiB, and ${used} of the card's ${total} are held by ` +
        `pinned models, TensorFlow's pool or other programs. Free some, or use a larger GPU. ${messageOf(cause)}`,
      { cause },
    );
  }
}

async function riseSince(before: Gpu | undefined): Promise<number> {
  const after = await findGpu();
  return before && after ? after.memoryUsedBytes - before.memoryUsedBytes : 0;
}
