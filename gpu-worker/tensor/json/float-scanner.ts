/** Moves text into the WebAssembly of `float-scanner.wasm.ts`, and numbers out. */

import { LIMITS } from '../../../contracts/limits.ts';
import { instantiate } from '../webassembly.ts';
import type { JsonReader } from './reader.ts';

type Constant = 'TEXT_BYTES' | 'TEXT' | 'FLOATS' | 'COUNTS' | 'SIZES' | 'STOP';

interface Exports extends Record<Constant, { readonly value: number }> {
  readonly memory: WebAssembly.Memory;
  scan(start: number, end: number, rank: number, room: number): number;
}

const wasm = instantiate<Exports>('float-scanner');
const { scan } = wasm;
const { buffer } = wasm.memory;
const TEXT_BYTES = wasm.TEXT_BYTES.value;
const FLOATS_AT = wasm.FLOATS.value;
const text = new Uint8Array(buffer, wasm.TEXT.value, TEXT_BYTES + 1);
const stop = new Int32Array(buffer, wasm.STOP.value, 1);

// Reading is synchronous, so every reader can share these two arrays.
/** Items so far in each open list. */
export const counts: Int32Array = new Int32Array(buffer, wasm.COUNTS.value, LIMITS.jsonDepth + 1);
/** At each depth, the size of the lists that have closed, or -1. */
export const sizes: Int32Array = new Int32Array(buffer, wasm.SIZES.value, LIMITS.jsonDepth + 1);

/** The bytes that `text` holds. Many short lists in a row are copied in together. */
const staged = { reader: 0, start: 0, end: 0 };

/**
 * Reads numbers into `target` from index `from`, and returns how many. It goes on from list to list, keeping `counts`
 * and `sizes`, and stops after a number, before anything that is rare or wrong.
 */
export function scanFloat32s(reader: JsonReader, rank: number, target: Float32Array, from: number): number {
  const { id, bytes, position } = reader;
  if (id !== staged.reader || position < staged.start || position >= staged.end) {
    const stretch = bytes.subarray(position, position + TEXT_BYTES);
    text.set(stretch);
    text[stretch.length] = 0;
    staged.reader = id;
    staged.start = position;
    staged.end = position + stretch.length;
  }
  const { start, end } = staged;
  const read = scan(position - start, Math.min(end, reader.end) - start, rank, target.length - from);
  target.set(new Float32Array(buffer, FLOATS_AT, read), from);
  reader.position = start + (stop[0] as number);
  return read;
}
