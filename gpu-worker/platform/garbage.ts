/**
 * V8 frees a buffer only in a collection, and starts one by the size of its own heap, or after some 64 MiB of
 * buffers, when it makes it a full one. A small collection in time is far cheaper, and keeps memory low and warm.
 * All this is for the worker's own processes, which have `--expose-gc`.
 */
import { executionAsyncResource } from 'node:async_hooks';
import { setFlagsFromString } from 'node:v8';
import koffi from 'koffi';

/** The garbage between small collections: at least, for each byte of the bodies that are in hand, and at most. */
const COLLECT_BYTES = { least: 2 * 2 ** 20, perBodyByte: 4, most: 16 * 2 ** 20 } as const;

/**
 * How far the heap and its buffers may grow between full collections: at first, for each MiB, and at most. These are
 * shares of a heap of about 17 MB. With a third less room, photographs set off seven a second and lose a tenth.
 */
const GROWTH_PERCENT = { least: 75, perMiB: 75, most: 600 } as const;

let collectBytes: number = COLLECT_BYTES.least;
let uncollectedBytes = 0;
let isCollectionDue = false;
let growthPercent = 0;

// If a full collection finds no tick alive, V8 forgets their shape, and `process.nextTick` is slow ever after. Sockets
// call it for every read and write.
const keptTicks: object[] = [];
process.nextTick(() => keptTicks.push(executionAsyncResource()));

/** Counts bytes of short-lived buffers towards a small collection. It saves some 40 MB under image-sized requests. */
export function noteGarbage(bytes: number): void {
  uncollectedBytes += bytes;
  if (isCollectionDue || uncollectedBytes < collectBytes) return;
  isCollectionDue = true;
  // The collection waits a turn, so that the caller has let go of its buffers too.
  setImmediate(collect);
}

/**
 * Spaces small collections further apart than a request lasts. Whatever outlives two of them waits for a full one,
 * and with photographs those took a tenth of the processor.
 */
export function noteWaitingBodies(bytes: number): void {
  const { least, perBodyByte, most } = COLLECT_BYTES;
  collectBytes = Math.min(most, Math.max(least, bytes * perBodyByte));
}

/**
 * Says that buffers of this size pass through the process. V8 measures garbage against the heap, which is small, so a
 * fixed share would either keep too much of it, or start a full collection for every large tensor. Against
 * a fixed share, this gives 28% more answers of 22 MB; against V8's default, it saves 30 to 50 MB on small requests.
 */
export function makeRoomFor(bytes: number): void {
  const { least, perMiB, most } = GROWTH_PERCENT;
  const percent = Math.min(most, least + Math.round(bytes / 2 ** 20) * perMiB);
  if (percent <= growthPercent || globalThis.gc === undefined) return;
  growthPercent = percent;
  setFlagsFromString(`--heap-growing-percent=${percent}`);
}

function collect(): void {
  uncollectedBytes = 0;
  isCollectionDue = false;
  globalThis.gc?.({ type: 'minor' });
}

/** Frees all that loading has used, and gives it back to the system. It stops the thread for tens of milliseconds. */
export function collectAll(): void {
  // V8 frees buffers in the background. A second collection waits for that, so that `malloc_trim` finds them free.
  globalThis.gc?.();
  globalThis.gc?.({ type: 'minor' });
  try {
    koffi.load(null).func('int malloc_trim(size_t)')(0);
  } catch {
    // Only glibc needs asking, and only it has the function.
  }
}
