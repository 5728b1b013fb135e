/** Shares the event loop between data files and live calls. */
import { setImmediate, setTimeout } from 'node:timers/promises';

const SLICE_MS = 0.5;
/**
 * A call needs several turns of the loop, and a free core for its model. So while calls are coming, slices are
 * shorter and have a rest between them.
 */
const BESIDE_LIVE = { sliceMs: 0.25, restMs: 1, lastsMs: 50 } as const;

let sliceEnd = 0;
let turn: Promise<void> | undefined;
let lastLiveCallAt = (): number => 0;

/** `latest` gives the time of this process's latest live call, in milliseconds since the epoch. */
export function restForLiveCalls(latest: () => number): void {
  lastLiveCallAt = latest;
}

/**
 * Whether data files have had the event loop for long enough. Live requests share it, so a loop over records
 * asks this at every step: `if (isDue()) await giveWay()`.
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
