import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { heartbeatKey } from '../../../contracts/aws/bucket-keys.ts';
import { verdictKey } from '../../../contracts/fleet/lane.ts';
import {
  LANE_CHECKS_PREFIX,
  LANE_LOAD_PREFIX,
  LANE_ROUTE_KEY,
} from '../../../contracts/fleet/lane-routing.ts';
import { readFleetMemory } from '../../../contracts/fleet/scaling.ts';
import { react, scale } from '../../../functions/scaler/scaler.ts';
import { startAws } from '../../support/aws.ts';
import { declined, done, startScriptedLane } from '../../support/scripted-lane.ts';
import { eventually } from '../../support/tensorlane.ts';
import { MINUTE, Simulation } from './simulation.ts';

/** The scaler on the embedded S3 and SQS, with a group for which EC2 supplies nothing. */
async function start(script = done) {
  const [{ bucket, sqs, wiring }, lane] = await Promise.all([startAws(), startScriptedLane(script)]);
  const group = { capacity: 0, maxCapacity: 2, instances: [] };
  const printed = [];
  const context = {
    bucket,
    sqs,
    lane: lane.client,
    wiring: {
      queueUrls: {
        requests: wiring.requestQueueUrl,
        batch: wiring.batchQueueUrl,
        shards: wiring.shardQueueUrl,
      },
      limits: new Simulation().limits,
      lane: { memoryMb: 3008, instanceType: 'g4dn.xlarge' },
    },
    group: {
      describe: () => ({ ...group }),
      resize: (capacity) => Object.assign(group, { capacity }),
      setProcesses() {},
    },
    service: { describe: () => ({ revision: 'a' }), deregisterDead: () => [] },
    print: (line) => printed.push(JSON.parse(line)),
  };
  const change = (key, how = 'created') => react(context, [{ key, change: how }], Date.now());
  const isWoken = async () => (await bucket.head('wake/now')) !== undefined;
  return { context, bucket, lane, group, printed, change, isWoken };
}

describe('a changed model', () => {
  test.concurrent.each([
    ['is uploaded and fits', 'models/m/1/file', 'created', done, false],
    ['is rolled back and fits', 'wake/check/m', 'created', done, false],
    ['does not fit', 'models/m/1/file', 'created', () => declined('too-large', 'It is large.'), true],
    [
      'finds no lane',
      'models/m/1/file',
      'created',
      () => ({ status: 403, type: 'AccessDeniedException' }),
      true,
    ],
    ['only loses a file', 'models/m/1/file', 'removed', () => declined('too-large', 'It is large.'), false],
  ])('that %s wakes a worker only if it must', async (_, key, how, script, wakes) => {
    const { lane, change, isWoken, group } = await start(script);
    await change(key, how);
    expect(lane.events).toEqual([{ type: 'check', model: 'm' }]);
    expect([await isWoken(), group.capacity]).toEqual([wakes, 0]);
  });

  test.concurrent('gets one check at a time however many files it has, and one after the last', async () => {
    let [running, most, release] = [0, 0];
    const released = new Promise((resolve) => (release = resolve));
    const { lane, bucket, change } = await start(async () => {
      most = Math.max(most, ++running);
      await released;
      running--;
      return done();
    });
    const runs = Array.from({ length: 20 }, (_, n) => change(`models/m/1/${n}`));
    await eventually(() => running > 0);
    runs.push(change('models/m/1/_UPLOADING', 'removed'));
    await eventually(async () => (await bucket.list(LANE_CHECKS_PREFIX)).length > 1);
    // Time for a run that did not wait its turn to show it.
    await sleep(2500);
    release();
    await Promise.all(runs);
    expect(most).toBe(1);
    expect(lane.events.length).toBeGreaterThanOrEqual(2);
    expect(lane.events.length).toBeLessThanOrEqual(3);
    expect(await bucket.list(LANE_CHECKS_PREFIX)).toEqual([]);
  });
});

test('reported load asks for a worker, is counted once, and raises no alarm when EC2 supplies none', async () => {
  const { context, bucket, group, printed } = await start();
  const load = {
    name: 'm',
    calls: 3000,
    busyMs: 3e6,
    warmCalls: 3000,
    warmMs: 3e6,
    failures: 0,
    throttles: 0,
  };
  await bucket.putJson(`${LANE_LOAD_PREFIX}a`, { version: 1, models: [load] });
  await bucket.put(`${LANE_LOAD_PREFIX}garbled`, '{');
  const now = Date.now();
  await scale(context, now);
  expect([group.capacity, await bucket.list(LANE_LOAD_PREFIX)]).toEqual([1, []]);
  await scale(context, now + MINUTE);
  expect(printed.flatMap(({ MissingInstances }) => MissingInstances ?? [])).toEqual([0, 0]);
  await scale(context, now + 11 * MINUTE);
  expect(group.capacity).toBe(0);
});

test.each([
  ['fits', undefined, undefined],
  ['is for a GPU', { kind: 'gpu-only', recheckAt: 0 }, 'unfit'],
  ['could once not be fetched', { kind: 'unavailable', recheckAt: 0 }, undefined],
])('a request to a worker, for a model that %s, keeps it only if it must', async (_, unfit, reason) => {
  const { context, bucket, group } = await start();
  Object.assign(group, { capacity: 1, instances: [{ id: 'w' }] });
  const now = Date.now();
  const totals = [{ name: 'm', calls: 1, busyMs: 5 }];
  const beat = {
    version: 1,
    id: 'w',
    state: 'ready',
    inFlight: 0.5,
    startedAt: now,
    lastActiveAt: now,
    totals,
  };
  await bucket.putJson(heartbeatKey('w'), beat);
  await bucket.putJson(LANE_ROUTE_KEY, { version: 1, at: 0 });
  await bucket.putJson(verdictKey('m'), { version: 1, unfit });
  await scale(context, now);
  expect((await readFleetMemory(bucket)).lane.reason?.kind).toBe(reason);
  expect(await bucket.list('workers/drain/')).toHaveLength(reason ? 0 : 1);
});
