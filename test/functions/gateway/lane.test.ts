import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { describe, expect, test } from '@jest/globals';
import { verdictKey } from '../../../contracts/fleet/lane.ts';
import { LANE_LOAD_PREFIX, readLaneRoute } from '../../../contracts/fleet/lane-routing.ts';
import { LoadTally } from '../../../functions/gateway/lane-load.ts';
import { createDualStackClient, LaneClient } from '../../../functions/lane-client.ts';
import { startGateway } from '../../support/gateway.ts';
import { answered, declined, done, headLine, startScriptedLane } from '../../support/scripted-lane.ts';
import { eventually } from '../../support/tensorlane.ts';

const PREDICT = '/v1/models/half:predict';
const ANSWER = '{"predictions":[4.0,NaN]}';
const ASYNC = { prefer: 'respond-async, wait=100' };
const THROTTLED = { status: 429, type: 'TooManyRequestsException' };
const DENIED = { status: 403, type: 'AccessDeniedException' };
const answering = ({ type }) => (type === 'request' ? answered(ANSWER) : done());
const sideOf = ({ status, headers }) => [status, headers.get('x-served-by')];
const never = () => new Promise(() => {});

async function start(script = answering, wiring = {}) {
  const lane = await startScriptedLane(script);
  const gateway = await startGateway(wiring, undefined, lane.client);
  const { bucket } = gateway.aws;
  const reports = async () => {
    const found = await Promise.all(
      (await bucket.list(LANE_LOAD_PREFIX)).map(({ key }) => bucket.getJson(key)),
    );
    return found.flatMap(({ models }) => models);
  };
  const requests = () => lane.events.filter(({ type }) => type === 'request');
  return { ...gateway, lane, bucket, reports, requests };
}

