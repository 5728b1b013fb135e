import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { CloudWatchLogsClient } from '@aws-sdk/client-cloudwatch-logs';
import type { Deployment } from '../../cli/deployment.ts';
import { readLogs } from '../../cli/logs/read-logs.ts';
import { TensorlaneClient } from '../../client/client.ts';
import { requireSuccess } from '../../client/errors.ts';
import type { Bucket } from '../../contracts/bucket.ts';
import { BATCH_IN_PREFIX, BATCH_OUT_PREFIX, MODELS_PREFIX } from '../../contracts/bucket-keys.ts';
import { REQUEST_ID_HEADER } from '../../contracts/headers.ts';
import { packagePath } from '../../contracts/installation.ts';
import type { JobRecord } from '../../contracts/jobs.ts';
import { dropKey, indexKey, recordKey } from '../../contracts/jobs-keys.ts';

export interface Smoke {
  readonly deployment: Deployment;
  readonly bucket: Bucket;
  readonly client: TensorlaneClient;
  /** A name that no other model has. */
  readonly model: string;
  readonly signal: AbortSignal;
}

export type Step = (smoke: Smoke) => Promise<void>;

const MODEL_FILES = [
  'variables/variables.data-00000-of-00001',
  'variables/variables.index',
  'saved_model.pb',
];
const INSTANCES = [{ x: [1, 2, 5], repeats: 1 }];
const PREDICTIONS = [[2.5, 3, 4.5]];
const JOB_FILE = 'rows.jsonl';
const JOB_ROWS = 100;
const PATIENCE_MS = 3 * 60_000;

const half = (x: number): number => x * 0.5 + 2;

export function stepsFor({ outputs }: Deployment): [string, Step][] {
  const onAws = (name: string, step: Step): [string, Step][] => (outputs ? [[name, step]] : []);
  return [
    ['the API answers', answers],
    ...onAws('a call with no credentials is refused', refusesStrangers),
    ['a model is uploaded', upload],
    ['the first prediction is right', predicts],
    ['a plain request is forwarded', forwards],
    ['a queued request is answered', queues],
    ['a bad request is refused', refusesBadInput],
    ['a 22 MB answer arrives whole', (smoke) => sendsLarge(smoke, 1000, 5500)],
    ['a 6 MB request arrives whole', (smoke) => sendsLarge(smoke, 1_500_000, 1)],
    ['a dropped file is scored', scoresFile],
    ...onAws("one request id is in the gateway's and the worker's logs", isLogged),
  ];
}

export async function cleanUp({ bucket, model }: Smoke): Promise<void> {
  const job = await bucket.getJson<JobRecord>(recordKey(dropKey(model, JOB_FILE)));
  if (job) await bucket.delete(indexKey(job.id));
  for (const prefix of [MODELS_PREFIX, BATCH_IN_PREFIX, BATCH_OUT_PREFIX]) {
    for (const { key } of await bucket.list(`${prefix}${model}/`)) await bucket.delete(key);
  }
}

async function answers({ deployment, signal }: Smoke): Promise<void> {
  await requireSuccess(await deployment.fetch('/v2/health/ready', { signal }));
}

/** Jobs are closed even where anonymous predictions are allowed. */
async function refusesStrangers({ deployment, signal }: Smoke): Promise<void> {
  const { status } = await fetch(`${deployment.url}/v1/jobs`, { signal });
  assert(status === 401 || status === 403, `/v1/jobs answered ${status}.`);
}

async function upload({ bucket, model }: Smoke): Promise<void> {
  for (const file of MODEL_FILES) {
    await bucket.put(
      `${MODELS_PREFIX}${model}/1/${file}`,
      readFileSync(packagePath('scripts/smoke/model', file)),
    );
  }
}

async function predicts({ client, model, signal }: Smoke): Promise<void> {
  assert.deepEqual(await client.predict(model, INSTANCES, { signal }), PREDICTIONS);
}

/** Waits out a 503, since the gateway learns of a new worker a few seconds after the queue does. */
function plainCall({ deployment, model, signal }: Smoke, instances: unknown, id?: string): Promise<Response> {
  const headers = id === undefined ? undefined : { [REQUEST_ID_HEADER]: id };
  const request = { body: JSON.stringify({ instances }), headers, signal };
  return until('The gateway reached no worker', signal, async () => {
    const response = await deployment.fetch(`/v1/models/${model}:predict`, request);
    return response.status === 503 ? response.body?.cancel().then(() => undefined) : response;
  });
}

async function forwards(smoke: Smoke): Promise<void> {
  const response = await requireSuccess(await plainCall(smoke, INSTANCES, `${smoke.model}-forwarded`));
  assert.deepEqual(await response.json(), { predictions: PREDICTIONS });
}

function queues(smoke: Smoke): Promise<void> {
  return predicts({
    ...smoke,
    client: new TensorlaneClient({ ...smoke.deployment.connection, waitSeconds: 0 }),
  });
}

async function refusesBadInput(smoke: Smoke): Promise<void> {
  const response = await plainCall(smoke, [{ x: ['one'], repeats: 1 }]);
  assert(response.status === 400, `It was answered with ${response.status}: ${await response.text()}`);
}

async function sendsLarge({ client, model, signal }: Smoke, columns: number, repeats: number): Promise<void> {
  const x = { shape: [1, columns], data: Float32Array.from({ length: columns }, (_, at) => at) };
  const { y } = await client.infer(
    model,
    { x, repeats: { shape: [], data: Int32Array.of(repeats) } },
    { signal },
  );
  assert.deepEqual([y?.shape, y?.data.length], [[1, columns * repeats], columns * repeats]);
  const wrong = y?.data.findIndex((value, at) => value !== half(at % columns));
  assert(wrong === -1, `Value ${wrong} of the answer is wrong.`);
}

async function scoresFile({ bucket, model, signal }: Smoke): Promise<void> {
  const key = dropKey(model, JOB_FILE);
  const rows = Array.from({ length: JOB_ROWS }, (_, x) => x);
  await bucket.put(key, rows.map((x) => `${JSON.stringify({ x: [x], repeats: 1 })}\n`).join(''));
  const {
    state,
    reason,
    results = '',
  } = await until('The job did not end', signal, async () => {
    const job = await bucket.getJson<JobRecord>(recordKey(key));
    return job?.state === 'running' ? undefined : job;
  });
  assert(state === 'succeeded', `The job failed: ${reason}`);
  const lines = (await (await bucket.get(results))?.Body?.transformToString())?.trimEnd().split('\n');
  assert.deepEqual(
    lines?.map((line) => JSON.parse(line)),
    rows.map((x) => ({ record: x, prediction: [half(x)] })),
  );
}

async function isLogged({ deployment: { aws, outputs }, model, signal }: Smoke): Promise<void> {
  const client = new CloudWatchLogsClient(aws);
  for (const source of ['gateway', 'worker'] as const) {
    const groups = { [source]: outputs?.resources.logGroups[source] };
    const query = { groups, since: Date.now() - 3_600_000, texts: [`${model}-forwarded`] };
    await until(
      `The ${source}'s log lacks it`,
      signal,
      async () => (await readLogs(client, query).next()).value,
    );
  }
}

async function until<T>(
  failure: string,
  signal: AbortSignal,
  check: () => Promise<T | undefined>,
): Promise<T> {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(500, 0, { signal })) {
    const result = await check();
    if (result !== undefined) return result;
  }
  throw new Error(`${failure} after ${PATIENCE_MS / 60_000} minutes.`);
}
