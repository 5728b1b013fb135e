import { once } from 'node:events';
import { connect } from 'node:net';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { LIMITS } from '../../../../contracts/limits.ts';
import { jsonReply } from '../../../../gpu-worker/protocols/http/exchange.ts';
import { createHandler } from '../../../../gpu-worker/protocols/http/handler.ts';
import { startHttpServer } from '../../../../gpu-worker/protocols/http/server.ts';
import { call, eventually } from '../../../support/tensorlane.ts';

const held = [];
const ROUTES = {
  '/echo': ({ body }) => jsonReply(String(body)),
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

test('a refusal for load says when to come back', async () => {
  const { status, headers } = await call(`${server.url}/busy`);
  expect([status, headers.get('retry-after')]).toEqual([429, '1']);
});

test('a request is abandoned once its caller hangs up', async () => {
  const socket = open('GET /hold HTTP/1.1');
  const { request, resolve } = await eventually(() => held.pop());
  expect(request.abandoned()).toBe(false);
  socket.destroy();
  await eventually(request.abandoned);
  resolve(jsonReply(null));
});

test('past its time limit a request gets a 504, and is abandoned', async () => {
  const handle = createHandler([router], { log: console, timeoutMs: 1 });
  expect((await handle({ path: '/hold', headers: {}, abandoned: () => false })).status).toBe(504);
  expect(held.pop().request.abandoned()).toBe(true);
});

test("a caller's request id is kept, unless it could forge a log line", async () => {
  const idFor = async (id) =>
    (await call(`${server.url}/echo`, '', { 'x-request-id': id })).headers.get('x-request-id');
  expect(await idFor('abc-123')).toBe('abc-123');
  expect(await idFor('a" level=error')).toMatch(/^[\da-f]{8}-\d+$/);
});
