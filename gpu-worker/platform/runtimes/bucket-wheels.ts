/** Wheels from a deployment's bucket. Their hashes are in this program, so whoever writes the bucket cannot change a runtime. */
import { createWriteStream } from 'node:fs';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Bucket } from '../../../contracts/aws/bucket.ts';
import { createS3Client } from '../../../contracts/aws/clients.ts';
import { checkHash, withRetries } from '../../../contracts/pinned-download.ts';
import { type Wheel, wheelKey } from '../../../contracts/runtime-wheels.ts';
import { LEFT_OUT } from './install.ts';

/** Downloads all the wheels at once into `scratch`, and hands each to `use` as soon as it has its hash. */
export async function downloadFromBucket(
  bucketName: string,
  wheels: readonly Wheel[],
  scratch: string,
  use: (file: string) => Promise<void>,
): Promise<void> {
  const bucket = new Bucket(createS3Client(), bucketName);
  // A failure waits for the rest, so that none writes into a folder that is being removed.
  const outcomes = await Promise.allSettled(
    wheels.map(async (wheel) => {
      const file = join(scratch, `${wheel.sha256}.whl`);
      await withRetries(() => download(bucket, wheel, file));
      await use(file);
    }),
  );
  bucket.s3.destroy();
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
}

async function download(bucket: Bucket, wheel: Wheel, file: string): Promise<void> {
  const key = wheelKey(wheel);
  const url = `s3://${bucket.name}/${key}`;
  const object = await bucket.get(key);
  if (object === undefined) {
    throw new Error(`${url} is missing. ${LEFT_OUT} A file that was deleted is copied again within an hour.`);
  }
  await pipeline(checkHash(object.Body as Readable, wheel.sha256, url), createWriteStream(file));
}
