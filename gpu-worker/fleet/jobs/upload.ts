import { Readable } from 'node:stream';
import { Upload } from '@aws-sdk/lib-storage';
import type { Bucket, PutOptions } from '../../../contracts/aws/bucket.ts';
import { isLostRace } from '../../../contracts/jobs/store.ts';
import type { Chunks } from '../../datasets/byte-source.ts';

const MIN_PART_BYTES = 5 * 2 ** 20;
/** A quarter of what S3 allows, since the size is only an estimate. */
const PARTS = 2500;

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
