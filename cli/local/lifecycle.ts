import { HEARTBEATS_PREFIX, REQUESTS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { JOB_SCRATCH_DAYS, JOB_SCRATCH_PREFIXES } from '../../contracts/jobs/keys.ts';
import { LOCAL_BUCKET, type LocalResources } from './local-resources.ts';

const DAY_MS = 24 * 3_600_000;
/** For how many days objects are kept, by prefix. */
const LIFECYCLE: readonly (readonly [prefix: string, days: number])[] = [
  [HEARTBEATS_PREFIX, 0],
  [REQUESTS_PREFIX, 1],
  ...JOB_SCRATCH_PREFIXES.map((prefix) => [prefix, JOB_SCRATCH_DAYS] as const),
];

/** Does the part of the bucket's lifecycle rules, once at each start. */
export function clearLeftovers({ store }: LocalResources, now: number = Date.now()): void {
  for (const { key, modifiedAt } of [...store.objects(LOCAL_BUCKET).values()]) {
    const ageDays = (now - modifiedAt) / DAY_MS;
    if (LIFECYCLE.some(([prefix, days]) => key.startsWith(prefix) && ageDays >= days))
      store.delete(LOCAL_BUCKET, key);
  }
}
