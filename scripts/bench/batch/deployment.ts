/** A `tensorlane dev` of the benchmark's own, used as a user would use it. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { LOCAL_BUCKET, localAwsSettings } from '../../../cli/local/local-resources.ts';
import { Bucket } from '../../../contracts/aws/bucket.ts';
import { createS3Client } from '../../../contracts/aws/clients.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { dropKey } from '../../../contracts/jobs/keys.ts';
import type { JobRecord } from '../../../contracts/jobs/record.ts';
import { JobStore } from '../../../contracts/jobs/store.ts';
import { fileSource } from '../../../gpu-worker/datasets/byte-source.ts';
import { uploadIf } from '../../../gpu-worker/fleet/jobs/s3-objects.ts';
import { offlineEnvironment } from '../../offline-environment.ts';
import { pssBytes } from '../processes.ts';

const MAX_WAIT_MS = 600_000;

export interface FinishedJob {
  readonly record: JobRecord;
  /** When the upload ended and when the job did, in milliseconds since the epoch. */
  readonly start: number;
  readonly end: number;
}

export interface Deployment {
  /** On the worker itself: in `dev` the gateway shares a process with the stand-in for S3. */
  readonly predictUrl: URL;
  /** Uploads a file, then does `meanwhile` again and again until its job has succeeded. */
  run(file: string, meanwhile: () => Promise<unknown>): Promise<FinishedJob>;
  results(job: JobRecord): Promise<Readable>;
  /** The proportional set size of the worker's processes together. */
  workerBytes(): number;
}

/** `model` is a folder of versions. */
export async function withDeployment<T>(model: string, work: (dev: Deployment) => Promise<T>): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), 'tensorlane-batch-bench-'));
  const args = ['dev', '--models', model, '--port', '0', '--s3-port', '0', '--data-dir', folder];
  const child = spawn(process.execPath, [packagePath('dist/tensorlane.js'), ...args], {
    env: { ...process.env, ...offlineEnvironment, XDG_STATE_HOME: folder },
  });
  const exited = once(child, 'close');
  try {
    const [workerUrl, endpoint] = await Promise.all([
      announced(child.stderr, /Ready: REST on (http:[\d./:]+)/),
      announced(child.stdout, /S3 and SQS on (http:[\d./:]+)/),
    ]);
    const name = basename(model);
    const bucket = new Bucket(createS3Client(localAwsSettings(endpoint)), LOCAL_BUCKET);
    const workerPid = Number(readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8'));
    let jobs = 0;
    return await work({
      predictUrl: new URL(`/v1/models/${name}:predict`, workerUrl),
      run: (file, meanwhile) => runJob(bucket, dropKey(name, `${++jobs}.jsonl`), file, meanwhile),
      results: async ({ results = '' }) => (await bucket.get(results))?.Body as Readable,
      workerBytes: () => pssBytes(workerPid),
    });
  } finally {
    child.kill();
    await exited;
    rmSync(folder, { recursive: true });
  }
}

function announced(output: Readable, pattern: RegExp): Promise<string> {
  const lines: string[] = [];
  return new Promise((resolve, reject) => {
    const read = (line: string): void => {
      const found = pattern.exec(line)?.[1];
      if (found === undefined) return void lines.push(line);
      reader.close();
      output.resume();
      resolve(found);
    };
    const reader = createInterface(output).on('line', read);
    output.on('end', () => reject(new Error(`"tensorlane dev" ended early:\n${lines.join('\n')}`)));
  });
}

async function runJob(
  bucket: Bucket,
  key: string,
  file: string,
  meanwhile: () => Promise<unknown>,
): Promise<FinishedJob> {
  const source = fileSource(file);
  await uploadIf(bucket, key, source.read(), source.size ?? 0, {});
  const start = Date.now();
  while (Date.now() - start < MAX_WAIT_MS) {
    await meanwhile();
    const record = (await new JobStore(bucket).read(key))?.record;
    if (record?.state === 'failed') throw new Error(`The job failed: ${record.reason}`);
    if (record?.endedAt) return { record, start, end: Date.parse(record.endedAt) };
  }
  throw new Error(`Gave up waiting for the job after ${MAX_WAIT_MS / 1000} s.`);
}
