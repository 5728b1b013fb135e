import { createHash, randomUUID } from 'node:crypto';
import {
  closeSync,
  createReadStream,
  createWriteStream,
  mkdirSync,
  openSync,
  read,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { Readable, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { refuseNewerFormat } from '../../contracts/stored-format.ts';
import { AwsError } from './wire.ts';

/** Bytes on disk, which never change. */
export interface Content {
  readonly file: string;
  readonly size: number;
  /** In quotes. */
  readonly etag: string;
}

export interface StoredObject extends Content {
  readonly version: 1;
  readonly key: string;
  readonly modifiedAt: number;
  /** Those given at upload that a download returns. */
  readonly headers: Readonly<Record<string, string>>;
}

export interface ObjectChange {
  readonly eventName: string;
  readonly bucket: string;
  readonly key: string;
  readonly object?: StoredObject;
}

/**
 * Buckets in a folder. A key never becomes a path, so any key is safe. Changes are synchronous once the
 * content is on disk, which makes "check a condition, then write" atomic.
 */
export class ObjectStore {
  private readonly buckets = new Map<string, Map<string, StoredObject>>();
  private readonly contentFolder: string;
  private readonly indexFolder: string;

  constructor(
    folder: string,
    private readonly onChange: (change: ObjectChange) => void,
  ) {
    this.contentFolder = join(folder, 'content');
    this.indexFolder = join(folder, 'index');
    for (const path of [this.contentFolder, this.indexFolder]) mkdirSync(path, { recursive: true });

    const unused = new Set(readdirSync(this.contentFolder));
    for (const bucket of readdirSync(this.indexFolder).filter(isBucketName)) {
      const objects = readRecords<StoredObject>(join(this.indexFolder, bucket));
      for (const { file } of objects) unused.delete(file);
      this.buckets.set(bucket, new Map(objects.map((object) => [object.key, object])));
    }
    for (const file of unused) this.discard({ file });
  }

  bucketNames(): string[] {
    return [...this.buckets.keys()].sort();
  }

  createBucket(name: string): void {
    if (!isBucketName(name)) {
      const rule = 'A name is 3 to 63 lower-case letters, digits, dots and hyphens.';
      throw new AwsError(400, 'InvalidBucketName', rule);
    }
    mkdirSync(join(this.indexFolder, name), { recursive: true });
    if (!this.buckets.has(name)) this.buckets.set(name, new Map());
  }

  deleteBucket(name: string): void {
    if (this.objects(name).size > 0) throw new AwsError(409, 'BucketNotEmpty', 'The bucket is not empty.');
    rmSync(join(this.indexFolder, name), { recursive: true });
    this.buckets.delete(name);
  }

  objects(bucket: string): ReadonlyMap<string, StoredObject> {
    const objects = this.buckets.get(bucket);
    if (objects === undefined) throw new AwsError(404, 'NoSuchBucket', `There is no bucket ${bucket}.`);
    return objects;
  }

  require(bucket: string, key: string): StoredObject {
    const object = this.objects(bucket).get(key);
    if (object === undefined) throw new AwsError(404, 'NoSuchKey', 'There is no object with this key.');
    return object;
  }

  /** The caller must `put` or `discard` the result. */
  async receive(source: AsyncIterable<Buffer>): Promise<Content> {
    const file = randomUUID();
    const md5 = createHash('md5');
    let size = 0;
    async function* measured(): AsyncGenerator<Buffer> {
      for await (const chunk of source) {
        md5.update(chunk);
        size += chunk.length;
        yield chunk;
      }
    }
    try {
      await pipeline(measured, createWriteStream(join(this.contentFolder, file)));
    } catch (error) {
      this.discard({ file });
      throw error;
    }
    return { file, size, etag: `"${md5.digest('hex')}"` };
  }

  /** Opens the file at once, so that the read outlives a replacement of the object. `end` is inclusive. */
  read({ file, size }: Content, start = 0, end: number = size - 1): Readable {
    if (size === 0) return Readable.from([]);
    const path = join(this.contentFolder, file);
    return createReadStream(path, { fd: openSync(path, 'r'), start, end, highWaterMark: 2 ** 18 });
  }

  /** As `read`, for bytes that go straight to a caller. */
  sender({ file }: Content, start: number, end: number): (target: Writable) => Promise<void> {
    const fd = openSync(join(this.contentFolder, file), 'r');
    return (target) => sendFile(fd, start, end, target);
  }

  discard({ file }: Pick<Content, 'file'>): void {
    rmSync(join(this.contentFolder, file), { force: true });
  }

  put(bucket: string, entry: Omit<StoredObject, 'version' | 'modifiedAt'>, eventName: string): StoredObject {
    const replaced = this.objects(bucket).get(entry.key);
    const object: StoredObject = { ...entry, version: 1, modifiedAt: Date.now() };
    writeRecord(this.indexPath(bucket, entry.key), object);
    this.buckets.get(bucket)?.set(entry.key, object);
    if (replaced !== undefined) this.discard(replaced);
    this.onChange({ eventName: `ObjectCreated:${eventName}`, bucket, key: entry.key, object });
    return object;
  }

  delete(bucket: string, key: string): void {
    const object = this.objects(bucket).get(key);
    if (object === undefined) return;
    rmSync(this.indexPath(bucket, key), { force: true });
    this.buckets.get(bucket)?.delete(key);
    this.discard(object);
    this.onChange({ eventName: 'ObjectRemoved:Delete', bucket, key });
  }

  private indexPath(bucket: string, key: string): string {
    return join(this.indexFolder, bucket, `${createHash('sha256').update(key).digest('hex')}.json`);
  }
}

export function readRecords<T>(folder: string): T[] {
  const paths = readdirSync(folder)
    .filter((name) => name.endsWith('.json'))
    .map((name) => join(folder, name));
  return paths.map((path) => refuseNewerFormat<T>(JSON.parse(readFileSync(path, 'utf8')), path));
}

/** The record appears whole or not at all. */
export function writeRecord(path: string, record: object): void {
  writeFileSync(`${path}.draft`, JSON.stringify(record));
  renameSync(`${path}.draft`, path);
}

function isBucketName(name: string): boolean {
  return /^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$/.test(name);
}

const CHUNK_BYTES = 2 ** 18;

/**
 * Writes part of an open file, `end` included, then closes both. It reads into one buffer again and again: the new
 * buffers of a stream would set off several full collections a second, each of which takes every core.
 */
async function sendFile(fd: number, start: number, end: number, target: Writable): Promise<void> {
  const buffer = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, end + 1 - start));
  let written = (): void => {};
  // A write to a connection that has gone may never call back.
  target.on('close', () => written());
  try {
    for (let at = start; at <= end && !target.destroyed; ) {
      const { bytesRead } = await promisify(read)(fd, buffer, 0, Math.min(buffer.length, end + 1 - at), at);
      if (bytesRead === 0) throw new Error(`The file ends at byte ${at}, before its recorded size.`);
      at += bytesRead;
      await new Promise<void>((resolve) => {
        written = resolve;
        target.write(buffer.subarray(0, bytesRead), () => resolve());
      });
    }
    target.end();
  } finally {
    closeSync(fd);
  }
}

let lastSequence = 0;

/** The message in which S3 announces a change. */
export function notificationOf({ eventName, bucket, key, object }: ObjectChange, region: string): string {
  // Taken from the clock, so that an upload after a restart still ranks above those before it.
  lastSequence = Math.max(lastSequence + 1, Date.now() * 1000);
  const record = {
    eventVersion: '2.1',
    eventSource: 'aws:s3',
    awsRegion: region,
    eventTime: new Date().toISOString(),
    eventName,
    s3: {
      s3SchemaVersion: '1.0',
      bucket: { name: bucket, arn: `arn:aws:s3:::${bucket}` },
      object: {
        key: encodeURIComponent(key).replaceAll('%20', '+').replaceAll('%2F', '/'),
        size: object?.size,
        eTag: object?.etag.slice(1, -1),
        sequencer: lastSequence.toString(16).toUpperCase().padStart(18, '0'),
      },
    },
  };
  return JSON.stringify({ Records: [record] });
}
