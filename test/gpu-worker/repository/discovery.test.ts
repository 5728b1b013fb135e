import { createHook } from 'node:async_hooks';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, jest, test } from '@jest/globals';
import pLimit from 'p-limit';
import { Bucket } from '../../../contracts/aws/bucket.ts';
import { announceModelChange } from '../../../contracts/fleet/signals.ts';
import {
  changeRollout,
  readRollout,
  withCanary,
  withPromotion,
  withRollback,
} from '../../../gpu-worker/repository/rollout/record.ts';
import { AwsError, startAws, uploadFolder } from '../../support/aws.ts';
import { exported, lay, open } from '../../support/repository.ts';
import { eventually, scratchFolder } from '../../support/tensorlane.ts';

let aws: Awaited<ReturnType<typeof startAws>>;
beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterEach(async () => {
  aws.intercept();
  for (const { key } of [...(await aws.bucket.list('models/')), ...(await aws.bucket.list('state/'))]) {
    await aws.bucket.delete(key);
  }
});

/** A worker of the deployment, which hears of changes through the marker. */
const openWorker = () =>
  open('s3://tensorlane/models', { pollSeconds: undefined }, { rollouts: 'tensorlane', inFleet: true });
const count = (action) => aws.calls.filter((call) => call.action === action).length;
const slowDown = () => {
  throw new AwsError(503, 'SlowDown', 'Please reduce your request rate.');
};

test('a version whose graph arrives before its weights goes live only once it is whole', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  const { ask, statusOf } = await open('s3://tensorlane/models');
  for (const [path, lacking] of [
    ['saved_model.pb', 'variables.index'],
    ['variables/variables.index', 'variables.data-00000-of-00001'],
  ]) {
    await aws.bucket.put(`models/m/2/${path}`, readFileSync(join(exported('plus2'), path)));
    await eventually(() => statusOf('m', 2)?.reason?.includes(lacking));
    expect(await ask('m')).toEqual({ version: 1, y: 1 });
  }
  await aws.upload(exported('plus2'), 'models/m/2');
  await eventually(async () => (await ask('m')).y === 2);
});

test('a canary that is pushed while a listing is under way never becomes the default version', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  const { repository, logs } = await open(
    's3://tensorlane/models',
    { pollSeconds: 0 },
    { rollouts: 'tensorlane' },
  );
  aws.intercept(async ({ action, key }) => {
    if (action !== 'ListObjectsV2' || key !== 'models/') return;
    aws.intercept();
    await changeRollout(aws.bucket, 'm', (record) => withCanary(record, 2, 10));
    await aws.upload(exported('plus2'), 'models/m/2');
  });
  await repository.refresh();
  expect(repository.status('m')).toMatchObject({ defaultVersion: 1, trial: { version: 2, percent: 10 } });
  expect(logs.join()).not.toContain('now serves');
});

test('through an outage the old version serves, the fleet shows as behind, and the new one then loads', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  const { ask, statusOf, measured, logs } = await open('s3://tensorlane/models');
  aws.intercept(({ action }) => action === 'GetObject' && slowDown());
  await aws.upload(exported('plus3'), 'models/m/3');
  await eventually(() => statusOf('m', 3)?.reason?.includes('503') && measured.ModelsBehind.at(-1) === 1);
  aws.intercept(slowDown);
  await eventually(() => logs.some((line) => /s3:ListBucket.*Loaded models go on serving/.test(line)));
  expect(await ask('m')).toEqual({ version: 1, y: 1 });
  await expect(ask({ name: 'new', forJob: true })).rejects.toMatchObject({ kind: 'unavailable' });

  aws.intercept();
  await eventually(async () => (await ask('m')).y === 3 && measured.ModelsBehind.at(-1) === 0);
});

test('a model counts as deleted only once a new listing lacks it', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  const { repository } = await open('s3://tensorlane/models');
  await aws.bucket.put('models/arriving/1/_UPLOADING', '');
  expect([await repository.lacks('arriving'), await repository.lacks('gone')]).toEqual([false, true]);
  aws.intercept(slowDown);
  expect(await repository.lacks('gone')).toBe(false);
});

test('while S3 hangs, calls are answered, and the new version loads once it answers again', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  const { ask } = await open('s3://tensorlane/models');
  const held = [];
  aws.intercept(({ action, request }) =>
    action === 'PutObject' ? undefined : new Promise((resolve) => held.push({ request, resolve })),
  );
  await eventually(() => held.length > 0);
  await aws.upload(exported('plus2'), 'models/m/2');
  expect(await ask('m')).toEqual({ version: 1, y: 1 });

  aws.intercept();
  for (const { request, resolve } of held) resolve(request.socket.destroy());
  await eventually(async () => (await ask('m')).y === 2);
});

