import { availableParallelism } from 'node:os';

/** A GPU computes a model's runs in turn. A second is ready when the first ends, and more would only be smaller. */
export const GPU_RUNS_AT_ONCE = 2;

/**
 * How many runs, each on so many threads, put the cores to use. It is at least two, so that the device has its next
 * batch while the last one's answers are being sent.
 */
export function runsAtOnce(threads: number, cores: number = availableParallelism()): number {
  return Math.min(8, Math.max(2, Math.floor(cores / threads)));
}
