/**
 * V8 frees a buffer only in a collection, and starts one by the size of its own heap, or after some 64 MiB of
 * buffers, when it makes it a full one. A small collection in time is far cheaper, and keeps memory low and warm.
 */
import { executionAsyncResource } from 'node:async_hooks';
import koffi from 'koffi';

const COLLECT_BYTES = 2 * 2 ** 20;

let uncollected = 0;

// If a full collection finds no tick alive, V8 forgets their shape, and `process.nextTick` is slow ever after.
const keptTicks: object[] = [];
process.nextTick(() => keptTicks.push(executionAsyncResource()));

/** Says that so many bytes of short-lived buffers have been used. It does nothing without `--expose-gc`. */
export function noteGarbage(bytes: number): void {
  const before = uncollected;
  uncollected += bytes;
  // By then the caller has let go of them too.
  if (before < COLLECT_BYTES && uncollected >= COLLECT_BYTES) setImmediate(collect);
}

function collect(): void {
  uncollected = 0;
  globalThis.gc?.({ type: 'minor' });
}

/** Frees all that loading has used, and gives it back to the system. It stops the thread for tens of milliseconds. */
export function collectAll(): void {
  // The second waits for the first one's buffers to be freed.
  globalThis.gc?.();
  globalThis.gc?.({ type: 'minor' });
  try {
    koffi.load(null).func('int malloc_trim(size_t)')(0);
  } catch {
    // Only glibc needs asking, and only it has the function.
  }
}
