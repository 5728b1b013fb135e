/** Streams objects from S3 and to it, on conditions that make concurrent writers harmless. */
import { Readable } from 'node:stream';
import { GetObjectCommand } from '@aws-sdk/client-s3';
import { Upload } from '@aws-sdk/lib-storage';
import { awsStatusOf, type Bucket, type PutOptions } from '../../../contracts/aws/bucket.ts';
import { quote } from '../../../contracts/errors.ts';
import { isLostRace } from '../../../contracts/jobs/store.ts';
import type { ByteSource, Chunks } from '../../datasets/byte-source.ts';

/** One exact content of one key. */
export interface ObjectVersion {
  readonly key: string;
  readonly sizeBytes: number;
  /** With or without quotes. */
  readonly etag: string;
}

export class ObjectChangedError extends Error {
  override readonly name = 'ObjectChangedError';

  constructor(
    readonly key: string,
    change: 'replaced' | 'deleted',
  ) {
    super(`${quote(key, 1024)} was ${change} before it had been read.`);
  }
}

/** Connections in a row that may break before their first byte. */
const MAX_EMPTY_TRIES = 3;
const MIN_PART_BYTES = 5 * 2 ** 20;
/** A quarter of the parts that S3 allows an upload, since its size is only an estimate. */
const PARTS = 2500;

/** Reads only that version of the object: once the key holds another, or none, reads throw `ObjectChangedError`. */
export function s3Source(bucket: Bucket, object: ObjectVersion, name: string = object.key): ByteSource {
  const { key, sizeBytes } = object;

  async function open(start: number, end: number): Promise<Readable> {
    const command = new GetObjectCommand({
      Bucket: bucket.name,
      Key: key,
      Range: `bytes=${start}-${end - 1}`,
      IfMatch: `"${object.etag.replaceAll('"', '')}"`,
    });
    try {
      return (await bucket.s3.send(command)).Body as Readable;
    } catch (error) {
      const status = awsStatusOf(error);
      if (status === 412 || status === 416) throw new ObjectChangedError(key, 'replaced');
      throw status === 404 ? new ObjectChangedError(key, 'deleted') : error;
    }
  }

  return {
    name,
    size: sizeBytes,
    /** S3 closes a connection that a slow model has left idle, so a broken read goes on from where it was. */
    async *read(start = 0, end = sizeBytes): Chunks {
      const stop = Math.min(end, sizeBytes);
      for (let at = start, emptyTries = 0; at < stop; ) {
        const body = await open(at, stop);
        try {
          for await (const chunk of body as AsyncIterable<Buffer>) {
            at += chunk.length;
            emptyTries = 0;
            yield chunk;
          }
          if (at < stop) throw new Error(`S3 sent ${quote(key, 1024)} only up to byte ${at} of ${stop}.`);
        } catch (error) {
          if (++emptyTries > MAX_EMPTY_TRIES) throw error;
        } finally {
          body.destroy();
        }
      }
    },
  };
}

/** Streams an object of any size, which appears whole or not at all. False if its condition did not hold. */
export async function uploadIf(
  bucket: Bucket,
  key: string,
  body: Chunks,
  roughBytes: number,
  options: PutOptions,
): Promise<boolean> {
  const stream = Readable.from(body, { highWaterMark: 1 });
  const upload = new Upload({
    client: bucket.s3,
    params: { ...options, Bucket: bucket.name, Key: key, Body: stream },
    partSize: Math.max(MIN_PART_BYTES, Math.ceil(roughBytes / PARTS)),
    queueSize: 2,
  });
  try {
    await upload.done();
    return true;
  } catch (error) {
    if (isLostRace(error)) return false;
    throw error;
  } finally {
    stream.destroy();
  }
}
