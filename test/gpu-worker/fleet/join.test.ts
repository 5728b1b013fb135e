import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { afterEach, beforeEach, describe, expect, test } from '@jest/globals';
import { requestBodyKey, requestHeadKey, requestResultKey } from '../../../contracts/aws/bucket-keys.ts';
import { resultHeadOf, storeFailure } from '../../../contracts/fleet/queued-requests.ts';
import { orderDrain, readHeartbeats, withdrawDrain } from '../../../contracts/fleet/signals.ts';
import { joinFleet } from '../../../gpu-worker/fleet/join.ts';
import { LoadMeter } from '../../../gpu-worker/fleet/load-meter.ts';
import { createLogger } from '../../../gpu-worker/platform/log.ts';
import { textReply } from '../../../gpu-worker/transport/http/exchange.ts';
import { AwsError, startAws } from '../../support/aws.ts';
import { eventually, scratchFolder } from '../../support/tensorlane.ts';

const SERVING = {
  name: 'echo',
  versions: [{ version: 1, state: 'available' }],
  labels: {},
  defaultVersion: 1,
};
const echo = ({ body }) => textReply(body.toString(), 'text/plain');

let [aws, folder, worker, handled, status] = [];

beforeEach(async () => {
  folder = scratchFolder();
  aws = await startAws({ folder });
  Object.assign(process.env, aws.env);
  [worker, handled, status] = [undefined, [], SERVING];
});
afterEach(() => worker?.stop());

/** A member of the fleet whose one model is `answer`. */
async function join(answer = echo, problem?) {
  const context = {
    wiring: { ...aws.wiring, eventBus: 'default', workerId: 'w', heartbeatSeconds: 0.05 },
    repository: {
      status: () => status,
      lacks: async () => false,
      list: () => [],
      loaded: () => [],
      loading: () => [],
      onChange: () => () => {},
    },
    handle: async (request) => handled.push(request) && answer(request),
    problem,
    log: createLogger({ format: 'text', level: 'silent' }),
  };
  worker = await joinFleet(context, 8501);
}

async function queue(body, fields = {}) {
  const id = randomUUID();
  const head = {
    version: 1,
    id,
    requestId: 'r',
    model: 'echo',
    method: 'POST',
    path: '/',
    query: '',
    headers: {},
  };
  await aws.bucket.putJson(requestHeadKey(id), { ...head, createdAt: Date.now(), ...fields });
  await aws.bucket.put(requestBodyKey(id), body);
  return id;
}

async function resultOf(id) {
  const { Metadata, Body } = await eventually(() => aws.bucket.get(requestResultKey(id)));
  return [resultHeadOf(Metadata).status, await Body.transformToString()];
}

const becomes = (state) => eventually(async () => (await readHeartbeats(aws.bucket))[0]?.state === state);
const events = () =>
  readFileSync(`${folder}/events.jsonl`, 'utf8')
    .split('\n')
    .flatMap((line) => (line ? [JSON.parse(line).detail] : []));
const emptied = () =>
  eventually(() => Object.values(aws.queues.requests.depth()).every((count) => count === 0));

function held() {
  let release = () => {};
  const released = new Promise((resolve) => {
    release = resolve;
  });
  return { release, answer: (request) => released.then(() => echo(request)) };
}

describe('a queued request', () => {
  test('that is announced twice runs once', async () => {
    await join();
    const id = await queue('a');
    expect(await resultOf(id)).toEqual([200, 'a']);
    await aws.bucket.put(requestBodyKey(id), 'a');
    await emptied();
    expect(handled).toHaveLength(1);
  });

  test('that has expired, been cancelled or lost its body ends in an error, and never runs', async () => {
    const ids = [await queue('a', { createdAt: 0 }), await queue('b'), await queue('c')];
    await storeFailure(aws.bucket, ids[1], 410, 'cancelled', 'cancelled');
    await aws.bucket.delete(requestBodyKey(ids[2]));
    await join();
    await emptied();
    expect(await Promise.all(ids.map(resultOf))).toEqual([
      [504, expect.stringContaining('within 6 hours')],
      [410, expect.stringContaining('cancelled')],
      [410, expect.stringContaining('was deleted')],
    ]);
    expect(handled).toEqual([]);
    expect(ids.map((id) => events().filter((event) => event.id === id))).toMatchObject([
      [{ state: 'failed', status: 504, cause: 'expired' }],
      [{ state: 'failed', status: 410, cause: 'cancelled' }],
      [{ state: 'failed', status: 410 }],
    ]);
  });

  test('whose event is refused runs once, and is announced at its next delivery', async () => {
    const sent = () => aws.calls.filter(({ action }) => action === 'PutEvents').length;
    aws.intercept(({ action }) => {
      if (action === 'PutEvents' && sent() === 1) throw new AwsError(400, 'AccessDeniedException', 'no');
    });
    await join();
    const id = await queue('a');
    await eventually(() => events().length > 0);
    expect([events(), handled.length]).toMatchObject([[{ id, state: 'succeeded', resultBytes: 1 }], 1]);
  });

  test('waits for a model that is on its way, and for room in a full one', async () => {
    status = undefined;
    await join((request) => (handled.length === 1 ? textReply('full', 'text/plain', 429) : echo(request)));
    const id = await queue('a');
    await eventually(() => aws.calls.some(({ action }) => action === 'SendMessage'));
    expect(handled).toEqual([]);
    status = SERVING;
    expect(await resultOf(id)).toEqual([200, 'a']);
  });

  test('gets its result after S3 has failed to store it', async () => {
    aws.intercept(({ action, key }) => {
      if (action === 'PutObject' && key.startsWith('requests/out/') && handled.length === 1)
        throw new AwsError(503, 'SlowDown', 'down');
    });
    await join();
    expect([await resultOf(await queue('a')), handled.length]).toEqual([[200, 'a'], 2]);
  });

  test('gets its result after every connection to S3 and SQS was lost', async () => {
    const { endpoint } = aws;
    await join();
    await eventually(() => aws.calls.some(({ action }) => action === 'ReceiveMessage'));
    await aws.stop();
    aws = await startAws({ port: Number(new URL(endpoint).port) });
    expect(await resultOf(await queue('a'))).toEqual([200, 'a']);
    await becomes('ready');
  });
});

