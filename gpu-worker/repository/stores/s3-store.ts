/** Models in S3: how a URL is read, which client reaches it, how it is listed and downloaded, and what a failure says. */

import { createWriteStream } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { Agent } from 'node:https';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { GetObjectCommand, paginateListObjectsV2, type S3Client } from '@aws-sdk/client-s3';
import pLimit from 'p-limit';
import { awsStatusOf, Bucket } from '../../../contracts/aws/bucket.ts';
import { createS3Client } from '../../../contracts/aws/clients.ts';
import { type ErrorKind, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Environment } from '../../../contracts/wiring.ts';
import {
  checkFileCount,
  checkReadSize,
  isHidden,
  revisionOf,
  type Store,
  type StoredFile,
  totalBytes,
} from './store.ts';

/** One connection to S3 carries a fraction of what an instance can take, so a file comes in several parts. */
const PART_BYTES = 16 * 2 ** 20;
const PARTS_AT_ONCE = 8;
const TRIES_PER_PART = 3;

export const s3Store: Store = {
  async list(location) {
    const files = await listObjects(location);
    const folders = new Set<string>();
    for (const { path } of files) {
      for (let end = path.indexOf('/'); end >= 0; end = path.indexOf('/', end + 1))
        folders.add(path.slice(0, end));
    }
    // Some tools mark a folder with an empty object of the same name.
    return files.filter(({ path, sizeBytes }) => sizeBytes > 0 || !folders.has(path));
  },

  listDirect: async (location, wanted) =>
    (await listObjects(location, '/')).filter(({ path }) => wanted(path)),

  async read(location) {
    const address = parseS3Url(location);
    try {
      const object = await new Bucket(await clientOf(address), address.bucket).get(address.key);
      if (object?.Body === undefined) return undefined;
      try {
        checkReadSize(location, object.ContentLength ?? 0);
        return Buffer.from(await object.Body.transformToByteArray());
      } finally {
        (object.Body as Readable).destroy();
      }
    } catch (error) {
      throw s3Failure(error, 's3:GetObject', address.bucket, address.key);
    }
  },

  checkOut: (location, files, cache) =>
    cache.hold(`${location}\0${revisionOf(files)}`, totalBytes(files), (directory) =>
      download(location, files, directory),
    ),
};

async function listObjects(location: string, Delimiter?: string): Promise<StoredFile[]> {
  const address = parseS3Url(location);
  const Prefix = address.key === '' ? '' : `${address.key}/`;
  const files: StoredFile[] = [];
  try {
    const client = await clientOf(address);
    const pages = paginateListObjectsV2({ client }, { Bucket: address.bucket, Prefix, Delimiter });
    for await (const page of pages) {
      for (const { Key = '', Size = 0, ETag = '' } of page.Contents ?? []) {
        const path = Key.slice(Prefix.length);
        // A key may hold `..` or `//`, which as a path would name another file.
        const parts = path.replace(/\/$/, '').split('/');
        if (parts.some((part) => part === '' || isHidden(part))) continue;
        files.push({ path, sizeBytes: Size, revision: ETag });
      }
      checkFileCount(location, files.length);
    }
  } catch (error) {
    throw s3Failure(error, 's3:ListBucket', address.bucket, Prefix);
  }
  return files;
}

async function download(location: string, files: readonly StoredFile[], directory: string): Promise<void> {
  const parts: (() => Promise<void>)[] = [];
  for (const file of files) {
    const target = join(directory, file.path);
    await mkdir(dirname(target), { recursive: true });
    await writeFile(target, '');
    for (let start = 0; start < file.sizeBytes; start += PART_BYTES) {
      parts.push(() => downloadPart(location, file, start, target));
    }
  }
  // After a failure the parts under way are waited for, so that none writes into a folder that is being removed.
  const failures: unknown[] = [];
  await pLimit(PARTS_AT_ONCE).map(parts, async (part) => {
    if (failures.length === 0) await part().catch((error) => failures.push(error));
  });
  if (failures.length > 0) throw failures[0];
}

async function downloadPart(folder: string, file: StoredFile, start: number, target: string): Promise<void> {
  const address = parseS3Url(`${folder}/${file.path}`);
  const end = Math.min(start + PART_BYTES, file.sizeBytes);
  const Range = `bytes=${start}-${end - 1}`;
  const request = { Bucket: address.bucket, Key: address.key, Range, IfMatch: file.revision };
  const fail = (error: unknown): never => {
    throw s3Failure(error, 's3:GetObject', address.bucket, address.key);
  };
  const client = await clientOf(address);
  // The SDK repeats a request that fails, but not one whose body breaks off.
  for (let attempt = 1; ; attempt++) {
    const { Body } = await client.send(new GetObjectCommand(request)).catch(fail);
    const sink = createWriteStream(target, { flags: 'r+', start, highWaterMark: 2 ** 20 });
    try {
      await pipeline(Body as Readable, sink);
      if (sink.bytesWritten === end - start) return;
      throw new Error(`${sink.bytesWritten} bytes came for a range of ${end - start}`);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ENOSPC') throw error;
      if (attempt === TRIES_PER_PART) fail(error);
    }
  }
}

