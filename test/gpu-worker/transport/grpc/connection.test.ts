/** What one connection may do to the gRPC server, and that each reply is reported as sent exactly once. */
import { once } from 'node:events';
import { connect as connectHttp2, constants } from 'node:http2';
import { connect } from 'node:net';
import { buffer, text } from 'node:stream/consumers';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { LIMITS } from '../../../../contracts/limits.ts';
import { startGrpcServer } from '../../../../gpu-worker/transport/grpc/server.ts';
import { parseProtos } from '../../../../gpu-worker/transport/grpc/service.ts';
import { eventually } from '../../../support/tensorlane.ts';

const definition = parseProtos(`
  syntax = "proto3";
  message Note {}
  service Demo { rpc One(Note) returns (Note); rpc Many(stream Note) returns (stream Note); }
`).lookupService('Demo');

let server;
let calls;
let faults;
let clients;

/** Returns the request. It waits for `release` if that is `hold`, and throws if it is `fail`. */
async function echo(request, { id, signal }) {
  const call = { id, signal, replied: 0, sent: 0 };
  calls.push(call);
  const word = request.toString('latin1', 0, 4);
  if (word === 'hold') await new Promise((release) => Object.assign(call, { release }));
  if (word === 'fail') throw new Error('asked to fail');
  call.replied++;
  return { body: [request], onSent: () => call.sent++ };
}

async function start(settings?) {
  const log = { debug() {}, error: (_, message) => faults.push(message) };
  const where = { host: '127.0.0.1', port: 0, log, isReady: () => true, drainMs: 200 };
  server = await startGrpcServer([{ definition, methods: { One: echo, Many: echo } }], {
    ...where,
    ...settings,
  });
}

beforeEach(() => {
  [calls, faults, clients] = [[], [], []];
  return start();
});
afterEach(async () => {
  for (const client of clients) client.destroy();
  for (const { release } of calls) release?.();
  await server.stop();
  await eventually(() => calls.every(({ replied, sent }) => sent === replied), 5000);
  expect(faults.filter((fault) => !fault.endsWith('asked to fail'))).toEqual([]);
});

function sessionWith(settings = {}) {
  const options = { settings, maxSendHeaderBlockLength: 2 ** 20, maxSessionMemory: 100 };
  clients.push(connectHttp2(`http://${server.address}`, options).on('error', () => {}));
  return clients.at(-1);
}

function message(body) {
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(body.length, 1);
  return Buffer.concat([prefix, Buffer.from(body)]);
}

function open(session, method, bodies, headers = {}) {
  const head = { ':method': 'POST', ':path': `/Demo/${method}`, 'content-type': 'application/grpc' };
  const stream = session.request({ ...head, ...headers }).on('error', () => {});
  return stream.end(Buffer.concat(bodies.map(message)));
}

const ask = async (session, body, headers?) =>
  (await buffer(open(session, 'One', [body], headers))).subarray(5);
const closed = (stream) => new Promise((resolve) => stream.resume().on('close', resolve));

test.each([1000, 65_535, 2 ** 30])('large messages share a connection whose window is %i', async (window) => {
  const session = sessionWith({ initialWindowSize: window });
  const bodies = [9 * 2 ** 20, 1, 70_000, 0, 2 ** 21].map((size, at) => Buffer.alloc(size, `body ${at};`));
  const replies = await Promise.all(bodies.map((body) => ask(session, body)));
  expect(replies.map((reply, at) => reply.equals(bodies[at]))).toEqual(bodies.map(() => true));
  await eventually(() => calls.every(({ sent }) => sent === 1));
});

const UNREAD = [
  ['One', 100_000],
  ['One', 2 ** 20],
  ['Many', 2 ** 20],
];

test.each(UNREAD)('a reply of %s, %i bytes, is held until it leaves or is reset', async (method, bytes) => {
  const session = sessionWith({ initialWindowSize: 10 });
  const stream = open(session, method, [Buffer.alloc(bytes)]);
  await once(stream, 'response');
  expect(String(await ask(session, 'other'))).toBe('other');
  expect(calls[0].sent).toBe(0);
  stream.close(constants.NGHTTP2_CANCEL);
  await eventually(() => calls[0].sent === 1);
});

test.each(UNREAD)(
  'a caller that stops reading %s, %i bytes, loses that call alone',
  async (method, bytes) => {
    await server.stop();
    await start({ stallSeconds: 0.05 });
    const session = sessionWith({ initialWindowSize: 10 });
    const stream = open(session, method, [Buffer.alloc(bytes)]);
    await eventually(() => calls[0]?.sent === 1 && stream.closed);
    expect(stream.rstCode).toBe(constants.NGHTTP2_CANCEL);
    expect(String(await ask(session, 'other'))).toBe('other');
  },
);

test('a reply that is unread when the time to drain ends is let go', async () => {
  await once(open(sessionWith({ initialWindowSize: 10 }), 'One', [Buffer.alloc(2 ** 20)]), 'response');
  await server.stop();
  await eventually(() => calls[0].sent === 1);
});

test.each(['One', 'Many'])('a reply of %s that comes after its caller has gone is let go', async (method) => {
  const stream = open(sessionWith(), method, ['hold'], { 'grpc-timeout': '1H' });
  const call = await eventually(() => calls[0]);
  stream.close(constants.NGHTTP2_CANCEL);
  await eventually(() => call.signal.aborted);
  call.release();
  await eventually(() => call.sent === 1);
});

test("a stream's replies behind a failure are never sent, and are let go", async () => {
  const stream = open(sessionWith(), 'Many', ['first', 'fail', 'third']);
  const [[trailers], received] = await Promise.all([once(stream, 'trailers'), buffer(stream)]);
  expect([trailers['grpc-status'], received]).toEqual(['13', message('first')]);
  await eventually(() => calls[2].sent === 1);
});

test('metadata may be large, up to its limit', async () => {
  const session = sessionWith();
  const headers = (bytes) => ({ 'x-request-id': 'mine', 'x-filler': 'a'.repeat(bytes) });
  expect(String(await ask(session, 'fits', headers(LIMITS.metadataBytes - 1000)))).toBe('fits');
  await closed(open(session, 'One', ['too much'], headers(LIMITS.metadataBytes)));
  expect(calls.map(({ id }) => id)).toEqual(['mine']);
});

test('an HTTP/1 caller is told what the port is for', async () => {
  const socket = connect(server.port, '127.0.0.1');
  socket.write('GET / HTTP/1.1\r\n\r\n');
  expect(await text(socket)).toContain('this port speaks gRPC');
});