describe('with no worker up', () => {
  test("the lane gets the request's bytes but not its credentials, and nothing is woken", async () => {
    const gateway = await start();
    const secrets = {
      authorization: 'Bearer s3cret',
      cookie: 's3cret',
      'x-amz-security-token': 's3cret',
      'x-api-key': 's3cret',
    };
    const body = randomBytes(1000);
    const reply = await gateway.call(`${PREDICT}?outputs=y`, body, { ...secrets, 'x-request-id': 'trace-1' });

    expect([...sideOf(reply), reply.text]).toEqual([200, 'cpu-lane', ANSWER]);
    expect(gateway.lane.events).toMatchObject([
      { model: 'half', id: 'trace-1', path: PREDICT, query: 'outputs=y', body: body.toString('base64') },
    ]);
    const [{ body: sent, rawHeaders }] = gateway.lane.mock.requests;
    expect(`${sent}${rawHeaders}`).not.toContain('s3cret');
    expect(await gateway.bucket.head('wake/now')).toBeUndefined();
    expect(await gateway.reports()).toMatchObject([{ name: 'half', calls: 1, warmCalls: 1 }]);
  });

  test.each(['/v2/models/half/infer', '/endpoints/half/invocations'])(
    '%s goes to the lane too',
    async (path) => {
      expect(sideOf(await (await start()).call(path, '{}', ASYNC))).toEqual([200, 'cpu-lane']);
    },
  );

  test("so does a request on OpenAI's routes, which is told its model", async () => {
    const gateway = await start();
    expect(sideOf(await gateway.call('/v1/embeddings', '{"model":"half","input":"a"}'))).toEqual([
      200,
      'cpu-lane',
    ]);
    expect(gateway.lane.events).toMatchObject([{ model: 'half', path: '/v1/embeddings' }]);
  });

  test('a model that does not exist never reaches the lane', async () => {
    const gateway = await start();
    expect((await gateway.call('/v1/models/other:predict', '{}')).status).toBe(404);
    expect(gateway.lane.events).toEqual([]);
  });

  test("the model's own error is the answer", async () => {
    const gateway = await start(() => answered('{"error":"bad"}', { status: 400 }));
    expect(sideOf(await gateway.call(PREDICT, '{}'))).toEqual([400, 'cpu-lane']);
    expect(await gateway.bucket.head('wake/now')).toBeUndefined();
  });

  test('a head and a large body may be cut anywhere', async () => {
    const body = randomBytes(2 ** 20).toString('hex');
    const whole = answered(body).chunks.join('');
    const chunks = [whole.slice(0, 9), whole.slice(9, 5000), whole.slice(5000)];
    expect((await (await start(() => ({ chunks }))).call(PREDICT, '{}')).text === body).toBe(true);
  });

  test('a stream is passed on as it comes, and one that breaks off ends in an error', async () => {
    let goOn;
    const seen = new Promise((resolve) => (goOn = resolve));
    async function* chunks() {
      const headers = { 'content-type': 'text/event-stream' };
      yield `${headLine({ outcome: 'answered', status: 200, headers, cold: false })}data: 1\n\n`;
      await seen;
    }
    const gateway = await start(() => ({ chunks: chunks(), error: 'Runtime.ExitError' }));
    const reader = (await fetch(gateway.url + PREDICT, { method: 'POST' })).body.getReader();
    expect(Buffer.from((await reader.read()).value).toString()).toBe('data: 1\n\n');
    goOn();
    await expect(reader.read()).rejects.toThrow();
  });

  test('a reply that is too large to send is hung up on', async () => {
    async function* chunks() {
      yield headLine({
        outcome: 'answered',
        status: 200,
        headers: { 'content-length': '300000000' },
        cold: false,
      });
      await never();
    }
    const gateway = await start(() => ({ chunks: chunks() }));
    const closed = once(gateway.lane.mock.server, 'connection').then(
      ([socket]) => new Promise((resolve) => socket.on('close', resolve)),
    );
    expect((await gateway.call(PREDICT, '{}')).status).toBe(413);
    await closed;
  });

  test('a steady stream of requests makes no call to S3', async () => {
    const gateway = await start(answering, { discoverySeconds: 600 });
    await gateway.call(PREDICT, '{}');
    const before = gateway.aws.calls.length;
    for (let n = 0; n < 5; n++) expect((await gateway.call(PREDICT, '{}')).status).toBe(200);
    expect(gateway.aws.calls.slice(before)).toEqual([]);
  });

  test('a model that nobody has described is described by the lane', async () => {
    const gateway = await start();
    expect((await gateway.call('/v1/models/half/metadata')).text).toBe(ANSWER);
    expect(gateway.lane.events).toMatchObject([{ method: 'GET' }]);
  });

  test.each([
    ['throttled', THROTTLED],
    ["lost to a fault of Lambda's", { status: 500, type: 'ServiceException' }],
  ])('a call that is %s is sent again', async (_, fault) => {
    const faults = [fault];
    const gateway = await start(() => faults.shift() ?? answered(ANSWER));
    const reply = await gateway.call(PREDICT, '{}');
    expect(gateway.logged.filter(({ level }) => level !== 'info')).toEqual([]);
    expect(sideOf(reply)).toEqual([200, 'cpu-lane']);
  });
});

describe('a request that the lane does not answer wakes the fleet, and is refused or queued', () => {
  test.each([
    ['declines', declined('too-large', 'It needs 9 GB.'), 'It needs 9 GB.', { failures: 1 }],
    ['is throttled', THROTTLED, 'is full', { throttles: 1 }],
    ['crashes', { chunks: ['{"errorType":"Runtime.ExitError"}'] }, 'has failed', { failures: 1 }],
    [
      'breaks off',
      { chunks: answered(ANSWER).chunks, error: 'Runtime.ExitError' },
      'has failed',
      { failures: 1 },
    ],
    ['sends too little', { chunks: [answered(ANSWER).chunks[0], '{'] }, 'has failed', { failures: 1 }],
    ['may not be called', DENIED, 'cannot be reached'],
    ['is inactive', { status: 502, type: 'ResourceNotReadyException' }, 'cannot be reached'],
  ])('when it %s', async (_, outcome, words, report = undefined) => {
    const gateway = await start(() => outcome);
    const refused = await gateway.call(PREDICT, '{}');
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([503, '30']);
    expect(refused.text).toContain(words);
    expect(refused.text).not.toContain('role/secret');
    expect(await gateway.bucket.head('wake/now')).toBeDefined();
    expect(await gateway.reports()).toMatchObject(report ? [report] : []);

    expect((await gateway.call(PREDICT, '{}', ASYNC)).status).toBe(202);
    expect(await gateway.bucket.list('requests/in/')).toHaveLength(1);
  });

  test('when it takes too long', async () => {
    const gateway = await start(never, { answerTimeoutSeconds: 0.2 });
    expect((await gateway.call(PREDICT, '{}')).status).toBe(504);
    expect(await gateway.bucket.head('wake/now')).toBeDefined();
  });

  test('when its verdict says so, and then it is not called until the verdict lapses', async () => {
    const gateway = await start();
    const judge = (recheckAt) =>
      gateway.bucket.putJson(verdictKey('half'), {
        version: 1,
        unfit: { kind: 'gpu-only', reason: 'It is for a GPU.', recheckAt },
      });
    await judge(Date.now() + 3_600_000);
    expect((await gateway.call(PREDICT, '{}')).text).toContain('It is for a GPU.');
    expect(gateway.lane.events).toEqual([]);
    await judge(0);
    expect((await gateway.call(PREDICT, '{}')).status).toBe(200);
  });
});

