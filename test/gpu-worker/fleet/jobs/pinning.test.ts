/** Model `plusN` adds N, so each result tells which model gave it. Every job here has four shards. */
import { join } from 'node:path';
import { beforeEach, describe, expect, test } from '@jest/globals';
import { optionsMetadata } from '../../../../contracts/jobs/messages.ts';
import { JobStore } from '../../../../contracts/jobs/store.ts';
import { startAws } from '../../../support/aws.ts';
import { jobDriver } from '../../../support/job-driver.ts';
import { dropFolder, jsonLines, parseLines, upTo } from '../../../support/jobs.ts';
import { fixtures } from '../../../support/python.ts';
import { exported, lay, open } from '../../../support/repository.ts';
import { eventually } from '../../../support/tensorlane.ts';

const aws = await startAws();
Object.assign(process.env, aws.env);
const { bucket } = aws;
const folder = dropFolder(bucket);
const RECORDS = upTo(40);
const stats = join(fixtures('small-models'), 'stats/1');

beforeEach(async () => {
  for (const prefix of ['models/', 'batch/out/'])
    for (const { key } of await bucket.list(prefix)) await bucket.delete(key);
});

/** A path that ends in `/` gets the named export, and any other the text. */
async function put(entries) {
  for (const [path, content] of Object.entries(entries)) {
    if (path.endsWith('/')) await aws.upload(exported(content), `models/${path.slice(0, -1)}`);
    else await bucket.put(`models/${path}`, content);
  }
}

/** It hears of no change by itself. Given another worker, it takes over that one's messages. */
async function startWorker(before?, root = 's3://tensorlane/models') {
  const { repository, ask } = await open(
    root,
    { pollSeconds: 3600 },
    { rollouts: 'tensorlane', inFleet: true },
  );
  const driver = jobDriver(aws, repository, { shardRecords: 10, lanes: 1, modelWaitSeconds: 5 });
  driver.pending.push(...(before?.pending.splice(0) ?? []));
  return { ...driver, ask, refresh: () => repository.refresh() };
}

/** Starts a job on model `m`, and scores its first shard. */
async function begin(worker, body = jsonLines(RECORDS)) {
  await folder.drop('m/data', body);
  await worker.step(3);
  expect(await folder.record('m/data')).toMatchObject({ state: 'running', stage: 'scoring' });
}

async function expectAllPlus(offset, path = 'm/data') {
  expect(await folder.record(path.split('/', 2).join('/'))).toMatchObject({ state: 'succeeded' });
  const predictions = parseLines(await folder.results(path)).map(({ prediction }) => prediction);
  expect(predictions).toEqual(RECORDS.map((x) => x + offset));
}

async function expectFailure(change) {
  const reason = expect.stringMatching(
    new RegExp(`^The ${change} changed while this job ran.*Retry the job`),
  );
  expect(await folder.record('m/data')).toMatchObject({ state: 'failed', reason });
  expect(await folder.results('m/data')).toBeUndefined();
}

const ensemble = (step) => `platform: "ensemble" max_batch_size: 0
  input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 }
  ensemble_scheduling { step { model_name: "${step}" model_version: -1
    input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }`;
const NESTED = {
  'm/config.pbtxt': ensemble('inner'),
  'inner/config.pbtxt': ensemble('step'),
  'step/1/': 'plus1',
};
const LABELLED = 'output { name: "y" data_type: TYPE_FP32 dims: -1 label_filename: "names.txt" }';

describe.each([
  ['the worker that began it', (worker) => worker.refresh().then(() => worker)],
  ['a new worker', (worker) => startWorker(worker)],
])('on %s, a job', (_, next) => {
  async function runAcross(before, change) {
    await put(before);
    const first = await startWorker();
    await begin(first);
    await put(change);
    const worker = await next(first);
    await worker.drain();
    return worker;
  }

  test.each([
    ['its files are replaced', { 'm/1/': 'plus1' }, { 'm/1/': 'plus2' }, 'files of model "m" version 1'],
    [
      'its outputs are edited',
      { 'm/1/': stats, 'm/model.yaml': 'outputs: [y]' },
      { 'm/model.yaml': 'outputs: [limits]' },
      'settings of model "m" version 1',
    ],
    [
      "its version's own settings are edited",
      { 'm/1/': 'plus1', 'm/1/model.yaml': 'defaults: {x: .inf}' },
      { 'm/1/model.yaml': 'defaults: {x: -.inf}' },
      'settings of model "m" version 1',
    ],
    [
      'its class names are replaced',
      { 'm/1/': 'plus1', 'm/config.pbtxt': LABELLED, 'm/names.txt': 'cat\ndog' },
      { 'm/names.txt': 'dog\ncat' },
      'files of model "m" version 1',
    ],
    ["a step's files are replaced", NESTED, { 'step/1/': 'plus2' }, 'files of model "step" version 1'],
  ])('fails, and says why, when %s', async (_, before, change, what) => {
    await runAcross(before, change);
    await expectFailure(what);
  });

  test.each([
    ['the same files are uploaded again', { 'm/1/': 'plus1' }],
    ['a new version comes', { 'm/2/': 'plus2' }],
    [
      'its batching is tuned',
      { 'm/model.yaml': 'batching: {max_batch_size: 4}\nload: {threads: 1}\nlabels: {a: 1}' },
    ],
    ['a file that it does not read is added', { 'm/README.md': 'notes' }],
  ])('goes on when %s', async (_, change) => {
    await runAcross({ 'm/1/': 'plus1' }, change);
    await expectAllPlus(1);
  });

  test("keeps to its ensemble's steps when live calls move on to new versions of them", async () => {
    const worker = await runAcross(NESTED, { 'step/2/': 'plus2' });
    await expectAllPlus(1);
    expect((await worker.ask('m', 0)).y).toBe(2);
  });
});

