import { availableParallelism } from 'node:os';

/**
 * How many runs, each on so many threads, put the cores to use. It is at least two, so that the device has its next
 * batch while the last one's answers are being sent.
 */
export function runsAtOnce(threads: number, cores: number = availableParallelism()): number {
  return Math.min(8, Math.max(2, Math.floor(cores / threads)));
}