describe('the route to the lane', () => {
  test('is tried once and then left alone, and its fault is recorded until a probe gets through', async () => {
    const gateway = await start(() => DENIED, { discoverySeconds: 600 });
    for (let n = 0; n < 3; n++) expect((await gateway.call(PREDICT, '{}')).status).toBe(503);
    expect(gateway.lane.events).toHaveLength(1);
    expect((await readLaneRoute(gateway.bucket)).fault).toContain('AccessDeniedException');
    expect(JSON.parse((await gateway.call('/v1/fleet/lane')).text).state).toBe('unreachable');

    gateway.lane.script = answering;
    expect(JSON.parse((await gateway.call('/v1/fleet/lane')).text)).toEqual({ state: 'reachable' });
    expect(await readLaneRoute(gateway.bucket)).toEqual({ version: 1, at: expect.any(Number) });
    expect((await gateway.call(PREDICT, '{}')).status).toBe(200);
  });

  test("is to Lambda's dual-stack name", async () => {
    Object.assign(process.env, {
      AWS_REGION: 'eu-west-1',
      AWS_ACCESS_KEY_ID: 'test',
      AWS_SECRET_ACCESS_KEY: 'test',
    });
    for (const name of ['AWS_ENDPOINT_URL', 'AWS_ENDPOINT_URL_LAMBDA']) delete process.env[name];
    const lambda = createDualStackClient();
    // Nothing is sent.
    lambda.config.requestHandler.handle = ({ hostname }) => Promise.reject(new Error(hostname));
    const call = new LaneClient(lambda, 'lane').call({ type: 'ping' }, new AbortController().signal);
    await expect(call).rejects.toThrow('lambda.eu-west-1.api.aws');
  });

  test('costs only a refusal when nothing listens there', async () => {
    const gateway = await start();
    await gateway.lane.mock.stop();
    expect((await gateway.call(PREDICT, '{}')).status).toBe(503);
    expect((await readLaneRoute(gateway.bucket)).fault).toContain('ECONNREFUSED');
  });

  test('is confirmed while a worker answers, so that the fleet may sleep', async () => {
    const gateway = await start();
    await gateway.addWorker(() => '{}');
    expect(sideOf(await gateway.call(PREDICT, '{}'))).toEqual([200, 'fleet']);
    await eventually(() => readLaneRoute(gateway.bucket));
    expect(gateway.lane.events).toEqual([{ type: 'ping' }]);
  });

  test('is not for anonymous callers to probe, and is off without a lane', async () => {
    expect((await (await start(answering, { anonymous: true })).call('/v1/fleet/lane')).status).toBe(404);
    expect((await (await startGateway()).call('/v1/fleet/lane')).text).toBe('{"state":"off"}');
  });
});

