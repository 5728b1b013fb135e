import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { readHeartbeats } from '../../../contracts/fleet/signals.ts';
import { orderWorkers } from '../../../functions/gateway/forward.ts';
import { AwsError } from '../../support/aws.ts';
import { startGateway } from '../../support/gateway.ts';
import { startProcess } from '../../support/processes.ts';
import { eventually } from '../../support/tensorlane.ts';

const PREDICT = '/v1/models/half:predict';
const ASYNC = { prefer: 'respond-async, wait=100' };
const answering = (text) => () => text;
const refusing = (status) => (_, response) => {
  response.statusCode = status;
  response.setHeader('retry-after', '1');
  return '{"error":"not now"}';
};

describe('forwarding', () => {
  test('bytes pass unchanged both ways, with the request id and without the credentials', async () => {
    const gateway = await startGateway();
    const worker = await gateway.addWorker((_, response) => {
      response.setHeader('x-model-version', '7');
      return '{"predictions":[4.0,NaN,9007199254740993]}';
    });
    const headers = { authorization: 'Bearer secret', 'x-request-id': 'trace-1' };
    const reply = await gateway.call(`${PREDICT}?outputs=y`, '{"instances": [4, 4.0]}', headers);

    expect(reply.text).toBe('{"predictions":[4.0,NaN,9007199254740993]}');
    expect(Object.fromEntries(reply.headers)).toMatchObject({
      'x-model-version': '7',
      'x-request-id': 'trace-1',
    });
    const [seen] = worker.requests;
    expect([seen.url, seen.body.toString()]).toEqual([`${PREDICT}?outputs=y`, '{"instances": [4, 4.0]}']);
    expect([seen.headers['x-request-id'], seen.headers.authorization]).toEqual(['trace-1', undefined]);
    expect(gateway.logged).toMatchObject([{ requestId: 'trace-1', status: 200 }]);
  });

  test('a request id that is not plain is replaced', async () => {
    const reply = await (await startGateway()).call('/v2', undefined, { 'x-request-id': '"} <b>' });
    expect(reply.headers.get('x-request-id')).toMatch(/^[0-9a-f-]{36}$/);
  });

  test('a compressed body keeps its header, and one that API Gateway has inflated loses it', async () => {
    const gateway = await startGateway();
    const worker = await gateway.addWorker(answering('{}'));
    for (const body of [gzipSync('{}'), '{}'])
      await gateway.call(PREDICT, body, { 'content-encoding': 'gzip' });
    expect(worker.requests.map(({ headers }) => headers['content-encoding'])).toEqual(['gzip', undefined]);
  });

  test('while a worker is known, a request makes no call to S3, and an outage of S3 fails none', async () => {
    const steady = await startGateway({ discoverySeconds: 600 });
    await steady.addWorker(answering('{}'));
    await steady.call(PREDICT, '{}');
    const listings = () => steady.aws.calls.filter(({ action }) => action !== 'PutObject').length;
    const before = listings();
    for (let n = 0; n < 5; n++) await steady.call(PREDICT, '{}');
    expect(listings()).toBe(before);

    const gateway = await startGateway();
    await gateway.addWorker(answering('{}'));
    await gateway.call(PREDICT, '{}');
    gateway.aws.intercept(() => Promise.reject(new AwsError(403, 'AccessDenied', 'role/secret may not')));
    for (let n = 0; n < 5; n++) expect((await gateway.call(PREDICT, '{}')).status).toBe(200);
    const queued = await gateway.call(PREDICT, '{}', { prefer: 'respond-async' });
    expect([queued.status, queued.text.includes('role/secret')]).toEqual([503, false]);
  });

  test.each([
    ['is full', refusing(429)],
    ['is stopping', refusing(503)],
    ['dies before it answers', (request) => void request.socket.destroy()],
    [
      'dies halfway through its answer',
      (request, response) =>
        void response.writeHead(200, { 'content-length': 9 }).write('{', () => request.socket.destroy()),
    ],
  ])('when the holder of the model %s, another worker answers', async (_, fault) => {
    const gateway = await startGateway();
    const holder = await gateway.addWorker(fault);
    await gateway.addWorker(answering('"other"'), { models: [] });
    expect((await gateway.call(PREDICT, '{}')).text).toBe('"other"');
    expect([holder.requests.length, gateway.counted]).toEqual([1, ['WorkerRetries']]);
  });

  test('a connection that went stale is replaced, and the worker is not blamed', async () => {
    const gateway = await startGateway();
    const used = new Set();
    await gateway.addWorker(({ socket }) =>
      used.has(socket) ? void socket.destroy() : used.add(socket) && '{}',
    );
    for (let n = 0; n < 3; n++) expect((await gateway.call(PREDICT, '{}')).status).toBe(200);
    expect(gateway.counted).toEqual([]);
  });

  test('a call on an open connection to a host that has vanished goes to another worker', async () => {
    // Once this process is stopped and its backlog is full, the kernel drops new connections and closes no old one.
    const host = `const server = require('node:http').createServer((_, response) => response.end('"holder"'));
      server.listen({ host: '127.0.0.1', port: 0, backlog: 1 }, () => console.log(process.pid, 'at', server.address().port));`;
    const { match } = await startProcess([process.execPath, '-e', host], {}, /(\d+) at (\d+)/);
    const [pid, port] = match.slice(1).map(Number);
    const gateway = await startGateway({ answerTimeoutSeconds: 30 });
    await gateway.addWorker(answering(''), { port });
    await gateway.addWorker(answering('"other"'), { models: [] });
    expect((await gateway.call(PREDICT, '{}')).text).toBe('"holder"');

    process.kill(pid, 'SIGSTOP');
    const backlog = [1, 2, 3].map(() => connect(port, '127.0.0.1').on('error', () => {}));
    try {
      expect((await gateway.call(PREDICT, '{}')).text).toBe('"other"');
      expect(gateway.logged).toContainEqual(
        expect.objectContaining({ msg: expect.stringContaining('stopped responding') }),
      );
    } finally {
      for (const socket of backlog) socket.destroy();
      process.kill(pid, 'SIGKILL');
    }
  });

  test('a slow call outlasts the checks of its host, also once its worker has closed its port to stop', async () => {
    const gateway = await startGateway();
    const worker = await gateway.addWorker(async () => {
      await once(worker.server, 'connection');
      worker.server.close();
      await sleep(3_000);
      return '"slow"';
    });
    expect((await gateway.call(PREDICT, '{}')).text).toBe('"slow"');
  });

  test('a request that kills its workers reaches no more than three', async () => {
    const gateway = await startGateway();
    const workers = [];
    for (let n = 0; n < 5; n++)
      workers.push(await gateway.addWorker((request) => void request.socket.destroy()));
    expect((await gateway.call(PREDICT, '{}')).status).toBe(503);
    expect(workers.flatMap(({ requests }) => requests)).toHaveLength(3);
  });

  test('when every worker is full, the caller gets the 429, or the queue if it asked', async () => {
    const gateway = await startGateway();
    await gateway.addWorker(refusing(429));
    const refused = await gateway.call(PREDICT, '{}');
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([429, '1']);
    expect((await gateway.call(PREDICT, '{}', ASYNC)).status).toBe(202);
  });

  test('a call past the timeout gets a 504 that says how to queue, or a 202; and the worker is told', async () => {
    const gateway = await startGateway({ answerTimeoutSeconds: 0.3 });
    let hangUps = 0;
    const worker = await gateway.addWorker((_, response) =>
      once(response, 'close').then(() => void hangUps++),
    );
    const late = await gateway.call(PREDICT, '{}');
    expect([late.status, late.json.error]).toEqual([504, expect.stringContaining('Prefer: respond-async')]);
    expect((await gateway.call(PREDICT, '{}', ASYNC)).status).toBe(202);
    await eventually(() => hangUps === worker.requests.length);
  });

  test('with wait=N a quick answer comes directly, and without it the request is always queued', async () => {
    const gateway = await startGateway();
    await gateway.addWorker(answering('"direct"'));
    expect((await gateway.call(PREDICT, '{}', ASYNC)).text).toBe('"direct"');
    expect((await gateway.call(PREDICT, '{}', { prefer: 'respond-async' })).status).toBe(202);
    expect(gateway.wakes()).toBe(0);
  });

  test('a model that workers have yet to find is not called unknown', async () => {
    const gateway = await startGateway();
    await gateway.addWorker(refusing(404), { models: [] });
    const reply = await gateway.call(PREDICT, '{}');
    expect([reply.status, reply.json.error]).toEqual([
      503,
      expect.stringContaining('no worker has loaded it yet'),
    ]);
    await gateway.aws.bucket.putJson('state/descriptions/half.json', { version: 1 });
    expect((await gateway.call('/v1/models/half/versions/9:predict', '{}')).status).toBe(404);
  });
});