describe('a worker', () => {
  test('that is told to drain finishes what it holds, takes no more, and comes back if asked', async () => {
    const { answer, release } = held();
    await join(answer);
    const inHand = await queue('a');
    await eventually(() => handled.length === 1);
    await orderDrain(aws.bucket, 'w');
    await becomes('draining');
    const later = await queue('b');
    release();
    await becomes('drained');
    expect([await resultOf(inHand), handled.length]).toEqual([[200, 'a'], 1]);

    await withdrawDrain(aws.bucket, 'w');
    await becomes('ready');
    expect(await resultOf(later)).toEqual([200, 'b']);
  });

  test('that is unfit writes no heartbeat and takes nothing from its queues, until it is fit again', async () => {
    let problem = 'The GPU has failed.';
    let looks = 0;
    await join(echo, () => ++looks && problem);
    await eventually(() => looks > 3);
    const id = await queue('a');
    const queuedAt = looks;
    await eventually(() => looks > queuedAt + 5);
    expect([await readHeartbeats(aws.bucket), handled]).toEqual([[], []]);

    problem = undefined;
    await becomes('ready');
    expect(await resultOf(id)).toEqual([200, 'a']);
  });

  test('that stops withdraws its heartbeat first, and then finishes what it holds', async () => {
    const { answer, release } = held();
    await join(answer);
    expect(await readHeartbeats(aws.bucket)).toMatchObject([{ id: 'w', host: '127.0.0.1', port: 8501 }]);
    const id = await queue('a');
    await eventually(() => handled.length === 1);
    const stopped = worker.stop();
    worker = undefined;
    await eventually(async () => (await readHeartbeats(aws.bucket)).length === 0);
    release();
    await stopped;
    expect(await aws.bucket.head(requestResultKey(id))).toBeDefined();
  });
});

test('the load that is reported is the mean number of calls in flight', () => {
  const statistics = {
    succeeded: { totalMs: 0 },
    failed: { totalMs: 0 },
    live: { count: 0 },
    pending: 0,
    lastCallAt: 0,
  };
  const meter = new LoadMeter({ loaded: () => [{ name: 'a', statistics }], loading: () => [] }, 0);
  let load = meter.read(0);
  for (let now = 10_000; now <= 600_000; now += 10_000) {
    statistics.succeeded.totalMs += 40_000;
    statistics.lastCallAt = now - 1;
    load = meter.read(now);
  }
  expect(load).toEqual({ models: ['a'], loading: [], inFlight: 4, lastActiveAt: 599_999, totals: [] });
});

test('a worker that is loading a model is active, for up to an hour', () => {
  const meter = new LoadMeter({ loaded: () => [], loading: () => ['large'] }, 0);
  meter.read(0);
  expect(meter.read(3_590_000)).toMatchObject({ loading: ['large'], lastActiveAt: 3_590_000 });
  expect(meter.read(3_600_000)).toMatchObject({ loading: [], lastActiveAt: 3_590_000 });
});

test("a model's totals go on across its versions", () => {
  const version = (count, totalMs) => ({
    name: 'a',
    statistics: { succeeded: { totalMs }, failed: { totalMs: 0 }, live: { count, totalMs }, lastCallAt: 0 },
  });
  let loaded = [version(3, 30)];
  const meter = new LoadMeter({ loaded: () => loaded, loading: () => [] }, 0);
  meter.read(1);
  loaded[0].statistics.live = { count: 4, totalMs: 45 };
  meter.read(2);
  loaded = [version(2, 8)];
  meter.noteJob(3);
  expect(meter.read(4)).toMatchObject({ totals: [{ name: 'a', calls: 6, busyMs: 53 }], lastJobAt: 3 });
});
