/**
 * Frees a large output as soon as its last holder has released it. Left to the collector, each would stay until a full
 * collection, and set one off. Releasing is optional: what nobody releases, the collector still frees.
 */
import type { NamedTensors } from './tensor.ts';

interface Block {
  readonly memory: ArrayBuffer;
  readonly free: (() => void) | undefined;
  holders: number;
}

/** Empties a buffer, so that a stray view of it cannot read freed memory. Node 20 lacks it, and frees nothing early. */
const { transfer } = ArrayBuffer.prototype as { transfer?: (this: ArrayBuffer, length: 0) => ArrayBuffer };
export const FREES_EARLY: boolean = transfer !== undefined;
const blocks = new WeakMap<ArrayBufferLike, Block>();
const released = new WeakSet<NamedTensors>();
const forgotten = new FinalizationRegistry<() => void>((free) => free());

/** Counts the holders of memory that has one run's output and nothing else. `free` is for memory that is a runtime's. */
export function manageOutput(memory: ArrayBuffer, free?: () => void): void {
  const block: Block = { memory, free, holders: 1 };
  if (FREES_EARLY) blocks.set(memory, block);
  if (free !== undefined) forgotten.register(memory, free, block);
}

/** Adds holders. With no number it leaves the memory to the collector, for one who goes on reading what it hands on. */
export function retainOutputs(outputs: NamedTensors, holders: number = Number.POSITIVE_INFINITY): void {
  for (const block of blocksIn(outputs)) block.holders += holders;
}

/** Says that neither this holder nor a socket will read these outputs again. Saying it twice does no harm. */
export function releaseOutputs(outputs: NamedTensors): void {
  const held = blocksIn(outputs);
  if (held.length === 0 || released.has(outputs)) return;
  released.add(outputs);
  for (const block of held) {
    if (--block.holders > 0) continue;
    forgotten.unregister(block);
    transfer?.call(block.memory, 0);
    block.free?.();
  }
}

function blocksIn(outputs: NamedTensors): Block[] {
  const found: Block[] = [];
  for (const { dtype, data } of outputs.values()) {
    const block = dtype === 'string' ? undefined : blocks.get(data.buffer);
    if (block !== undefined && !found.includes(block)) found.push(block);
  }
  return found;
}
