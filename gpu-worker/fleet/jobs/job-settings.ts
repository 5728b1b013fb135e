import { QUEUES, type WorkerWiring } from '../../../contracts/wiring.ts';

export type JobSettings = Required<NonNullable<WorkerWiring['batch']>>;

const DEFAULTS: JobSettings = {
  shardBytes: 32 * 2 ** 20,
  shardRecords: 20_000,
  lanes: 8,
  modelWaitSeconds: 600,
  pollSeconds: 5,
  visibilitySeconds: QUEUES.shards.visibilitySeconds,
};

export function jobSettings(given: WorkerWiring['batch'] = {}): JobSettings {
  for (const [name, value] of Object.entries(given)) {
    if (!Object.hasOwn(DEFAULTS, name)) {
      throw new Error(
        `TENSORLANE_BATCH has no setting "${name}". It takes ${Object.keys(DEFAULTS).join(', ')}.`,
      );
    }
    if (!Number.isSafeInteger(value) || value < 1) {
      throw new Error(
        `TENSORLANE_BATCH: "${name}" is ${JSON.stringify(value)}, but must be a whole number from 1.`,
      );
    }
  }
  return { ...DEFAULTS, ...given };
}
