import { getEventListeners, once } from 'node:events';
import { connect } from 'node:net';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { LIMITS } from '../../../../contracts/limits.ts';
import { jsonReply } from '../../../../gpu-worker/transport/http/exchange.ts';
import { createHandler } from '../../../../gpu-worker/transport/http/handler.ts';
import { startHttpServer } from '../../../../gpu-worker/transport/http/server.ts';
import { propertyRuns } from '../../../support/property.ts';
import { call, eventually } from '../../../support/tensorlane.ts';

const held = [];
const ROUTES = {
  '/echo': ({ body }) => jsonReply(String(body)),
  '/target': ({ path, query }) => jsonReply([path, query]),
  '/busy': () => Promise.reject(new TensorlaneError('busy', 'full')),
  '/hold': (request) => new Promise((resolve) => held.push({ request, resolve })),
};
const router = (request) => ROUTES[request.path]?.(request);

let server;
beforeAll(async () => {
  server = await startHttpServer(createHandler([router], { log: console }), {
    host: '127.0.0.1',
    port: 0,
    corsOrigins: [],
  });
});
afterAll(() => server.stop());

function open(head) {
  const socket = connect(server.port, '127.0.0.1');
  socket.write(`${head}\r\nhost: test\r\n\r\n`);
  return socket;
}

async function firstReply(socket) {
  const [reply] = await once(socket, 'data');
  socket.destroy();
  return String(reply);
}

test.each([
  ['gzip', gzipSync],
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
])('a body in %s is decompressed', async (encoding, compress) => {
  expect((await call(`${server.url}/echo`, compress('hello'), { 'content-encoding': encoding })).json).toBe(
    'hello',
  );
});

test('a body that is not what its Content-Encoding says gets a 400', async () => {
  expect((await call(`${server.url}/echo`, 'hello', { 'content-encoding': 'gzip' })).status).toBe(400);
});

test('a body that declares too much gets a 413 before any of it is sent', async () => {
  const socket = open(
    `POST /echo HTTP/1.1\r\ncontent-length: ${LIMITS.requestBytes + 1}\r\nexpect: 100-continue`,
  );
  expect(await firstReply(socket)).toMatch(/^HTTP\/1.1 413.*limit of 256 MiB.*batch job/s);
});

test('a body of no declared length gets a 413 at the limit', async () => {
  const socket = open('POST /echo HTTP/1.1\r\ntransfer-encoding: chunked');
  const chunk = Buffer.from(`100000\r\n${'0'.repeat(2 ** 20)}\r\n`);
  for (let sent = 0; sent <= LIMITS.requestBytes; sent += 2 ** 20) socket.write(chunk);
  expect(await firstReply(socket)).toMatch(/^HTTP\/1.1 413/);
});

test('a small body that decompresses past the limit gets a 413', async () => {
  const bomb = Buffer.concat(Array(LIMITS.requestBytes / 2 ** 20 + 1).fill(gzipSync(Buffer.alloc(2 ** 20))));
  expect((await call(`${server.url}/echo`, bomb, { 'content-encoding': 'gzip' })).status).toBe(413);
});

test.each([
  ['headers', { headerSeconds: 0.05 }, 'POST /echo HTTP/1.1\r\nhost: te'],
  [
    'body',
    { headerSeconds: 0.05, bodySeconds: 0.05 },
    'POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: 9\r\n\r\nhalf',
  ],
])('a sender that stalls in its %s gets a 408, and is cut off', async (_, limits, sent) => {
  const settings = { host: '127.0.0.1', port: 0, corsOrigins: [], ...limits };
  const hasty = await startHttpServer(createHandler([router], { log: console }), settings);
  const socket = connect(hasty.port, '127.0.0.1');
  socket.write(sent);
  const received = Buffer.concat(await socket.toArray());
  await hasty.stop();
  expect(String(received)).toMatch(/^HTTP\/1.1 408/);
});

