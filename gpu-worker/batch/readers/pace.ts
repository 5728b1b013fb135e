import { setImmediate } from 'node:timers/promises';

const SLICE_MS = 0.5;

let sliceEnd = 0;
let turn: Promise<void> | undefined;

/**
 * Whether data files have had the event loop for long enough. Live requests share it, so a loop over records
 * asks this at every step: `if (isDue()) await giveWay()`.
 */
export function isDue(): boolean {
  return performance.now() > sliceEnd;
}

export async function giveWay(): Promise<void> {
  // All jobs share one slice in each turn of the loop, however many of them are waiting.
  turn ??= setImmediate().then(() => {
    turn = undefined;
    sliceEnd = performance.now() + SLICE_MS;
  });
  await turn;
}
