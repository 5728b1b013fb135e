/** How replies leave, whole or streamed, and that each is reported as sent exactly once. */
import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { afterEach, describe, expect, test } from '@jest/globals';
import { startHttpServer } from '../../../../gpu-worker/transport/http/server.ts';
import { eventually } from '../../../support/tensorlane.ts';

/** More than the kernel buffers for one connection. */
const LARGE = Buffer.alloc(32 * 2 ** 20);
const never = new Promise(() => {});

let running;
afterEach(async () => {
  await running.stop();
  expect(running.sent).toBe(running.requests.length);
});

async function start(bodyFor, settings?) {
  const state = { requests: [], sent: 0, logged: [] };
  async function handle(request) {
    state.requests.push(request);
    return { status: 200, headers: {}, body: await bodyFor(request), onSent: () => state.sent++ };
  }
  const log = { error: (_, message) => state.logged.push(message) };
  const where = { host: '127.0.0.1', port: 0, corsOrigins: [], drainMs: 200, log };
  running = Object.assign(state, await startHttpServer(handle, { ...where, ...settings }));
  return running;
}

function open(server, ...heads) {
  const socket = connect(server.port, '127.0.0.1');
  socket.write(heads.map((head) => `${head}\r\nhost: test\r\n\r\n`).join(''));
  return socket;
}

async function* chunksOf(...chunks) {
  for (const chunk of chunks) {
    if (chunk instanceof Error) throw chunk;
    yield Buffer.from(await chunk);
  }
}

/** A stream that gives what `next` does, and counts how it is used. */
function countedStream(next) {
  const counts = { pulled: 0, returned: 0 };
  const iterator = {
    next: async () => ({ done: false, value: await next(counts.pulled++) }),
    return: async () => ({ done: true, value: counts.returned++ }),
  };
  return Object.assign(counts, { [Symbol.asyncIterator]: () => iterator });
}

// A repeated header sends a connection to node:http.
describe.each([
  ['a quick connection', ['a']],
  ['node:http', ['a', 'b']],
])('on %s', (_, accept) => {
  const GET = ['GET / HTTP/1.1', ...accept.map((value) => `accept: ${value}`)].join('\r\n');
  async function get(server) {
    const [response] = await once(httpRequest(server.url, { headers: { accept } }).end(), 'response');
    return response;
  }

  test.each([0, 10, LARGE.length])('a reply of %i bytes is sent', async (bytes) => {
    const server = await start(() => [LARGE.subarray(0, bytes / 2), LARGE.subarray(0, bytes / 2)]);
    expect((await text(await get(server))).length).toBe(bytes);
    await eventually(() => server.sent === 1);
  });

  test('a reply is held while its caller does not read, and let go when that caller leaves', async () => {
    const server = await start(() => [LARGE]);
    const socket = open(server, GET, GET);
    await once(socket, 'readable');
    expect(server.sent).toBe(0);
    socket.destroy();
    await eventually(() => server.sent === server.requests.length);
  });

  test.each([
    ['whole', () => [LARGE]],
    ['streamed', () => chunksOf(LARGE)],
  ])('a %s reply that comes after its caller has gone is let go', async (_, body) => {
    const server = await start(({ signal }) => once(signal, 'abort').then(body));
    const socket = open(server, GET);
    await eventually(() => server.requests.length === 1);
    socket.destroy();
    await eventually(() => server.sent === 1);
  });

  test.each([
    ['whole', () => [LARGE]],
    ['streamed', () => chunksOf(LARGE)],
  ])('a caller that stops reading a %s reply is cut off', async (_, body) => {
    const server = await start(body, { stallSeconds: 0.05 });
    const socket = open(server, GET);
    await eventually(() => server.sent === 1);
    expect((await text(socket)).length).toBeLessThan(LARGE.length);
  });

  test('a stream that is slow to give its next chunk is no stall', async () => {
    const late = new Promise((resolve) => setTimeout(resolve, 4000, 'b'));
    const server = await start(() => chunksOf(LARGE, late), { stallSeconds: 3 });
    expect((await text(await get(server))).length).toBe(LARGE.length + 1);
  });

  test('a reply that is unread when the time to drain ends is let go', async () => {
    const server = await start(() => [LARGE]);
    const socket = open(server, GET);
    await once(socket, 'readable');
    await server.stop();
    await eventually(() => server.sent === 1);
    server.stop = () => socket.destroy();
  });

  test("a stream's head and each of its chunks arrive before the next chunk exists", async () => {
    const gives = [];
    const chunks = [0, 1].map(() => new Promise((resolve) => gives.push(resolve)));
    const server = await start(() => chunksOf(chunks[0], '', chunks[1]));
    const response = await get(server);
    gives[0]('first');
    expect(String(await once(response, 'data'))).toBe('first');
    expect(server.sent).toBe(0);
    gives[1]('second');
    expect(await text(response)).toBe('second');
  });

  test('the next request on the connection is answered after a stream', async () => {
    const server = await start(() => chunksOf('a', 'b'.repeat(16)));
    const replies = await text(open(server, GET, `${GET}\r\nconnection: close`));
    const body = `1\r\na\r\n10\r\n${'b'.repeat(16)}\r\n0\r\n\r\n`;
    expect(replies.split(/HTTP\/1\.1 200 .*?chunked\r\n\r\n/is)).toEqual(['', body, body]);
  });

  test('a stream is not asked for more while its caller does not read', async () => {
    const stream = countedStream(() => LARGE);
    const socket = open(await start(() => stream), GET);
    await once(socket, 'readable');
    socket.destroy();
    await eventually(() => stream.returned === 1);
    expect(stream.pulled).toBeLessThan(3);
  });

  test.each([
    ['is waiting for its next chunk', (index) => (index === 0 ? Buffer.from('a') : never)],
    ['always has a chunk ready', () => Buffer.from('a')],
  ])('when its caller leaves, a stream that %s is returned, and the signal aborts', async (_, next) => {
    const stream = countedStream(next);
    const server = await start(() => stream);
    const response = await get(server);
    await once(response, 'data');
    response.destroy();
    await eventually(() => server.sent === 1);
    expect([stream.returned, server.requests[0].signal.aborted]).toEqual([1, true]);
  });

  test('a stream that throws midway cuts the connection, and is logged', async () => {
    const server = await start(() => chunksOf('a', new Error('the model fell over')));
    await expect(text(await get(server))).rejects.toThrow('aborted');
    expect(server.logged).toEqual([expect.stringContaining('the model fell over')]);
  });
});

test('in HTTP/1.0, which has no chunks, a stream that throws midway ends in a reset', async () => {
  let fail;
  const server = await start(() => chunksOf('a', new Promise((_, reject) => (fail = reject))));
  const socket = open(server, 'GET / HTTP/1.0');
  socket.on('data', (chunk) => String(chunk).endsWith('a') && fail(new Error('broken')));
  expect((await once(socket, 'error'))[0].code).toBe('ECONNRESET');
});

test('HEAD gets no body, and a stream is returned unread', async () => {
  const stream = countedStream(() => LARGE);
  const server = await start(({ path }) => (path === '/stream' ? stream : [LARGE]));
  const replies = await text(open(server, 'HEAD / HTTP/1.1', 'HEAD /stream HTTP/1.1\r\nconnection: close'));
  expect(replies).toMatch(/^(HTTP\/1\.1 200 OK\r\n(.+\r\n)+\r\n){2}$/);
  expect(stream).toMatchObject({ pulled: 0, returned: 1 });
});
