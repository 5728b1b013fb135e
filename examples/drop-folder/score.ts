/** Drops a file, waits for its job and prints the results, with nothing but the AWS SDK. See README.md. */
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { GetObjectCommand, NoSuchKey, PutObjectCommand, S3Client } from '@aws-sdk/client-s3';

/** The part of a job's record that is needed here. */
interface Job {
  readonly id: string;
  readonly state: 'running' | 'succeeded' | 'failed';
  readonly reason?: string;
  readonly results?: string;
  readonly errors?: string;
}

const [Bucket, model, file] = process.argv.slice(2);
if (file === undefined) throw new Error('Usage: score.ts BUCKET MODEL FILE');

const s3 = new S3Client({ forcePathStyle: process.env.AWS_ENDPOINT_URL !== undefined });
const path = `${model}/${basename(file)}`;

// An earlier job's record stays in place until a worker sees the new file.
const earlier = await readJob();
await s3.send(new PutObjectCommand({ Bucket, Key: `batch/in/${path}`, Body: readFileSync(file) }));

let job = earlier;
while (job === undefined || job.id === earlier?.id || job.state === 'running') {
  await sleep(500);
  job = await readJob();
}

if (job.results) process.stdout.write(await read(job.results));
if (job.errors) process.stderr.write(await read(job.errors));
if (job.state === 'failed') throw new Error(`Job ${job.id} failed: ${job.reason}`);

async function readJob(): Promise<Job | undefined> {
  try {
    return JSON.parse(Buffer.from(await read(`batch/out/${path}.job.json`)).toString());
  } catch (error) {
    if (error instanceof NoSuchKey) return undefined;
    throw error;
  }
}

async function read(Key: string): Promise<Uint8Array> {
  const { Body } = await s3.send(new GetObjectCommand({ Bucket, Key }));
  return (await Body?.transformToByteArray()) ?? new Uint8Array();
}
