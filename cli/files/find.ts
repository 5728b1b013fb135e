import { existsSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { type ByteSource, importFileAccess, type S3Address } from '../../gpu-worker/index.ts';

const { fileSource, s3Source, listWhole, isRemote, normalizeLocation, clientOf, parseS3Url } =
  await importFileAccess();

export interface FoundFile {
  /** Within the folder, or a lone file's own name. */
  readonly path: string;
  readonly source: ByteSource;
}

export interface FoundFiles {
  /** An absolute path, or an `s3://` URL. */
  readonly location: string;
  readonly folder: boolean;
  readonly files: readonly FoundFile[];
}

/** The file, or the files of the folder, that `flag` names. `own` is the deployment's bucket, if there is one. */
export async function findFiles(flag: string, given: string, own?: Bucket): Promise<FoundFiles> {
  const location = normalizeLocation(given);
  const found = await (isRemote(location) ? findInS3(location, own) : findOnDisk(location));
  if (found === undefined)
    throw new TensorlaneError('not-found', `${flag} is ${quote(given, 200)}, which does not exist.`);
  return { location, ...found };
}

/** Any bucket but the deployment's `own` is reached with the caller's usual AWS settings. */
export async function bucketAt(address: S3Address, own?: Bucket): Promise<Bucket> {
  const { endpoint, bucket: name } = address;
  return name === own?.name && endpoint === undefined ? own : new Bucket(await clientOf(address), name);
}

type Found = Omit<FoundFiles, 'location'> | undefined;

async function findOnDisk(location: string): Promise<Found> {
  if (!existsSync(location)) return undefined;
  if (!statSync(location).isDirectory()) {
    return { folder: false, files: [{ path: basename(location), source: fileSource(location) }] };
  }
  const listed = (await listWhole(location)).filter(({ path }) => !path.endsWith('/'));
  return {
    folder: true,
    files: listed.map(({ path }) => ({ path, source: fileSource(join(location, path)) })),
  };
}

async function findInS3(location: string, own?: Bucket): Promise<Found> {
  const address = parseS3Url(location);
  const { key } = address;
  const bucket = await bucketAt(address, own);
  const head = key === '' ? undefined : await bucket.head(key);
  if (head?.ContentLength) {
    const source = s3Source(bucket, { key, sizeBytes: head.ContentLength, etag: head.ETag ?? '' });
    return { folder: false, files: [{ path: basename(key), source }] };
  }
  const prefix = key === '' ? '' : `${key}/`;
  const objects = (await bucket.list(prefix)).filter((object) => !object.key.endsWith('/'));
  const files = objects.map((object) => ({
    path: object.key.slice(prefix.length),
    source: s3Source(bucket, object),
  }));
  return files.length === 0 ? undefined : { folder: true, files };
}