describe('one connection', () => {
  const post = (body, more = '') =>
    `POST /echo HTTP/1.1\r\nHost: test\r\n${more}Content-Length: ${body.length}\r\n\r\n${body}`;
  const FORMS = {
    plain: (body) => post(body),
    repeated: (body) => post(body, 'accept: a\r\naccept: b\r\n'),
    inherited: (body) => post(body, '__proto__: a\r\n'),
    chunked: (body) =>
      `POST /echo HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n${body.length.toString(16)}\r\n${body}\r\n0\r\n\r\n`,
  };

  async function send(pieces) {
    const socket = connect({ port: server.port, host: '127.0.0.1', noDelay: true });
    const received = socket.toArray();
    for (const piece of pieces)
      await new Promise((resolve) => socket.write(piece, () => setImmediate(resolve)));
    return String(Buffer.concat(await received));
  }

  test('answers each request once and in order, however they are written and cut', async () => {
    const body = fc.constantFrom(
      'a',
      'GET /busy HTTP/1.1\r\nhost: test\r\n\r\n',
      'b'.repeat(9000),
      'c'.repeat(70_000),
      '0123456'.repeat(30_000),
    );
    const form = fc.constantFrom('plain', 'plain', 'plain', ...Object.keys(FORMS));
    const cuts = fc.array(fc.oneof(fc.nat(200), fc.nat(100_000)), { maxLength: 5 });
    await fc.assert(
      fc.asyncProperty(fc.array(fc.tuple(form, body), { maxLength: 5 }), cuts, async (requests, places) => {
        const text =
          requests.map(([name, each]) => FORMS[name](each)).join('') + post('end', 'Connection: close\r\n');
        const edges = [0, ...places.sort((a, b) => a - b), text.length];
        const replies = await send(
          edges
            .slice(1)
            .map((edge, index) => text.slice(edges[index], edge))
            .filter(Boolean),
        );
        const answers = replies
          .split(/HTTP\/1\.1 200 OK\r\n.*?\r\n\r\n/s)
          .slice(1)
          .map((each) => JSON.parse(each));
        expect(answers).toEqual([...requests.map(([, each]) => each), 'end']);
      }),
      propertyRuns(100),
    );
  });

  test.each([
    ['two lengths', post('ab', 'Content-Length: 1\r\n')],
    ['a length and chunks', post('0\r\n\r\n', 'Transfer-Encoding: chunked\r\n')],
    ['a length with a sign', post('a').replace('Length: 1', 'Length: +1')],
    ['a space before a colon', post('a').replace('Length:', 'Length :')],
    ['a bare line feed', post('a', 'x: 1\nContent-Length: 0\r\n')],
    ['no host', 'GET /echo HTTP/1.1\r\naccept: a\r\n\r\n'],
    ['a second length behind the first', post('a').replace('Length: 1', 'Length: 1\r\nContent-Length: 1')],
  ])('refuses a request with %s, which two readers could take differently', async (_name, request) => {
    expect(await send([request])).toMatch(/^HTTP\/1.1 400/);
    expect(await send([post('a'), request])).toMatch(/^HTTP\/1.1 200.*"a"HTTP\/1.1 400/s);
  });
});

test.each([
  ['http://test/target?a=1', '["/target","a=1"]'],
  ['HTTPS://[::1]:8501/target', '["/target",""]'],
  ['/target?from=http://test/', '["/target","from=http://test/"]'],
  ['http://test?/target', 'Nothing is at \\"/\\"'],
])('the target %s is routed by its path', async (target, answer) => {
  const socket = open(`GET ${target} HTTP/1.1\r\nconnection: close`);
  expect(String(Buffer.concat(await socket.toArray()))).toContain(answer);
});

test('a refusal for load says when to come back', async () => {
  const { status, headers } = await call(`${server.url}/busy`);
  expect([status, headers.get('retry-after')]).toEqual([429, '1']);
});

test("a request's signal aborts once its caller hangs up", async () => {
  const socket = open('GET /hold HTTP/1.1');
  const { request, resolve } = await eventually(() => held.pop());
  expect(request.signal.aborted).toBe(false);
  socket.destroy();
  await eventually(() => request.signal.aborted);
  resolve(jsonReply(null));
});

test('past its time limit a request gets a 504, its signal aborts, and a late reply is let go', async () => {
  const handle = createHandler([router], { log: console, timeoutMs: 1 });
  const { signal } = new AbortController();
  expect((await handle({ path: '/hold', headers: {}, signal })).status).toBe(504);
  const { request, resolve } = held.pop();
  expect(request.signal.aborted).toBe(true);
  await new Promise((onSent) => resolve({ ...jsonReply(null), onSent }));
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

test('under a time limit, a reply that has begun learns that its caller has gone, until it is sent', async () => {
  const handle = createHandler([router], { log: console, timeoutMs: 60_000 });
  const caller = new AbortController();
  const replies = [0, 1].map(() => handle({ path: '/hold', headers: {}, signal: caller.signal }));
  const calls = held.splice(-2);
  for (const { resolve } of calls) resolve(jsonReply(null));
  (await Promise.all(replies))[0].onSent();
  caller.abort();
  expect(calls.map(({ request }) => request.signal.aborted)).toEqual([false, true]);
});

test("a caller's request id is kept, unless it could forge a log line", async () => {
  const idFor = async (id) =>
    (await call(`${server.url}/echo`, '', { 'x-request-id': id })).headers.get('x-request-id');
  expect(await idFor('abc-123')).toBe('abc-123');
  expect(await idFor('a" level=error')).toMatch(/^[\da-f]{8}-\d+$/);
});
