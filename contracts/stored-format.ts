/** Every stored record and queued message says which format it has, so that a newer one is never misread. */
import { TensorlaneError } from './errors.ts';

const LATEST_FORMAT = 1;

/** A record whose `version` is a model's, or that users read, names its format `schemaVersion` instead. */
function formatOf(record: unknown): number {
  const { schemaVersion, version } = (record ?? {}) as Record<string, unknown>;
  const format = schemaVersion ?? version;
  return typeof format === 'number' ? format : LATEST_FORMAT;
}

/** Returns `record`, unless a later release wrote it. `name` says what it is, or where. */
export function refuseNewerFormat<T>(record: T, name: string): T {
  const format = formatOf(record);
  if (format <= LATEST_FORMAT) return record;
  throw new TensorlaneError(
    'conflict',
    `${name} is in format ${format}, from a later release of Tensorlane. This one reads format ${LATEST_FORMAT}: upgrade it.`,
  );
}

/** For a record that workers can write again, where one from a later release is as good as none. */
export function ignoreNewerFormat<T>(record: T): T | undefined {
  return formatOf(record) <= LATEST_FORMAT ? record : undefined;
}
