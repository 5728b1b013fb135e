/** Each runtime in the lane's bundle, with a read-only root, 3,008 MB, an empty and capped /tmp, and a freeze after every call. */
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { readVerdict } from '../../../../contracts/fleet/lane.ts';
import { cachePath, packagePath } from '../../../../contracts/installation.ts';
import { startAws } from '../../../support/aws.ts';
import { CUSTOMERS, lockChurn, publishChurn, trainChurn } from '../../../support/churn.ts';
import { startLane, treeOf } from '../../../support/lane.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const formats = fixtures('model-formats');
const aws = await startAws();
const lane = await startLane(aws, { diskMb: 1200 });

const churn = scratchFolder();
let fromScikitLearn;
let lock;

beforeAll(async () => {
  for (const name of ['savedmodel', 'onnx', 'archive'])
    await aws.upload(join(formats, name), `models/${name}`);
  fromScikitLearn = await trainChurn(churn);
  await aws.upload(churn, 'models/churn/1');
}, 300_000);

test('a ping starts the lane, which reads nothing and can write only to its own /tmp', async () => {
  aws.calls.length = 0;
  expect(await lane.invoke({ type: 'ping' })).toEqual({ outcome: 'done', text: '' });
  expect(aws.calls.filter(({ action }) => action !== 'PutObject')).toEqual([]);
  const write = (folder) => () => writeFileSync(`/proc/${lane.pid}/root${folder}/written-by-a-test`, '');
  for (const folder of ['/tmp', '/dev/shm', packagePath('dist'), cachePath('runtimes')])
    expect(write(folder)).toThrow('EROFS');
  expect(write(lane.tmp)).not.toThrow();
});

test.each(['savedmodel', 'onnx', 'archive'])('%s answers, and again after a freeze', async (name) => {
  // y = x @ [1, 2] + 0.5, and z = relu(x).
  const predictions = [{ y: [-4.5], z: [3, 0] }];
  expect(await lane.predict(name, [[3, -4]])).toMatchObject({ status: 200, cold: true, predictions });
  expect(await lane.predict(name, [[3, -4]])).toMatchObject({ status: 200, cold: false, predictions });
});

test('a Python model with no lock is declined, and no package is resolved', async () => {
  expect(await lane.predict('churn', CUSTOMERS)).toMatchObject({
    outcome: 'declined',
    kind: 'no-environment',
  });
  expect(lane.log).not.toMatch(/Resolving|Installing|failed to load/);
});

test('so is one whose environment is locked, but not in the bucket', async () => {
  lock = await lockChurn(churn);
  await aws.bucket.put(`models/churn/1/${lock.file.path}`, lock.file.text);
  expect(await lane.check('churn')).toMatchObject({ outcome: 'declined', kind: 'no-environment' });
  expect(lane.log).not.toMatch(/Resolving|Installing|failed to load/);
}, 300_000);

test('scikit-learn answers once its environment is published, which the lane fetches', async () => {
  await publishChurn(aws.bucket, lock);
  expect(await lane.check('churn')).toMatchObject({ outcome: 'done' });
  expect(lane.log).toContain('Unpacking a Python environment from the bucket');

  const { predictions } = await lane.predict('churn', CUSTOMERS);
  expect(predictions.map(({ probabilities }) => probabilities)).toEqual(fromScikitLearn);
}, 600_000);

test('its verdict counts at least the disk that its environment took', async () => {
  const { needs } = await readVerdict(aws.bucket, 'churn');
  const folder = `/proc/${lane.pid}/root${lane.tmp}/tensorlane-lane/cache/environments/`;
  const usedBytes = Number.parseInt(String(execFileSync('du', ['-sB1', folder])), 10);
  expect(needs.diskBytes).toBeGreaterThan(usedBytes);
  expect(needs.diskBytes).toBeLessThan(2 * usedBytes);
});

test('a lane whose /tmp is too small for the environment declines it, and fetches none of it', async () => {
  const small = await startLane(aws, { diskMb: 100 });
  aws.calls.length = 0;
  expect(await small.predict('churn', CUSTOMERS)).toMatchObject({
    kind: 'too-large',
    reason: expect.stringContaining('of disk'),
  });
  expect(aws.calls.filter(({ key }) => key?.endsWith('.tar.gz'))).toEqual([]);
});

test('all its processes are stopped between calls, and their peaks add up to less than 3,008 MB', () => {
  const statuses = treeOf(lane.pid).map((pid) => readFileSync(`/proc/${pid}/status`, 'utf8'));
  // The supervisor, the engine, ONNX Runtime and Python.
  expect(statuses.length).toBeGreaterThanOrEqual(4);
  for (const status of statuses) expect(status).toMatch(/^State:\s+T/m);
  const peaksKb = statuses.map((status) => Number(/^VmHWM:\s+(\d+)/m.exec(status)[1]));
  expect(peaksKb.reduce((sum, kb) => sum + kb) / 1024).toBeLessThan(3008);
});
