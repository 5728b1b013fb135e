import { createHash } from 'node:crypto';
import type { Heartbeat } from '../../contracts/fleet/heartbeats.ts';

/** With this many requests in flight on every holder of a model, loading it elsewhere is worth the wait. */
const CROWDED = 8;

/**
 * The order in which to try workers for one request. Those that hold the model share its traffic at random.
 * The rest follow in an order that depends only on the model, so that every gateway loads it on the same one.
 */
export function orderWorkers(
  workers: readonly Heartbeat[],
  model: string,
  random: () => number = Math.random,
): Heartbeat[] {
  if (workers.length < 2) return [...workers];
  const sharing = workers.filter(({ models }) => models.includes(model));
  const others = sortBy(
    workers.filter((worker) => !sharing.includes(worker)),
    ({ id }) => createHash('sha256').update(`${model}/${id}`).digest().readUInt32BE(),
  );
  const leastLoad = Math.min(...sharing.map(({ inFlight }) => inFlight));
  const relief = others.findIndex(({ inFlight }) => inFlight < leastLoad / 2);
  if (leastLoad >= CROWDED && relief >= 0) sharing.push(...others.splice(relief, 1));
  return [...sortBy(sharing, random), ...others];
}

function sortBy(workers: readonly Heartbeat[], rank: (worker: Heartbeat) => number): Heartbeat[] {
  return workers
    .map((worker) => ({ worker, rank: rank(worker) }))
    .sort((a, b) => a.rank - b.rank)
    .map(({ worker }) => worker);
}
