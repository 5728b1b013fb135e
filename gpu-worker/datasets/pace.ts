/** Has a thread that reads data files stop now and then: for its other work, and to leave the cores to live calls. */
import { setImmediate, setTimeout } from 'node:timers/promises';

const SLICE_MS = 5;
/** A call wakes several threads in turn, and each waits a tick of the kernel if it finds no core free. */
const BESIDE_LIVE = { sliceMs: 1, restMs: 1, lastsMs: 50 } as const;

let sliceEnd = 0;
let turn: Promise<void> | undefined;
let lastLiveCallAt = (): number => 0;

/** `latest` gives the time of the worker's latest live call, in milliseconds since the epoch. */
export function restForLiveCalls(latest: () => number): void {
  lastLiveCallAt = latest;
}

/**
 * Whether data files have had the event loop for long enough. A loop over records asks this at every step:
 * `if (isDue()) await giveWay()`.
 */
export function isDue(): boolean {
  return performance.now() > sliceEnd;
}

export async function giveWay(): Promise<void> {
  // All jobs share one slice in each turn of the loop, however many of them are waiting.
  turn ??= nextTurn();
  await turn;
}

async function nextTurn(): Promise<void> {
  const live = Date.now() - lastLiveCallAt() < BESIDE_LIVE.lastsMs;
  await (live ? setTimeout(BESIDE_LIVE.restMs) : setImmediate());
  turn = undefined;
  sliceEnd = performance.now() + (live ? BESIDE_LIVE.sliceMs : SLICE_MS);
}
