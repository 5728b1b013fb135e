/**
 * From the start of a process to its first answer: the CPU lane against `tensorlane serve`. Each starts with an empty
 * cache, and reads the same model from the same stand-in for S3. Arguments choose among the models.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { copyModels } from '../../cli/local/copy-models.ts';
import { startLocalLambda } from '../../cli/local/lambda/local-lambda.ts';
import {
  childEnvironment,
  type LocalResources,
  localAwsSettings,
  startLocalResources,
} from '../../cli/local/local-resources.ts';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { LANE_LIMITS, type LaneEvent } from '../../contracts/fleet/lane.ts';
import { cachePath, packagePath } from '../../contracts/installation.ts';
import { laneEnvironment, workerEnvironment } from '../../contracts/wiring.ts';
import { LaneClient } from '../../functions/lane-client.ts';
import { CUSTOMERS, lockChurn, publishChurn, trainChurn } from '../../test/support/churn.ts';
import { freePorts } from '../free-ports.ts';
import { CONVOLUTION_INPUTS } from '../smoke/convolution.ts';
import { inRounds } from './measure.ts';
import { printTable, printTargets, type Target } from './report.ts';

const MODELS = ['tensorflow', 'onnx', 'scikit-learn'];
const POLL_MS = 10;
const LIMIT_MS = 60_000;

/** A model that is alone in its bucket, and a request to it. */
interface Workload {
  readonly aws: LocalResources;
  readonly model: string;
  readonly path: string;
  readonly body: string;
  /** What `serve` needs beside the bucket's address. */
  readonly serveEnv?: Record<string, string>;
}

const scratch = mkdtempSync(join(tmpdir(), 'tensorlane-bench-'));
const newFolder = (): string => mkdtempSync(join(scratch, 'run-'));

async function convolution(aws: LocalResources, model: string): Promise<Workload> {
  await copyModels(packagePath('scripts/smoke/convolutions', model), aws.store, aws.wiring.bucket);
  const inputs = Object.entries(CONVOLUTION_INPUTS).map(([name, { shape, data }]) => ({
    name,
    shape,
    datatype: 'FP32',
    data: [...(data as Float32Array)],
  }));
  return { aws, model, path: `/v2/models/${model}/infer`, body: JSON.stringify({ inputs }) };
}

async function churn(aws: LocalResources): Promise<Workload> {
  const folder = join(newFolder(), 'churn');
  mkdirSync(folder);
  await trainChurn(folder);
  const locked = await lockChurn(folder);
  writeFileSync(join(folder, locked.file.path), locked.file.text);
  await publishChurn(new Bucket(createS3Client(localAwsSettings(aws.endpoint)), aws.wiring.bucket), locked);
  await copyModels(folder, aws.store, aws.wiring.bucket);
  const body = JSON.stringify({ instances: CUSTOMERS });
  // Only a worker of a fleet takes its environment from the bucket.
  return {
    aws,
    model: 'churn',
    path: '/v1/models/churn:predict',
    body,
    serveEnv: workerEnvironment(aws.wiring),
  };
}

/** The stand-in starts the lane's process at the first event, as Lambda does. */
async function laneMs({ endpoint, wiring }: LocalResources, event: LaneEvent): Promise<{ ms: number }> {
  const TMPDIR = newFolder();
  const lambda = await startLocalLambda({
    functionName: 'lane',
    command: [process.execPath, packagePath('dist/lane.js')],
    env: () => ({ ...childEnvironment(endpoint), ...laneEnvironment(wiring), TMPDIR }),
    memoryMb: LANE_LIMITS.defaultMemoryMb,
    timeoutSeconds: LANE_LIMITS.timeoutSeconds,
    environments: 1,
    stdio: 'ignore',
  });
  try {
    const client = new LaneClient(new LambdaClient(localAwsSettings(lambda.endpoint)), 'lane');
    const start = performance.now();
    const { head, body } = await client.call(event, AbortSignal.timeout(LIMIT_MS));
    await buffer(body);
    const ms = performance.now() - start;
    if (head.outcome === 'done' || (head.outcome === 'answered' && head.status === 200)) return { ms };
    throw new Error(`The lane gave ${JSON.stringify(head)}.`);
  } finally {
    await lambda.stop();
    rmSync(TMPDIR, { recursive: true, maxRetries: 3 });
  }
}

/** The request is sent as soon as the port is open, and waits there for the model. */
async function serveMs({ aws, model, path, body, serveEnv }: Workload): Promise<{ ms: number }> {
  const cache = newFolder();
  symlinkSync(cachePath('runtimes'), join(cache, 'runtimes'));
  const [port] = await freePorts(1);
  const args = ['serve', `s3://${aws.wiring.bucket}/models`, '--port', String(port), '--grpc-port', '0'];
  const env = { ...childEnvironment(aws.endpoint), ...serveEnv, TENSORLANE_CACHE_DIR: cache };
  const start = performance.now();
  const child = spawn(process.execPath, [packagePath('dist/tensorlane.js'), ...args], {
    env,
    stdio: 'ignore',
  });
  const exited = once(child, 'close');
  try {
    while (performance.now() - start < LIMIT_MS) {
      const response = await fetch(`http://127.0.0.1:${port}${path}`, { method: 'POST', body }).catch(
        () => {},
      );
      await response?.arrayBuffer();
      if (response?.ok) return { ms: performance.now() - start };
      await sleep(POLL_MS);
    }
    throw new Error(`"tensorlane serve" gave no answer for ${model}.`);
  } finally {
    child.kill();
    await exited;
    rmSync(cache, { recursive: true });
  }
}

async function compare(name: string): Promise<[name: string, laneMs: number, serveMs: number]> {
  if (!MODELS.includes(name))
    throw new Error(`There is no model "${name}". Choose from ${MODELS.join(', ')}.`);
  const aws = await startLocalResources({ folder: newFolder(), port: 0, corsOrigins: [], notifyScaler() {} });
  try {
    const workload = await (name === 'scikit-learn' ? churn(aws) : convolution(aws, name));
    const { model, path } = workload;
    const body = Buffer.from(workload.body).toString('base64');
    const event: LaneEvent = {
      type: 'request',
      model,
      id: 'bench',
      method: 'POST',
      path,
      query: '',
      headers: {},
      body,
    };
    // A push has the lane check its model, so a first request finds a verdict.
    await laneMs(aws, { type: 'check', model });
    const [lane, served] = await inRounds([() => laneMs(aws, event), () => serveMs(workload)]);
    return [name, lane?.ms as number, served?.ms as number];
  } finally {
    await aws.stop();
  }
}

try {
  const rows = [];
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : MODELS) rows.push(await compare(name));
  printTable(
    'Milliseconds from the start of the process to the first answer',
    ['Model', 'CPU lane', 'serve'],
    rows,
  );
  printTargets(
    'The lane against serve',
    rows.map(([name, lane, served]): Target => [name, lane / served, 'at most', 1]),
  );
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