describe('with no worker up', () => {
  test('a plain caller gets a 503 that says how to queue, and many callers wake the fleet once', async () => {
    const gateway = await startGateway({ discoverySeconds: 600 });
    const replies = await Promise.all([1, 2, 3, 4].map(() => gateway.call(PREDICT, '{}')));
    for (const { status, headers, json } of replies) {
      expect([status, headers.get('retry-after')]).toEqual([503, '30']);
      expect(json.error).toMatch(/fleet is waking.*Prefer: respond-async/);
    }
    expect(gateway.wakes()).toBe(1);
  });

  test('workers that drain, have gone or fell silent count as none', async () => {
    const gateway = await startGateway();
    const draining = await gateway.addWorker(answering('{}'), { state: 'draining' });
    await (await gateway.addWorker(answering('{}'))).stop();
    await gateway.aws.bucket.put('workers/heartbeats/stray', 'not JSON');
    expect((await gateway.call(PREDICT, '{}')).status).toBe(503);
    expect([draining.requests.length, gateway.wakes()]).toEqual([0, 1]);
    expect(await readHeartbeats(gateway.aws.bucket, Date.now() + 31_000)).toEqual([]);
  });

  test("an unknown model on a /v2 path is refused in the words that Triton's clients look for", async () => {
    const { json } = await (await startGateway()).call('/v2/models/absent/infer', '{}');
    expect(json.error).toBe(`Request for unknown model: 'absent' is not found. Known models: "half".`);
  });

  test('an unknown model gets a 404 that lists the known ones, wherever they live, and wakes nothing', async () => {
    const gateway = await startGateway(
      {},
      { repositories: ['s3://other/team'], models: { named: 's3://other/x' } },
    );
    gateway.aws.store.createBucket('other');
    await fetch(`${gateway.aws.endpoint}/other/team/theirs/1/model.onnx`, { method: 'PUT', body: 'x' });
    const reply = await gateway.call('/v1/models/hlaf:predict', '{}', ASYNC);
    expect([reply.status, reply.json.error]).toEqual([
      404,
      'There is no model "hlaf". Known models: "half", "named", "theirs".',
    ]);
    expect(gateway.wakes()).toBe(0);
  });
});

describe('the order of workers', () => {
  const worker = (id, models = [], inFlight = 0) => ({ id, models, inFlight });
  const firsts = (workers, model = 'm') =>
    new Set(Array.from({ length: 200 }, () => orderWorkers(workers, model)[0].id));

  test('holders of the model share its traffic', () => {
    expect(firsts([worker('a'), worker('b', ['m']), worker('c', ['m'])])).toEqual(new Set(['b', 'c']));
  });

  test('a model that nobody holds always goes to one worker, and models spread over all', () => {
    const idle = [worker('a'), worker('b'), worker('c')];
    expect(firsts(idle).size).toBe(1);
    expect(firsts(idle.toReversed())).toEqual(firsts(idle));
    expect(new Set(Array.from({ length: 30 }, (_, n) => orderWorkers(idle, `m${n}`)[0].id)).size).toBe(3);
  });

  test('a crowded model spreads to one idle worker', () => {
    expect(firsts([worker('a', ['m'], 20), worker('b'), worker('c')]).size).toBe(2);
  });
});