test("no record goes to a step's canary", async () => {
  await put({ ...NESTED, 'step/2/': 'plus2', 'step/model.yaml': 'canary: {version: 2, percent: 100}' });
  const worker = await startWorker();
  expect((await worker.ask('m', 0)).y).toBe(2);
  await begin(worker);
  await worker.drain();
  await expectAllPlus(1);
});

test('a retry scores every record with the model as it is now', async () => {
  await put({ 'm/1/': 'plus1' });
  const worker = await startWorker();
  await begin(worker);
  await put({ 'm/1/': 'plus3' });
  await worker.refresh();
  await worker.drain();
  await new JobStore(bucket).retry((await folder.record('m/data')).id);
  await worker.drain();
  await expectAllPlus(3);
});

test('a worker that has not yet seen the files that a job began with fetches them, and does not fail it', async () => {
  await put({ 'm/1/': 'plus1' });
  const behind = await startWorker();
  await put({ 'm/1/': 'plus2' });
  const ahead = await startWorker();
  await begin(ahead);
  behind.pending.push(...ahead.pending);
  expect((await behind.ask('m', 0)).y).toBe(1);
  await behind.drain();
  await expectAllPlus(2);
});

test('a job does not wait for a new version that is still being fetched', async () => {
  await put({ 'm/1/': 'plus1' });
  const worker = await startWorker();
  await put({ 'm/2/': 'plus2' });
  const fetches = [];
  aws.intercept(({ key }) => key?.startsWith('models/m/2/') && new Promise((go) => fetches.push(go)));
  const refreshed = worker.refresh();
  await eventually(() => fetches.length > 0);
  await begin(worker);
  aws.intercept();
  for (const go of fetches) go();
  await refreshed;
  await worker.drain();
  await expectAllPlus(1);
});

test('a long job that comes just after an upload begins with that upload', async () => {
  await put({ 'm/1/': 'plus1' });
  const worker = await startWorker();
  await put({ 'm/1/': 'plus2' });
  await bucket.put('batch/data/long/a.jsonl', jsonLines(RECORDS));
  await bucket.put('batch/in/m/long', '', {
    Metadata: optionsMetadata({ submission: 'long', folder: true }),
  });
  await worker.drain();
  await expectAllPlus(2, 'm/long/a.jsonl');
});

test('of two workers that begin a job at once with different files, the first to pin decides', async () => {
  await put({ 'm/1/': 'plus1' });
  const behind = await startWorker();
  await put({ 'm/1/': 'plus2' });
  const ahead = await startWorker();
  await folder.drop('m/data', jsonLines(RECORDS));
  const event = await ahead.next();
  await new JobStore(bucket).claim('batch/in/m/data');
  const resume = await behind.pauseAt(
    event,
    ({ name, key }) => name === 'PutObject' && key.endsWith('.job.json'),
  );
  await ahead.deliver(event);
  await resume();
  expect((await behind.ask('m', 0)).y).toBe(2);
  await behind.drain();
  await expectAllPlus(2);
});

test('a job that has only a version number, as 0.1.0 stored it, is pinned from its next shard on', async () => {
  await put({ 'm/1/': 'plus1' });
  const worker = await startWorker();
  await begin(worker);
  await bucket.putJson('batch/out/m/data.job.json', {
    ...(await folder.record('m/data')),
    modelPin: undefined,
  });
  await worker.step();
  await put({ 'm/1/': 'plus2' });
  await worker.refresh();
  await worker.drain();
  await expectFailure('files of model "m" version 1');
});

test.each([
  ['share a job if the files are the same', 'plus1', () => expectAllPlus(1)],
  ['do not if they differ', 'plus2', () => expectFailure('files of model "m" version 1')],
])('workers with their own copies of a local folder %s', async (_, model, check) => {
  const first = await startWorker(undefined, lay({ 'm/1/': 'plus1' }));
  await begin(first);
  await (await startWorker(first, lay({ 'm/1/': model }))).drain();
  await check();
});
