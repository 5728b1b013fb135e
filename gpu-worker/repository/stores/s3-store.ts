import { createWriteStream } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { GetObjectCommand, paginateListObjectsV2 } from '@aws-sdk/client-s3';
import pLimit from 'p-limit';
import { Bucket } from '../../../contracts/aws/bucket.ts';
import { clientOf, parseS3Url, type S3Address } from './s3-address.ts';
import { s3Failure } from './s3-failure.ts';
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
    for await (const page of paginateListObjectsV2(
      { client },
      { Bucket: address.bucket, Prefix, Delimiter },
    )) {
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
    const address = parseS3Url(`${location}/${file.path}`);
    for (let start = 0; start < file.sizeBytes; start += PART_BYTES) {
      parts.push(() => downloadPart(address, file, start, target));
    }
  }
  // After a failure the parts under way are waited for, so that none writes into a folder that is being removed.
  const failures: unknown[] = [];
  await pLimit(PARTS_AT_ONCE).map(parts, async (part) => {
    if (failures.length === 0) await part().catch((error) => failures.push(error));
  });
  if (failures.length > 0) throw failures[0];
}

async function downloadPart(
  address: S3Address,
  file: StoredFile,
  start: number,
  target: string,
): Promise<void> {
  const end = Math.min(start + PART_BYTES, file.sizeBytes);
  const request = {
    Bucket: address.bucket,
    Key: address.key,
    Range: `bytes=${start}-${end - 1}`,
    IfMatch: file.revision,
  };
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
