import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { type GpuAllowance, isOnGpu } from '../backends/backend.ts';
import { findGpu } from '../platform/gpu/driver.ts';
import type { Servable } from '../servable/servable.ts';
import { type BudgetedModel, MemoryBudget } from './memory-budget.ts';

const MiB = 2 ** 20;
/** Of the memory that is free at the start. The rest is for what CUDA's libraries take as they go. */
const DEFAULT_SHARE = 0.9;
/** However many models there are, each may grow to a quarter of the budget, since few do. */
const MAX_SHARES = 4;

type Load = (allowance?: GpuAllowance) => Promise<Servable>;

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
  private readonly models: () => readonly BudgetedModel[];
  private readonly maxBytes: number;
  private readonly budget: MemoryBudget;
  /** What each model was last charged, which is the room that it will need again. */
  private readonly lastCharges = new WeakMap<BudgetedModel, number>();

  constructor(models: () => readonly BudgetedModel[], maxBytes: number) {
    this.models = models;
    this.maxBytes = maxBytes;
    this.budget = new MemoryBudget('gpu', models, { maxBytes, strict: false });
  }

  hasRoomFor(bytes: number): boolean {
    return this.budget.hasRoomFor(bytes);
  }

  /**
   * Loads a version whose weights take `leastBytes`, with an even share of the budget for its runs. If it does not fit
   * in that, it is tried with twice as much, for which others are evicted. `charge` is told what it took.
   */
  async admit(
    newcomer: BudgetedModel,
    leastBytes: number,
    load: Load,
    charge: (bytes: number) => void,
  ): Promise<Servable> {
    const { maxBytes } = this;
    const sharers = this.models().filter(({ gpuPool }) => gpuPool !== undefined).length;
    let allowed = Math.min(maxBytes, leastBytes + maxBytes / Math.min(MAX_SHARES, Math.max(1, sharers)));
    const expected = Math.max(leastBytes, Math.min(allowed, this.lastCharges.get(newcomer) ?? 0));
    for (let needed = expected; ; needed = allowed = Math.min(maxBytes, 2 * allowed)) {
      await this.budget.makeRoom(newcomer, needed);
      try {
        const { servable, bytes } = await this.measure(leastBytes, allowed, load);
        this.lastCharges.set(newcomer, bytes);
        charge(bytes);
        // It may have taken more than was expected.
        await this.budget.makeRoom(newcomer, 0);
        return servable;
      } catch (cause) {
        if (kindOf(cause) !== 'busy') throw cause;
        if (needed >= maxBytes) throw await this.explainShortage(cause);
      }
    }
  }

  private async measure(
    leastBytes: number,
    allowed: number,
    load: Load,
  ): Promise<{ servable: Servable; bytes: number }> {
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
    const pools = this.models().flatMap(({ gpuPool }) => gpuPool ?? []);
    const tensorFlowShare = pools.filter((pool) => pool === 'tensorflow').length / Math.max(1, pools.length);
    const freeBytes = totalBytes - usedBytes;
    return {
      modelBytes: Math.floor(Math.min(allowed, freeBytes * DEFAULT_SHARE)),
      // TensorFlow's pool never shrinks, so beside other runtimes it must not grow into what they need.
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
