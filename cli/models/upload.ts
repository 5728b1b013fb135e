import { join } from 'node:path';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { announceModelChange } from '../../contracts/fleet/signals.ts';
import { importFileAccess, importRepository } from '../../gpu-worker/index.ts';
import { type Transfer, uploadFiles } from '../files/upload.ts';
import type { DeployedModel } from './deployed-model.ts';
import type { UploadPlan } from './upload-plan.ts';

const { UPLOADING_FILE, isConfigFile } = await importRepository();
const { fileSource, bufferSource, s3Failure } = await importFileAccess();

/** A number above every one that is or was in use, so that no decision about an earlier version applies to it. */
export function nextVersion({ found, record, description }: DeployedModel): number {
  const listed = [...found.versions, ...(description?.versions ?? [])].map(({ version }) => version);
  const decided = Object.keys(record.rolledBack).map(Number);
  return [...listed, ...decided].reduce((a, b) => Math.max(a, b), record.promoted ?? 0) + 1;
}

/** Uploads the plan's files as version `first`, or the next that no other push has taken. Workers see all of it or none. */
export async function uploadVersion(
  bucket: Bucket,
  name: string,
  first: number,
  { version: own, beside, settings }: UploadPlan,
): Promise<number> {
  const prefix = `${MODELS_PREFIX}${name}/`;
  const version = await claimVersion(bucket, prefix, first).catch((error) => {
    throw s3Failure(error, 's3:PutObject', bucket.name, prefix);
  });
  const folder = `${prefix}${version}/`;
  const transfers = ({ location, files }: UploadPlan['beside'], to: string): Transfer[] =>
    files.map(({ path }) => ({ key: to + path, source: fileSource(join(location, path)) }));
  try {
    const side = transfers(beside, prefix);
    const isSetting = ({ key }: Transfer): boolean => isConfigFile(key.slice(prefix.length));
    // Settings take effect at once, so they follow the files that they name.
    await uploadFiles(bucket, [
      transfers(own, folder),
      settings
        ? [{ key: folder + settings.path, source: bufferSource(settings.path, Buffer.from(settings.text)) }]
        : [],
      side.filter((transfer) => !isSetting(transfer)),
      side.filter(isSetting),
    ]);
    // A version of an ensemble is an empty folder.
    if (own.files.length === 0) await bucket.put(folder, '');
    await bucket.delete(folder + UPLOADING_FILE);
  } catch (cause) {
    const isLocal = (cause as NodeJS.ErrnoException).path !== undefined;
    const failure = isLocal ? cause : s3Failure(cause, 's3:PutObject', bucket.name, folder);
    const remedy = `What arrived is never served. Push again, and delete s3://${bucket.name}/${folder} if you like.`;
    throw new TensorlaneError(kindOf(failure), `${messageOf(failure).replace(/\.?$/, '.')} ${remedy}`, {
      cause,
    });
  }
  // S3's own notification says the same, a few seconds later.
  await announceModelChange(bucket).catch(() => {});
  return version;
}

/** Takes the first free version number. Its marker file is written only if absent, so it also locks the number. */
async function claimVersion(bucket: Bucket, prefix: string, first: number): Promise<number> {
  for (let version = first; ; version++) {
    const folder = `${prefix}${version}/`;
    if ((await bucket.list(folder)).length > 0) continue;
    if (!(await bucket.put(folder + UPLOADING_FILE, '', { IfNoneMatch: '*' }))) continue;
    if ((await bucket.list(folder)).length === 1) return version;
    // Another push began and ended between the two calls before.
    await bucket.delete(folder + UPLOADING_FILE);
  }
}