export interface S3Address {
  /** Where the SDK's own settings do not decide it. */
  readonly endpoint?: string;
  readonly bucket: string;
  readonly key: string;
}

const isOff = (value: string | undefined): boolean => value === '0' || value === 'false';

/**
 * Reads `s3://bucket/key`, and Triton's `s3://[https://]host:port/bucket/key`. For the first form,
 * TensorFlow Serving's `S3_ENDPOINT` and `S3_USE_HTTPS` count unless the SDK's own endpoint is set.
 */
export function parseS3Url(url: string, env: Environment = process.env): S3Address {
  const [, scheme = 'http://', host, bucket = '', key = ''] =
    /^s3:\/\/(?:(https?:\/\/)?([^/]+:\d+)\/)?([^/]*)\/?(.*)$/s.exec(url) ?? [];
  if (host !== undefined) return { endpoint: scheme + host, bucket, key };
  const { S3_ENDPOINT: endpoint, S3_USE_HTTPS, AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL } = env;
  if (!endpoint || AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL) return { bucket, key };
  if (/^https?:\/\//.test(endpoint)) return { endpoint, bucket, key };
  return { endpoint: `${isOff(S3_USE_HTTPS) ? 'http' : 'https'}://${endpoint}`, bucket, key };
}

const clients = new Map<string | undefined, Promise<S3Client>>();
const knownBuckets = new Map<string, S3Client>();

/** For a bucket whose endpoint or credentials are not those of the environment, as a command's deployment is. */
export function reachBucketThrough({ name, s3 }: Bucket): void {
  knownBuckets.set(name, s3);
}

export async function clientOf({ endpoint, bucket }: S3Address): Promise<S3Client> {
  const known = endpoint === undefined ? knownBuckets.get(bucket) : undefined;
  if (known !== undefined) return known;
  const client = clients.get(endpoint) ?? connect(endpoint);
  clients.set(endpoint, client);
  return client;
}

async function connect(endpoint: string | undefined): Promise<S3Client> {
  const { S3_REGION, S3_VERIFY_SSL } = process.env;
  // Any region will do for a start, since S3 redirects to the bucket's own.
  const region = await createS3Client()
    .config.region()
    .catch(() => S3_REGION || 'us-east-1');
  if (!isOff(S3_VERIFY_SSL)) return createS3Client({ endpoint, region });
  const httpsAgent = new Agent({ keepAlive: true, rejectUnauthorized: false });
  const requestHandler = { connectionTimeout: 5_000, socketTimeout: 60_000, httpsAgent };
  return createS3Client({ endpoint, region }, { requestHandler });
}

type S3Action = 's3:ListBucket' | 's3:GetObject' | 's3:PutObject' | 's3:DeleteObject';

/** Says which bucket, which action and why. Kind `unavailable` means that waiting may be all it takes. */
export function s3Failure(error: unknown, action: S3Action, bucket: string, key: string): TensorlaneError {
  if (error instanceof TensorlaneError) return error;
  const { name, code } = error as NodeJS.ErrnoException;
  const status = awsStatusOf(error);
  const failed = `${action} on ${quote(key, 200)} in bucket ${quote(bucket)} failed`;
  const cause = `${code ?? name}: ${messageOf(error)}`.replace(/[.: ]+$/, '');
  const failure = (kind: ErrorKind, why: string): TensorlaneError =>
    new TensorlaneError(kind, failed + why, { cause: error });
  if (name === 'NoSuchBucket') return failure('not-found', ': there is no such bucket. Check its name.');
  if (name === 'CredentialsProviderError') {
    const remedy = 'Attach a role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.';
    return failure('forbidden', `: no AWS credentials were found. ${remedy}`);
  }
  if (status === 403) {
    const remedy =
      name === 'AccessDenied' ? `Allow ${action} there for the role in use.` : 'Check the AWS credentials.';
    return failure('forbidden', ` (${cause}). ${remedy}`);
  }
  if (status === 412 || status === 404) return failure('unavailable', ': it changed after it was listed.');
  return failure('unavailable', ` (${status ? `HTTP ${status}, ` : ''}${cause}).`);
}
