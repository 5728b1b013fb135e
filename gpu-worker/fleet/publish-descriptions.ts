import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { DESCRIPTIONS_PREFIX, MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { messageOf, quote } from '../../contracts/errors.ts';
import { HEARTBEAT_SECONDS } from '../../contracts/fleet/signals.ts';
import type { Service } from '../platform/service.ts';
import type { FleetContext } from './context.ts';
import { DescriptionWriter } from './description-writer.ts';

const MODELS_AT_ONCE = 4;

/** Keeps in the bucket what the gateway needs to describe each model while no worker is awake. */
export function publishDescriptions(context: FleetContext, bucket: Bucket): Service {
  const { wiring, repository, log } = context;
  const writer = new DescriptionWriter(context, bucket);
  const limit = pLimit(MODELS_AT_ONCE);
  const stale = new Set<string>();
  const running = new Map<string, Promise<void>>();
  let stopped = false;

  /** A model that changes while it is being published is published once more afterwards. */
  function schedule(name: string): void {
    stale.add(name);
    if (stopped || running.has(name)) return;
    const round = limit(() => (stale.delete(name) && !stopped ? writer.write(name) : undefined)).then(
      () => {
        running.delete(name);
        if (stale.has(name)) schedule(name);
      },
      (error) => {
        running.delete(name);
        stale.add(name);
        log.warn(`Cannot publish the description of ${quote(name)}, and will try again: ${messageOf(error)}`);
      },
    );
    running.set(name, round);
  }

  /** Removes the descriptions of models that were deleted while no worker ran. */
  async function sweep(): Promise<void> {
    const [described, present] = await Promise.all([
      bucket.list(DESCRIPTIONS_PREFIX),
      bucket.folders(MODELS_PREFIX),
    ]);
    for (const { key } of described) {
      const name = key.slice(DESCRIPTIONS_PREFIX.length, -'.json'.length);
      if (!present.includes(name) && repository.status(name) === undefined) schedule(name);
    }
  }

  const unsubscribe = repository.onChange(schedule);
  for (const { name } of repository.list()) schedule(name);
  const swept = sweep().catch((error) => log.warn(`Cannot clear old descriptions: ${messageOf(error)}`));
  const retryMs = (wiring.heartbeatSeconds ?? HEARTBEAT_SECONDS) * 1000;
  const retries = setInterval(() => [...stale].forEach(schedule), retryMs);

  return {
    async stop(): Promise<void> {
      stopped = true;
      unsubscribe();
      clearInterval(retries);
      await Promise.all([swept, ...running.values()]);
    },
  };
}
