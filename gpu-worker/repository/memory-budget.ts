/** When a load may go ahead: in its turn, and once there is room for it in memory. */
import { totalmem } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import type { Candidate } from '../backends/backend.ts';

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

export interface BudgetSize {
  readonly maxBytes: number;
  /** The default budget is a guess, and so is never a reason to refuse a model. */
  readonly strict: boolean;
}

/** By default models get half of the machine's memory. Their runs need the rest. */
export function ramBudgetSize(statedBytes: number | undefined): BudgetSize {
  if (statedBytes !== undefined) return { maxBytes: statedBytes, strict: true };
  return { maxBytes: Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2, strict: false };
}

/** Keeps loaded models within a budget by evicting the least recently used. */
export class MemoryBudget {
  private readonly memory: Memory;
  private readonly models: () => readonly BudgetedModel[];
  private readonly size: BudgetSize;

  constructor(memory: Memory, models: () => readonly BudgetedModel[], size: BudgetSize) {
    this.memory = memory;
    this.models = models;
    this.size = size;
  }

  /** Whether a model that nobody has asked for yet can be loaded with no eviction. */
  hasRoomFor(bytes: number): boolean {
    const planned = this.models().reduce((sum, model) => sum + model.plannedBytes(this.memory), 0);
    return planned === 0 || planned + bytes <= this.size.maxBytes;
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
    await Promise.race([
      Promise.all(evictions),
      sleep(DRAIN_WAIT_MS, undefined, { ref: false, signal: timer.signal }),
    ]);
    timer.abort();
  }
}
