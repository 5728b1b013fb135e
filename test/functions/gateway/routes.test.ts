import { randomBytes } from 'node:crypto';
import { statSync } from 'node:fs';
import { describe, expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { storeResult } from '../../../contracts/fleet/queued-requests.ts';
import { readPreferences } from '../../../contracts/http/gateway-api.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { GATEWAY_LIMITS } from '../../../contracts/limits.ts';
import { parseModelPath } from '../../../functions/gateway/model-path.ts';
import { startGateway } from '../../support/gateway.ts';
import { propertyRuns } from '../../support/property.ts';

const MiB = 2 ** 20;
const PREDICT = '/v1/models/half:predict';
const ORIGIN = 'https://app.example';
const gateway = await startGateway({ corsOrigins: [ORIGIN] });
const { bucket } = gateway.aws;
const invoke = (target, httpMethod, path, requestContext = {}) =>
  target.handler({ httpMethod, path, headers: { Host: 'api.example' }, requestContext }, {});

describe('a queued request', () => {
  const queue = async () =>
    (await gateway.call(PREDICT, '{"instances":[1]}', { prefer: 'respond-async' })).json;

  test('is on the queue when its 202 is sent, and its Location gives 202 until it gives the result', async () => {
    const reply = await gateway.call(PREDICT, '{"instances":[1]}', { prefer: 'respond-async' });
    const { id } = reply.json;
    expect([reply.status, reply.headers.get('location')]).toEqual([202, `${gateway.url}/v1/requests/${id}`]);
    expect([gateway.aws.queues.requests.depth().visible, gateway.wakes()]).toEqual([1, 1]);
    expect(await gateway.call(`/v1/requests/${id}`)).toMatchObject({
      status: 202,
      json: { state: 'queued' },
    });

    await storeResult(bucket, id, { status: 400, headers: { 'x-model-version': '3' } }, 'first');
    await storeResult(bucket, id, { status: 200, headers: {} }, 'second');
    const { status, text, headers } = await gateway.call(`/v1/requests/${id}`);
    expect([status, text, headers.get('x-model-version'), headers.get('x-request-state')]).toEqual([
      400,
      'first',
      '3',
      'done',
    ]);
  });

  test('has the stage in its Location, unless the caller came through a custom domain', async () => {
    const locationFor = async (path) =>
      (await invoke(gateway, 'GET', '/', { stage: 'api', path })).headers.location;
    expect([await locationFor('/api/'), await locationFor('/')]).toEqual([
      'https://api.example/api/docs',
      'https://api.example/docs',
    ]);
  });

  test('that no worker ever takes ends in a readable error', async () => {
    const { id } = await queue();
    const head = await bucket.getJson(`requests/head/${id}.json`);
    await bucket.putJson(`requests/head/${id}.json`, { ...head, createdAt: Date.now() - 7 * 3_600_000 });
    expect(await gateway.call(`/v1/requests/${id}`)).toMatchObject({
      status: 504,
      json: { error: expect.stringContaining('within 6 hours') },
    });
  });

  test('costs one call to S3 for each poll after the first, and still expires', async () => {
    const { id } = await queue();
    const poll = async () => (await gateway.call(`/v1/requests/${id}`)).status;
    await poll();
    const before = gateway.aws.calls.length;
    expect(await poll()).toBe(202);
    const keys = gateway.aws.calls.slice(before).map(({ key }) => key);
    expect(keys.filter((key) => key?.includes(id))).toEqual([`requests/out/${id}`]);

    const limit = jest.replaceProperty(GATEWAY_LIMITS, 'queuedHours', 0);
    const status = await poll().finally(() => limit.restore());
    expect(status).toBe(504);
  });

  test('is to be polled less often while no worker is up', async () => {
    const fleet = await startGateway();
    const retryAfter = async () =>
      (await fleet.call(PREDICT, '{}', { prefer: 'respond-async' })).headers.get('retry-after');
    expect(await retryAfter()).toBe('5');
    await fleet.addWorker(() => '{}');
    expect(await retryAfter()).toBe('1');
  });

  test('can be cancelled', async () => {
    const { id, location } = await queue();
    const { status, headers } = await fetch(location, { method: 'DELETE' });
    expect([status, headers.get('content-length')]).toEqual([204, '0']);
    expect((await gateway.call(`/v1/requests/${id}`)).status).toBe(410);
  });

  test.each(['00000000-0000-0000-0000-000000000000', '..%2F..%2Fstate%2Fx'])(
    '%s is not found',
    async (id) => {
      expect((await gateway.call(`/v1/requests/${id}`)).status).toBe(404);
    },
  );

  test('with a large result gives a link on request', async () => {
    const { id } = await queue();
    const result = randomBytes(6 * MiB);
    await storeResult(
      bucket,
      id,
      { status: 200, headers: { 'inference-header-content-length': '9' } },
      result,
    );
    const link = (await gateway.call(`/v1/requests/${id}?link=true`)).json;
    expect(link).toMatchObject({ status: 200, headers: { 'inference-header-content-length': '9' } });
    expect(result.equals(Buffer.from(await (await fetch(link.url)).arrayBuffer()))).toBe(true);
  });
});

describe('a large request', () => {
  test('gets a 413 with the limit and the way round it', async () => {
    const reply = await gateway.call(PREDICT, Buffer.alloc(4 * MiB + 1));
    expect([reply.status, reply.json.error]).toEqual([
      413,
      expect.stringMatching(/4194304 bytes.*POST \/v1\/requests/),
    ]);
  });

  test('is queued by its upload, to a URL that is signed for its size', async () => {
    const { status, json } = await gateway.call('/v1/requests', {
      path: `${PREDICT}?a=1`,
      sizeBytes: 2,
      headers: { 'Content-Type': 'image/png', cookie: 'c' },
    });
    expect([status, new URL(json.uploadUrl).searchParams.get('X-Amz-SignedHeaders')]).toEqual([
      201,
      'content-length;host',
    ]);
    const head = await bucket.getJson(`requests/head/${json.id}.json`);
    expect([head.path, head.query, head.headers]).toEqual([PREDICT, 'a=1', { 'content-type': 'image/png' }]);
    expect((await gateway.call(`/v1/requests/${json.id}`)).json.state).toBe('awaiting-upload');
    await fetch(json.uploadUrl, { method: 'PUT', body: '{}' });
    expect((await gateway.call(`/v1/requests/${json.id}`)).json.state).toBe('queued');
  });

  test('whose upload never comes ends in a readable error', async () => {
    const { id } = (await gateway.call('/v1/requests', { path: PREDICT, sizeBytes: 2 })).json;
    const head = await bucket.getJson(`requests/head/${id}.json`);
    await bucket.putJson(`requests/head/${id}.json`, { ...head, createdAt: Date.now() - 2 * 3_600_000 });
    expect(await gateway.call(`/v1/requests/${id}`)).toMatchObject({
      status: 410,
      json: { error: expect.stringContaining('was not uploaded') },
    });
  });

  test.each([
    ['{', 400, 'not JSON'],
    ['null', 400, '"path"'],
    [{ path: '/v2/repository/models/half/unload', sizeBytes: 1 }, 400, '"path"'],
    [{ path: PREDICT, sizeBytes: '1' }, 400, '"sizeBytes"'],
    [{ path: PREDICT, sizeBytes: 1, headers: { a: 1 } }, 400, '"headers"'],
    [{ path: PREDICT, sizeBytes: 2 ** 30 }, 413, 'batch job'],
    [{ path: '/v1/models/other:predict', sizeBytes: 1 }, 404, '"half"'],
  ])('ordered as %j gets %i', async (order, status, words) => {
    expect(await gateway.call('/v1/requests', order)).toMatchObject({
      status,
      json: { error: expect.stringContaining(words) },
    });
  });
});

describe('a large answer', () => {
  const text = JSON.stringify({ predictions: Array(300_000).fill(0.25) });

  test.each([
    ['gzip, br', 'gzip'],
    ['gzip;q=0', null],
    ['identity', null],
  ])('to a caller that accepts %s has the encoding %s', async (accepted, encoding) => {
    const awake = await startGateway();
    await awake.addWorker(() => text);
    const reply = await awake.call(PREDICT, '{}', { 'accept-encoding': accepted });
    expect([reply.headers.get('content-encoding'), reply.text === text]).toEqual([encoding, true]);
  });

  test('that Lambda cannot send is queued, or refused with the way round', async () => {
    const awake = await startGateway();
    await awake.addWorker((_, response) =>
      response.writeHead(200, { 'content-length': 300 * MiB }).flushHeaders(),
    );
    expect(await awake.call(PREDICT, '{}')).toMatchObject({
      status: 413,
      json: { error: expect.stringContaining('respond-async') },
    });
    expect((await awake.call(PREDICT, '{}', { prefer: 'respond-async, wait=100' })).status).toBe(202);
  });
});

describe('closed routes', () => {
  test.each([
    ['/v2/repository/models/half/load', 403],
    ['/v2/repository/models/half/unload', 403],
    ['/v2/models/half/trace/setting', 403],
    ['/v2/logging', 403],
    ['/v2/systemsharedmemory/region/a/register', 403],
    ['/v2/models/half/../../repository/models/half/unload', 404],
    ['/v2/models/..%2Frepository%2Fmodels%2Fhalf%2Funload%3F/infer', 404],
    ['/v1/models/../jobs', 404],
    ['/metrics', 404],
    ['/v1/models', 400],
    ['/v1/models/half:reload', 404],
    ['/v1/models/half/metadata', 405],
    ['/v1/models/%E0:predict', 400],
  ])('POST %s gets %i, and reaches no worker', async (path, status) => {
    const awake = await startGateway();
    const worker = await awake.addWorker(() => '{}');
    expect([(await invoke(awake, 'POST', path)).statusCode, worker.requests.length]).toEqual([status, 0]);
  });

  test('an anonymous caller may use models, but not jobs or the fleet', async () => {
    const open = await startGateway({ anonymous: true });
    await open.addWorker(() => '{}');
    const statuses = (context) =>
      Promise.all(
        [
          ['POST', PREDICT],
          ['GET', '/v1/jobs'],
          ['POST', '/v1/fleet:wake'],
        ].map(async ([method, path]) => (await invoke(open, method, path, context)).statusCode),
      );
    expect(await statuses({ identity: { userArn: null } })).toEqual([200, 404, 404]);
    expect(await statuses({ identity: { userArn: 'arn:aws:iam::1:user/a' } })).toEqual([200, 200, 200]);
  });
});

describe('CORS', () => {
  test('a preflight from an allowed origin gets 204, without credentials', async () => {
    const { status, headers } = await fetch(`${gateway.url}/v2/models/half/infer`, {
      method: 'OPTIONS',
      headers: { origin: ORIGIN },
    });
    expect([
      status,
      headers.get('access-control-allow-origin'),
      headers.has('access-control-allow-credentials'),
      headers.get('content-length'),
    ]).toEqual([204, ORIGIN, false, '0']);
    expect(headers.get('access-control-allow-headers')).toMatch(/authorization.*prefer/);
  });

  test('errors carry the headers too, and other origins get none', async () => {
    const allowed = async (origin, body) =>
      (await gateway.call('/nowhere', body, { origin })).headers.get('access-control-allow-origin');
    expect([await allowed(ORIGIN), await allowed('https://app.example.other.example')]).toEqual([
      ORIGIN,
      null,
    ]);
  });
});

test('health is answered with no call to S3, and so is the event that keeps the function warm', async () => {
  const idle = await startGateway();
  idle.aws.intercept(() => Promise.reject(new Error('down')));
  for (const path of ['/v2', '/v2/health/live', '/v2/health/ready'])
    expect((await idle.call(path)).status).toBe(200);
  expect((await idle.handler({}, {})).statusCode).toBe(204);
});

test.each([
  ['respond-async', true, undefined],
  ['Respond-Async, wait=10', true, 10],
  ['wait = "5"; x, respond-async', true, 5],
  ['respond-asynchronously, await=3', false, undefined],
])('Prefer: %s', (header, respondAsync, waitSeconds) => {
  expect(readPreferences(header)).toEqual({ respondAsync, waitSeconds });
});

test.each([
  ['/v1/models/half%3Apredict', { name: 'half', action: ':predict', infers: true }],
  ['/v1/models/half/labels/stable%3aRegress', { label: 'stable', action: ':regress', infers: true }],
  ['/v2/models/half/versions/stable/infer', { label: 'stable', version: undefined, infers: true }],
  ['/v2/models/half/versions/2', { label: undefined, version: 2, infers: false }],
])('%s is read as a worker reads it', (path, expected) => {
  expect(parseModelPath(path)).toMatchObject(expected);
});

test('any name and label survive the path', () => {
  const text = fc.string({ unit: 'grapheme', minLength: 1 });
  fc.assert(
    fc.property(text, text, (name, label) => {
      const path = `/v1/models/${encodeURIComponent(name)}/labels/${encodeURIComponent(label)}:predict`;
      expect(parseModelPath(path)).toMatchObject({ name, label, infers: true });
    }),
    propertyRuns(100),
  );
});

test('the bundle is under 1 MB', () => {
  expect(statSync(packagePath('dist/functions/gateway/index.mjs')).size).toBeLessThan(1_000_000);
});