describe('with a worker up', () => {
  const refusing = (status) => (_, response) => {
    response.statusCode = status;
    return '{"error":"not now"}';
  };

  test.each([
    ['is draining', () => '{}', { state: 'draining' }],
    ['is stopping', refusing(503), {}],
    ['dies', (request) => void request.socket.destroy(), {}],
  ])('the lane answers if it %s', async (_, answer, fields) => {
    const gateway = await start();
    await gateway.addWorker(answer, fields);
    expect(sideOf(await gateway.call(PREDICT, '{}'))).toEqual([200, 'cpu-lane']);
    expect(await gateway.bucket.head('wake/now')).toBeUndefined();
  });

  test('its overflow is refused, as it is with no lane', async () => {
    const gateway = await start();
    await gateway.addWorker(refusing(429));
    expect((await gateway.call(PREDICT, '{}')).status).toBe(429);
    expect(gateway.requests()).toEqual([]);
  });

  test('it takes what the lane declines, though the last listing showed no worker', async () => {
    const gateway = await start(answering, { discoverySeconds: 1 });
    await gateway.call(PREDICT, '{}');
    await gateway.addWorker(() => '{}');
    gateway.lane.script = () => declined('too-large', 'It has grown.');
    await eventually(async () => sideOf(await gateway.call(PREDICT, '{}'))[1] === 'fleet');
  });

  test('a queued request renews the wake marker, since the lane could not take over the queue', async () => {
    const gateway = await start();
    await gateway.addWorker(() => '{}');
    await gateway.call(PREDICT, '{}', { prefer: 'respond-async' });
    expect(await gateway.bucket.head('wake/now')).toBeDefined();
  });
});

describe('an uploaded body', () => {
  async function upload(gateway, body) {
    const order = JSON.stringify({ path: PREDICT, sizeBytes: body.length });
    const { id, uploadUrl } = JSON.parse((await gateway.call('/v1/requests', order)).text);
    const poll = () => gateway.call(`/v1/requests/${id}`);
    expect((await poll()).headers.get('x-request-state')).toBe('awaiting-upload');
    await fetch(uploadUrl, { method: 'PUT', body });
    return poll;
  }

  test('runs once on the lane however many poll for it, and wakes nothing', async () => {
    const gateway = await start(async ({ bodyUrl }) => answered(await (await fetch(bodyUrl)).text()));
    const poll = await upload(gateway, '"large"');
    await Promise.all([poll(), poll(), poll()]);
    const reply = await poll();
    expect([...sideOf(reply), reply.text]).toEqual([200, 'cpu-lane', '"large"']);
    expect(gateway.requests()).toHaveLength(1);
    expect(gateway.aws.queues.requests.depth().visible).toBe(0);
    expect(await gateway.bucket.head('wake/now')).toBeUndefined();
  });

  test('is queued once if the lane declines it', async () => {
    const gateway = await start(() => declined('changes-state', 'It counts.'));
    const poll = await upload(gateway, '"large"');
    const polls = [...(await Promise.all([poll(), poll(), poll()])), await poll()];
    expect(polls.map(({ status }) => status)).toEqual([202, 202, 202, 202]);
    await eventually(() => gateway.aws.queues.requests.depth().visible > 0);
    expect(gateway.aws.calls.filter(({ action }) => action === 'CopyObject')).toHaveLength(1);
    expect(await gateway.bucket.head('wake/now')).toBeDefined();
  });

  test('goes straight to the queue if it is too large for the lane', async () => {
    const gateway = await start();
    const order = JSON.stringify({ path: PREDICT, sizeBytes: 65 * 2 ** 20 });
    expect(JSON.parse((await gateway.call('/v1/requests', order)).text).uploadUrl).toContain('/requests/in/');
  });
});

test("a request that outlasts only its caller's wait is held for the lane, and wakes nothing", async () => {
  const gateway = await start(never);
  const ticket = await gateway.call(PREDICT, '{}', { prefer: 'respond-async, wait=0.1' });
  gateway.lane.script = answering;
  const reply = await gateway.call(`/v1/requests/${JSON.parse(ticket.text).id}`);
  expect([ticket.status, ...sideOf(reply)]).toEqual([202, 200, 'cpu-lane']);
  expect(await gateway.bucket.head('wake/now')).toBeUndefined();
});

describe("a gateway's reports", () => {
  const count = (use, gapMs) => {
    const tally = new LoadTally(3000);
    return Array.from({ length: 3_600_000 / gapMs }, (_, n) => tally.add('m', use, n * gapMs)).filter(
      Boolean,
    );
  };

  test('come at most every 18 s under load, and add up to it', () => {
    const reports = count({ outcome: 'answered', ms: 100, cold: false }, 100);
    expect(reports).toHaveLength(200);
    expect(reports.reduce((ms, { models }) => ms + models[0].busyMs, 0)).toBeGreaterThan(3_600_000 - 18_000);
  });

  test('are not written for a trickle', () => {
    expect(count({ outcome: 'answered', ms: 100, cold: false }, 600_000)).toEqual([]);
  });
});