test('while the disk takes no download the old version serves, and the new one loads once it does', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  const cache = join(scratchFolder(), 'cache');
  const { ask, statusOf } = await open('s3://tensorlane/models', { diskCacheFolder: cache });
  // Unlike a permission, a file in the folder's place also stops root.
  rmSync(cache, { recursive: true });
  writeFileSync(cache, '');
  await aws.upload(exported('plus2'), 'models/m/2');
  await eventually(() => statusOf('m', 2)?.reason?.includes('to the model cache'));
  expect(await ask('m')).toEqual({ version: 1, y: 1 });

  rmSync(cache);
  await eventually(async () => (await ask('m')).y === 2);
});

test('a worker that starts during an outage waits it out', async () => {
  await aws.upload(exported('plus1'), 'models/m/1');
  let refused = 0;
  aws.intercept(() => refused++ < 6 && slowDown());
  expect((await (await open('s3://tensorlane/models')).ask('m')).y).toBe(1);
});

test("a canary's rollback reaches the other workers, and outlives them all", async () => {
  await aws.bucket.put('models/m/model.yaml', 'canary: {version: 2, percent: 100, min_requests: 3}');
  await aws.upload(exported('plus1'), 'models/m/1');
  await aws.upload(exported('brittle'), 'models/m/2');
  const [first, second] = await Promise.all([openWorker(), openWorker()]);
  expect((await second.ask('m')).version).toBe(2);
  for (let i = 0; i < 3; i++) await first.ask('m', 50);
  await eventually(() => second.inMemory().join() === 'm/1');

  const later = await openWorker();
  expect(later.inMemory()).toEqual(['m/1']);
  expect(later.statusOf('m', 2).reason).toContain('failed 3 of 3 calls');

  await changeRollout(aws.bucket, 'm', (record) => withPromotion(record, 2, [2, 1]));
  await eventually(() => first.inMemory().join() === 'm/2');
});

test('decisions made at the same moment are all kept', async () => {
  const add = (version) => (record) => ({
    ...record,
    rolledBack: { ...record.rolledBack, [version]: 'why' },
  });
  await Promise.all([1, 2, 3, 4].map((version) => changeRollout(aws.bucket, 'm', add(version))));
  expect(Object.keys((await readRollout(aws.bucket, 'm')).record.rolledBack)).toEqual(['1', '2', '3', '4']);
});

test('a damaged rollout record stops no model that has one version', async () => {
  await aws.bucket.put('state/rollouts/m.json', '{');
  await aws.upload(exported('plus1'), 'models/m/1');
  const { ask, logs } = await openWorker();
  expect((await ask('m')).y).toBe(1);
  expect(logs.join()).toContain('m.json is not a rollout record');
});

test.each([
  ['is damaged', '{'],
  ['is from a later release', '{"version": 2, "withdrawn": [2]}'],
])('while a rollout record %s, no worker chooses among the versions', async (_, text) => {
  await aws.bucket.put('models/m/model.yaml', 'labels: {old: 1}');
  await aws.upload(exported('plus1'), 'models/m/1');
  await aws.upload(exported('plus2'), 'models/m/2');
  await aws.upload(exported('plus3'), 'models/other/1');
  const running = await openWorker();
  expect((await running.ask('m')).y).toBe(2);

  await aws.bucket.put('state/rollouts/m.json', text);
  await running.repository.refresh();
  for (const { ask } of [running, await openWorker()]) {
    await expect(ask('m')).rejects.toMatchObject({
      kind: 'unavailable',
      message: expect.stringMatching(/may have been rolled back.*m.json is not a rollout record.*Delete it/),
    });
    expect([(await ask({ name: 'm', label: 'old' })).y, (await ask('other')).y]).toEqual([1, 3]);
  }

  await aws.bucket.putJson('state/rollouts/m.json', { version: 1, rolledBack: { 2: 'it adds too much' } });
  await running.repository.refresh();
  expect((await running.ask('m')).y).toBe(1);
});

