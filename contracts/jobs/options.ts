/** A job's options travel in the dropped object's own metadata, so that they arrive with it or not at all. */
import type { JobOptions } from './record.ts';

const METADATA_NAME = 'tensorlane-job';

export function optionsMetadata(options: JobOptions): Record<string, string> {
  return {
    [METADATA_NAME]: Buffer.from(JSON.stringify({ schemaVersion: 1, options })).toString('base64url'),
  };
}

/** Throws if they are there and cannot be trusted: a job must not run with part of what was asked. */
export function readOptions(metadata: Readonly<Record<string, string>> = {}): JobOptions | undefined {
  const text = metadata[METADATA_NAME];
  if (text === undefined) return undefined;
  try {
    const { schemaVersion, options } = JSON.parse(Buffer.from(text, 'base64url').toString());
    if (schemaVersion === 1 && areValid(options)) return options;
  } catch {
    // Reported below.
  }
  throw new Error(
    `The object's "${METADATA_NAME}" metadata is not what this version of "tensorlane batch" writes. ` +
      'Upload the file again without it.',
  );
}

function areValid({
  submission,
  partitionPath,
  privateModel,
  version,
  label,
  signature,
  maxFailedPercent = 100,
}: JobOptions): boolean {
  return (
    /^[\w-]{1,64}$/.test(submission ?? '') &&
    [partitionPath, privateModel, label, signature].every(
      (text) => text === undefined || typeof text === 'string',
    ) &&
    // Both become parts of keys, which must stay inside the job's own upload.
    !/[/\\]|^\.\.?$/.test(privateModel ?? '') &&
    (version === undefined || (Number.isSafeInteger(version) && version >= 0)) &&
    typeof maxFailedPercent === 'number' &&
    maxFailedPercent >= 0 &&
    maxFailedPercent <= 100
  );
}
