/** Removes a model, or one version, from a deployment's bucket, in an order in which no request gets the wrong version. */

import { DeleteObjectsCommand } from '@aws-sdk/client-s3';
import type { Bucket, ListedObject } from '../../contracts/aws/bucket.ts';
import {
  capturePrefix,
  descriptionKey,
  modelDocsKey,
  rolloutKey,
  UPLOADING_FILE,
} from '../../contracts/aws/bucket-keys.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { verdictKey } from '../../contracts/fleet/lane.ts';
import { readDescription, withoutVersion } from '../../contracts/fleet/model-descriptions.ts';
import { announceModelChange, CHECK_REQUESTS_PREFIX, readHeartbeats } from '../../contracts/fleet/signals.ts';
import { importFileAccess, importRepository } from '../../gpu-worker/index.ts';
import { tell } from '../terminal/output.ts';
import { isUpToDate, poll } from './await-workers.ts';
import { modelFolder, readDeployedModel } from './deployed-model.ts';

const { versionNumberOf, changeRollout, withDeletion, withRollback } = await importRepository();
const { s3Failure } = await importFileAccess();

const KEYS_PER_CALL = 1000;
/**
 * The time that is allowed where nothing confirms that a deletion has been seen. The CPU lane looks for changes once a
 * second, and a gateway keeps its list of models for three.
 */
const UNCONFIRMED_MS = 3_000;

export const BEING_DELETED = 'it is being deleted';

/** What a bucket with versioning goes on holding: each prefix under which it has kept what was deleted. */
export type KeptPrefixes = readonly string[];

/** Every object of a model, with those that workers ignore. With `version`, those in any folder of that number. */
export async function listFiles(bucket: Bucket, name: string, version?: number): Promise<ListedObject[]> {
  const prefix = modelFolder(name);
  const objects = await bucket.list(prefix).catch((error) => {
    throw s3Failure(error, 's3:ListBucket', bucket.name, prefix);
  });
  const versionOf = ({ key }: ListedObject): number | undefined =>
    versionNumberOf(/^[^/]*(?=\/)/.exec(key.slice(prefix.length))?.[0] ?? '');
  // Were a deletion cut short, no older version would be left to take over, nor a version left without its settings.
  const rank = (object: ListedObject): number => versionOf(object) ?? Number.MAX_VALUE;
  return objects
    .filter((object) => version === undefined || versionOf(object) === version)
    .sort((a, b) => rank(a) - rank(b));
}

/** The records that are kept about a model outside its folder. */
export function recordKeys(name: string): string[] {
  return [
    descriptionKey(name),
    modelDocsKey(name),
    verdictKey(name),
    CHECK_REQUESTS_PREFIX + name,
    rolloutKey(name),
  ];
}

/** The rollout record goes last, since a worker that still had the files would then serve a version that was rolled back. */
export async function removeModel(
  bucket: Bucket,
  name: string,
  timeoutSeconds: number,
): Promise<KeptPrefixes> {
  const isKept = await deleteAll(bucket, await listFiles(bucket, name));
  await awaitUnloaded(bucket, name, timeoutSeconds, async (elapsedMs) => {
    if (elapsedMs < UNCONFIRMED_MS) return false;
    const heartbeats = await readHeartbeats(bucket);
    return !heartbeats.some(({ models, loading = [] }) => [...models, ...loading].includes(name));
  });
  const areCapturesKept = await deleteAll(bucket, await bucket.list(capturePrefix(name)));
  await deleteKeys(bucket, recordKeys(name));
  await announceModelChange(bucket);
  return [isKept && modelFolder(name), areCapturesKept && capturePrefix(name)].filter(
    (prefix) => prefix !== false,
  );
}

/** The version counts as rolled back for as long as a worker may have its files. */
export async function removeVersion(
  bucket: Bucket,
  name: string,
  version: number,
  timeoutSeconds: number,
): Promise<KeptPrefixes> {
  await changeRollout(bucket, name, (record) => withRollback(record, version, BEING_DELETED));
  const files = await listFiles(bucket, name, version);
  const isKept = await deleteAll(bucket, files);
  await awaitUnloaded(bucket, `${name} version ${version}`, timeoutSeconds, async (elapsedMs) => {
    const isAwake = (await readHeartbeats(bucket)).length > 0;
    const description = isAwake ? await readDescription(bucket, name) : undefined;
    if (description?.versions.some((each) => each.version === version)) return false;
    const isConfirmed = description !== undefined && (await isUpToDate(bucket, description));
    return isConfirmed || elapsedMs >= UNCONFIRMED_MS;
  });

  // No worker is woken to correct the description.
  const { versions, description } = await readDeployedModel(bucket, name);
  if (description?.versions.some((each) => each.version === version))
    await bucket.putJson(descriptionKey(name), withoutVersion(description, version));
  await changeRollout(bucket, name, (record) => withDeletion(record, version, versions));
  const folderOf = ({ key }: ListedObject): string =>
    key.slice(0, key.indexOf('/', modelFolder(name).length) + 1);
  return isKept ? [...new Set(files.map(folderOf))] : [];
}

/** The marker of an unfinished upload goes last, so that what is left of the upload is never served. */
async function deleteAll(bucket: Bucket, objects: readonly ListedObject[]): Promise<boolean> {
  const keys = objects.map(({ key }) => key);
  const isMarker = (key: string): boolean => key.endsWith(`/${UPLOADING_FILE}`);
  const isKept = await deleteKeys(
    bucket,
    keys.filter((key) => !isMarker(key)),
  );
  return (await deleteKeys(bucket, keys.filter(isMarker))) || isKept;
}

/** Resolves to whether the bucket has versioning, and so keeps what was deleted. */
async function deleteKeys(bucket: Bucket, keys: readonly string[]): Promise<boolean> {
  let isKept = false;
  for (let at = 0; at < keys.length; at += KEYS_PER_CALL) {
    const Objects = keys.slice(at, at + KEYS_PER_CALL).map((Key) => ({ Key }));
    const { Deleted = [], Errors = [] } = await bucket.s3
      .send(new DeleteObjectsCommand({ Bucket: bucket.name, Delete: { Objects } }))
      .catch((error) => {
        throw s3Failure(error, 's3:DeleteObject', bucket.name, keys[at] ?? '');
      });
    // S3 reports a refused key inside a 200.
    const [refused] = Errors;
    if (refused !== undefined) {
      const { Key = '', Code, Message } = refused;
      const problem = `s3:DeleteObject on ${quote(Key, 200)} in bucket ${quote(bucket.name)} failed (${Code}: ${Message}).`;
      throw new TensorlaneError(Code === 'AccessDenied' ? 'forbidden' : 'unavailable', problem);
    }
    isKept ||= Deleted.some(({ DeleteMarker }) => DeleteMarker);
  }
  return isKept;
}

/** Tells the workers of a deletion, and waits until it `isUnloaded`. One that is slow to let go gets a warning. */
async function awaitUnloaded(
  bucket: Bucket,
  subject: string,
  timeoutSeconds: number,
  isUnloaded: (elapsedMs: number) => Promise<boolean>,
): Promise<void> {
  await announceModelChange(bucket);
  const seconds = Math.max(timeoutSeconds, UNCONFIRMED_MS / 1000);
  const label = `Waiting for workers to unload ${subject}`;
  if (await poll(label, seconds, ({ elapsedMs }) => isUnloaded(elapsedMs))) return;
  tell(`warning: a worker still has ${subject} after ${seconds} s. See why with: tensorlane status`);
}