test('four workers watch over 1,000 models with no listing until one changes', async () => {
  // A bucket with no notifications, so that the test says when a change is announced.
  aws.store.createBucket('many');
  const bucket = new Bucket(aws.s3, 'many');
  const names = Array.from({ length: 1001 }, (_, index) => `m${index}`);
  await pLimit(16).map(names, (name) => bucket.put(`models/${name}/1/model.onnx`, 'x'));
  const start = () =>
    open('s3://many/models', { pollSeconds: undefined }, { rollouts: 'many', inFleet: true });
  aws.calls.length = 0;
  const workers = await Promise.all([start(), start(), start(), start()]);
  expect(workers.map(({ repository }) => repository.list().length)).toEqual([1001, 1001, 1001, 1001]);

  // Each worker reads two pages of models and one of rollout records, and downloads nothing.
  await eventually(() => count('HeadObject') >= 4 * 3);
  expect([count('ListObjectsV2'), count('GetObject')]).toEqual([4 * 3, 0]);

  await uploadFolder(bucket, exported('plus2'), 'models/m999/2');
  await announceModelChange(bucket);
  await eventually(() => workers.every(({ repository }) => repository.status('m999').defaultVersion === 2));
  // One scan finds the change, and a second finds that it has settled.
  expect(count('ListObjectsV2')).toBeLessThanOrEqual(4 * 3 * 3);
  expect((await workers[0].ask('m999')).y).toBe(2);
});

describe('with discovery on request', () => {
  const ON_REQUEST = { discovery: 'on-request', pollSeconds: 30 };

  afterEach(() => void jest.restoreAllMocks());

  /** Moves the clock on, as when a frozen process is thawed. No timer fires. */
  function skip(seconds) {
    const now = Date.now();
    jest.spyOn(Date, 'now').mockReturnValue(now + seconds * 1000);
  }

  test('a request lists the store again only once the last listing is older than the poll interval', async () => {
    const root = lay({ 'a/1/': 'plus1', 'b/1/': 'plus1', 'b/2/': 'plus2' });
    const { ask } = await open(root, ON_REQUEST);
    rmSync(join(root, 'b/2'), { recursive: true });
    lay({ 'a/2/': 'plus2' }, root);
    skip(10);
    expect((await ask('b')).version).toBe(2);
    skip(20);
    expect((await ask('b')).version).toBe(1);
    // New files count once a second listing finds them the same.
    expect((await ask('a')).version).toBe(1);
    skip(1);
    expect((await ask('a')).version).toBe(2);
  });

  test('the first request after a rollback gets the older version', async () => {
    await aws.upload(exported('plus1'), 'models/m/1');
    await aws.upload(exported('plus2'), 'models/m/2');
    const { ask } = await open('s3://tensorlane/models', ON_REQUEST, { rollouts: 'tensorlane' });
    expect((await ask('m')).version).toBe(2);
    await changeRollout(aws.bucket, 'm', (record) => withRollback(record, 2, 'it adds too much'));
    skip(1);
    expect(await Promise.all([ask('m'), ask('m')])).toEqual(Array(2).fill({ version: 1, y: 1 }));
  });

  test('a request retries a load that failed, once the retry is due', async () => {
    await aws.upload(exported('plus1'), 'models/m/1');
    await aws.upload(exported('plus2'), 'models/m/2');
    aws.intercept(
      ({ action, request }) => action === 'GetObject' && request.url.includes('/m/2/') && slowDown(),
    );
    const { ask, statusOf } = await open('s3://tensorlane/models', ON_REQUEST);
    expect(statusOf('m', 2).state).toBe('failed');
    aws.intercept();
    skip(2);
    expect((await ask('m')).version).toBe(2);
  });

  test("a request ends a job's hold that has run out", async () => {
    const { ask, logs } = await open(lay({ 'm/1/': 'plus1', 'm/2/': 'plus2' }), {
      ...ON_REQUEST,
      pollSeconds: 0,
    });
    await ask({ name: 'm', version: 1, forJob: true });
    skip(61);
    await ask('m');
    await eventually(() => logs.includes('Unloaded m version 1'));
  });

  test.each([
    ['on-request', 0],
    ['watch', 1],
  ])('%s leaves %i timers running after a scan, a job and an eviction', async (discovery, expected) => {
    const yaml = 'memory_mb: 100';
    const root = lay({
      'a/1/': 'plus1',
      'a/2/': 'plus2',
      'a/model.yaml': yaml,
      'b/1/': 'plus3',
      'b/model.yaml': yaml,
    });
    const timers = [];
    const hook = createHook({
      init: (_id, type, _cause, timer) => type === 'Timeout' && timers.push(timer),
    }).enable();
    try {
      const { ask, logs } = await open(root, {
        discovery,
        pollSeconds: 30,
        memoryBudgetBytes: 150 * 2 ** 20,
      });
      skip(31);
      await expect(ask('absent')).rejects.toMatchObject({ kind: 'not-found' });
      await ask('b');
      await ask({ name: 'a', version: 1, forJob: true });
      expect(logs.join()).toContain('Evicting a');
    } finally {
      hook.disable();
    }
    // Node lists only the timers that keep a process alive, so this asks each one.
    expect(timers.filter((timer) => !timer._destroyed)).toHaveLength(expected);
  });
});
