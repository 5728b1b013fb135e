/** Where `--output` leads: this machine's disk, or a bucket that the caller's own credentials may write. */
import { createWriteStream, statSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rename, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join, sep } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { ListObjectsV2Command } from '@aws-sdk/client-s3';
import { awsStatusOf, type Bucket } from '../../contracts/aws/bucket.ts';
import { invalid, quote } from '../../contracts/errors.ts';
import { type Chunks, importFileAccess } from '../../gpu-worker/index.ts';
import { bucketAt } from './find.ts';
import { FILES_AT_ONCE } from './upload.ts';

const { fileSource, uploadIf, isRemote, normalizeLocation, parseS3Url, s3Failure } = await importFileAccess();

import pLimit from 'p-limit';

export interface Content {
  readonly chunks: Chunks;
  readonly sizeBytes: number;
  readonly type?: string;
}

/** Each `path` is the destination's own, or made from it: a path on disk, or an `s3://` URL. */
export interface Destination {
  readonly path: string;
  /** Whether it ends in a slash, or is a folder already. */
  readonly isFolder: boolean;
  inside(name: string): string;
  /** The names of the files in it. */
  list(): Promise<string[]>;
  /** A file appears whole or not at all. */
  save(path: string, content: Content): Promise<void>;
  remove(path: string): Promise<void>;
}

export interface DestinationContext {
  /** The deployment's bucket. */
  readonly own?: Bucket;
  /** What is being read, which must not be written over. */
  readonly data?: string;
}

/** A shell or a path library may have made one slash of the two. */
const URL_START = /^(?:[a-z][a-z\d+.-]+:\/\/|s3[an]?:\/)/i;

/** Call this before the work, so that a mistake in `output` costs none of it. */
export async function openDestination(
  output: string,
  context: DestinationContext = {},
): Promise<Destination> {
  if (!URL_START.test(output)) return onDisk(output);
  if (/^s3[an]?:\/\/[^/]/i.test(output)) return inS3(output, context);
  throw invalid(`--output is ${quote(output, 200)}, but must be a path or an s3://bucket/path URL.`);
}

/** For `work` that writes only to disk. What it leaves at the path that it is given is then moved to S3, if need be. */
export async function writeThroughDisk(
  destination: Destination,
  work: (path: string) => Promise<void>,
): Promise<void> {
  if (!isRemote(destination.path)) return work(destination.path);
  const scratch = await mkdtemp(join(tmpdir(), 'tensorlane-'));
  const draft = join(scratch, 'output');
  const upload = (file: string, path: string): Promise<void> =>
    destination.save(path, { chunks: fileSource(file).read(), sizeBytes: statSync(file).size });
  try {
    await work(destination.isFolder ? draft + sep : draft);
    const written = statSync(draft, { throwIfNoEntry: false });
    if (written?.isFile()) return await upload(draft, destination.path);
    const names = written === undefined ? [] : await readdir(draft, { recursive: true });
    await pLimit(FILES_AT_ONCE).map(
      names.filter((name) => statSync(join(draft, name)).isFile()),
      (name) => upload(join(draft, name), destination.inside(name)),
    );
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

function onDisk(output: string): Destination {
  const isDirectory = statSync(output, { throwIfNoEntry: false })?.isDirectory() === true;
  return {
    path: output,
    isFolder: isDirectory || output.endsWith(sep),
    inside: (name) => join(output, name),
    list: async () => (isDirectory ? readdir(output) : []),
    async save(path, { chunks }) {
      // A device or a pipe must not be replaced.
      const draft = statSync(path, { throwIfNoEntry: false })?.isFile() === false ? path : `${path}.partial`;
      await mkdir(dirname(path), { recursive: true });
      await pipeline(chunks, createWriteStream(draft));
      if (draft !== path) await rename(draft, path);
    },
    remove: (path) => rm(path, { force: true }),
  };
}

async function inS3(output: string, { own, data }: DestinationContext): Promise<Destination> {
  const url = normalizeLocation(output);
  const address = parseS3Url(url);
  const bucket = await bucketAt(address, own);
  const Prefix = address.key === '' ? '' : `${address.key}/`;
  const first = await bucket.s3
    .send(new ListObjectsV2Command({ Bucket: bucket.name, Prefix, MaxKeys: 1 }))
    .catch(unlessWriteOnly)
    .catch((error) => Promise.reject(s3Failure(error, 's3:ListBucket', bucket.name, Prefix)));
  const isFolder = Prefix === '' || output.endsWith('/') || Boolean(first?.Contents?.length);
  if (!isFolder && data !== undefined && normalizeLocation(data) === url)
    throw invalid(`--output ${quote(output, 200)} would overwrite the data. Name another place.`);

  return {
    path: url,
    isFolder,
    inside: (name) => `${url}/${name}`,
    list: async () => (first ? await bucket.list(Prefix) : []).map(({ key }) => key.slice(Prefix.length)),
    async save(path, { chunks, sizeBytes, type }) {
      const { key } = parseS3Url(path);
      try {
        if (!(await uploadIf(bucket, key, chunks, sizeBytes, { ContentType: type })))
          throw new Error('S3 broke off the upload');
      } catch (error) {
        throw s3Failure(error, 's3:PutObject', bucket.name, key);
      }
    },
    async remove(path) {
      const { key } = parseS3Url(path);
      if ((await bucket.head(key).catch(unlessWriteOnly)) === undefined) return;
      await bucket
        .delete(key)
        .catch((error) => Promise.reject(s3Failure(error, 's3:DeleteObject', bucket.name, key)));
    },
  };
}

/** A role may be allowed to write where it may not look. */
function unlessWriteOnly(error: Error): undefined {
  if (awsStatusOf(error) !== 403 || /InvalidAccessKeyId|SignatureDoesNotMatch/.test(error.name)) throw error;
  return undefined;
}
