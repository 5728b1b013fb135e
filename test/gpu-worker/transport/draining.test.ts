/** Each caller is in the middle of an exchange when the server is told to stop. */
import { spawn } from 'node:child_process';
import { subscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client, credentials } from '@grpc/grpc-js';
import { afterAll, describe, expect, test } from '@jest/globals';
import { createLogger } from '../../../gpu-worker/platform/log.ts';
import { startGrpcServer } from '../../../gpu-worker/transport/grpc/server.ts';
import { parseProtos } from '../../../gpu-worker/transport/grpc/service.ts';
import { startHttpServer } from '../../../gpu-worker/transport/http/server.ts';
import { fixtures, pythonProgram } from '../../support/python.ts';
import { eventually, scratchFolder, serve } from '../../support/tensorlane.ts';

const ANSWER = Buffer.alloc(20 * 2 ** 20, 'abcdefg');
/** Longer than a server gives a connection that has nothing left to read. */
const PAUSE_MS = 1500;
const python = pythonProgram('tensorflow');
const LOOPBACK = { host: '127.0.0.1', port: 0 };

describe('a draining HTTP server', () => {
  const accepted = [];
  subscribe('net.server.socket', ({ socket }) => accepted.push(socket));

  async function start(settings?) {
    const requests = [];
    async function handle(request) {
      requests.push(request);
      return { status: 200, headers: {}, body: [ANSWER.subarray(0, Number(request.path.slice(1)))] };
    }
    const server = await startHttpServer(handle, { ...LOOPBACK, corsOrigins: [], ...settings });
    const open = () => connect({ ...LOOPBACK, port: server.port, allowHalfOpen: true });
    const hasRead = () => accepted.some((socket) => socket.localPort === server.port && socket.bytesRead > 0);
    return { ...server, requests, open, hasRead };
  }
  const bodyOf = (reply) => reply.subarray(reply.indexOf('\r\n\r\n', reply.indexOf('200 OK')) + 4);

  const FORMS = Object.entries({
    plain: 'content-length: 2\r\n\r\nhi',
    expecting: 'expect: 100-continue\r\ncontent-length: 2\r\n\r\nhi',
    chunked: 'transfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n',
    closing: 'connection: close\r\ncontent-length: 2\r\n\r\nhi',
  }).map(([name, rest]) => [name, (bytes) => `POST /${bytes} HTTP/1.1\r\nhost: test\r\n${rest}`]);

  test.concurrent.each(FORMS)(
    'finishes its answer to the %s request for a slow reader',
    async (_, request) => {
      const server = await start();
      const socket = server.open();
      socket.write(request(ANSWER.length));
      await eventually(() => server.requests.length > 0);
      const stopped = server.stop();
      await sleep(PAUSE_MS);
      expect(bodyOf(await buffer(socket)).equals(ANSWER)).toBe(true);
      await stopped;
    },
  );

  test.concurrent.each(FORMS)('answers the %s request that is still arriving', async (_, request) => {
    const server = await start();
    const socket = server.open();
    socket.write(request(7).slice(0, -1));
    await eventually(server.hasRead);
    const stopped = server.stop();
    await sleep(PAUSE_MS);
    socket.write(request(7).slice(-1));
    expect(String(await buffer(socket))).toMatch(/connection: close\r\n.*\r\nabcdefg$/s);
    await stopped;
  });

  test.concurrent.each(FORMS)(
    'stays until its answer to the %s request has left the kernel, though the caller sends more',
    async (_, request) => {
      const bytes = 2 ** 21;
      const server = await start();
      const socket = server.open();
      socket.write(request(bytes));
      await eventually(() => server.requests.length > 0);
      const stopped = server.stop().then(() => 'stopped');
      expect(await Promise.race([stopped, sleep(PAUSE_MS, 'staying')])).toBe('staying');
      socket.write(request(1));
      await sleep(100);
      expect(
        bodyOf(await buffer(socket))
          .subarray(0, bytes)
          .equals(ANSWER.subarray(0, bytes)),
      ).toBe(true);
      await stopped;
    },
  );

  test.concurrent.each(FORMS)('ends though the caller of the %s request never closes', async (_, request) => {
    const server = await start({ drainMs: 1e9 });
    const socket = server.open().resume();
    socket.write(request(7));
    await eventually(() => server.requests.length > 0);
    await server.stop();
    expect(socket.readableEnded).toBe(true);
    socket.destroy();
  });

  test.concurrent('cuts a caller that has not read by the end of the time to drain', async () => {
    const server = await start({ drainMs: 200 });
    const socket = server.open();
    socket.write(FORMS[0][1](ANSWER.length));
    await eventually(() => server.requests.length > 0);
    await server.stop();
    expect((await buffer(socket)).length).toBeLessThan(ANSWER.length);
  });
});

describe('a draining gRPC server', () => {
  const definition = parseProtos(`
    syntax = "proto3";
    message Note {}
    service Demo { rpc One(Note) returns (Note); rpc Many(stream Note) returns (stream Note); }
  `).lookupService('Demo');
  const same = (bytes) => bytes;
  const closers = [];
  afterAll(() => closers.forEach((close) => void close()));

  /** The client reaches the server over a link that stalls once `stallAt` bytes have come back, until `flow`. */
  async function start(stallAt = Infinity) {
    const requests = [];
    const answer = (request) => requests.push(request) && { body: [ANSWER.subarray(0, Number(request))] };
    const log = createLogger({ format: 'text', level: 'silent' });
    const services = [{ definition, methods: { One: answer, Many: answer } }];
    const server = await startGrpcServer(services, { ...LOOPBACK, log, isReady: () => true });
    const link = { stalled: undefined };
    const relay = createServer((near) => {
      const far = connect(server.port, LOOPBACK.host).on('error', () => near.destroy());
      near.on('error', () => far.destroy()).pipe(far);
      far.on('end', () => near.end());
      far.on('data', (chunk) => {
        near.write(chunk);
        if (far.bytesRead > stallAt) link.stalled ??= far.pause();
      });
    }).listen(LOOPBACK);
    await once(relay, 'listening');
    const client = new Client(`127.0.0.1:${relay.address().port}`, credentials.createInsecure(), {
      'grpc.max_receive_message_length': -1,
      'grpc.enable_http_proxy': 0,
      'grpc-node.flow_control_window': 2 ** 23,
    });
    closers.push(() => [client.close(), relay.close()]);
    return { ...server, requests, client, link };
  }

  test.concurrent.each([
    ['in the process', ANSWER.length],
    ['in the kernel', 2 ** 21],
  ])('finishes a unary answer whose rest is %s, over a slow link', async (_, bytes) => {
    const { client, link, stop } = await start(100_000);
    const reply = new Promise((resolve) => {
      client.makeUnaryRequest('/Demo/One', same, same, Buffer.from(String(bytes)), (error, message) =>
        resolve(error ?? message),
      );
    });
    await eventually(() => link.stalled);
    const stopped = stop().then(() => 'stopped');
    expect(await Promise.race([stopped, sleep(PAUSE_MS, 'staying')])).toBe('staying');
    link.stalled.resume();
    expect(ANSWER.subarray(0, bytes).equals(await reply)).toBe(true);
    await stopped;
  });

  // Python's client, since grpc-js drops a stream's unread messages at any server's GOAWAY, its own server's too.
  const SLOW_READER = `
import queue, sys, threading, grpc
senders = queue.Queue()
def requests():
    yield from [sys.argv[2].encode()] * 20
    senders.put(threading.current_thread())
    if sys.argv[3] == "is open":
        threading.Event().wait()
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
call = channel.stream_stream("/Demo/Many")(requests())
sender = senders.get()
if sys.argv[3] == "has ended":
    sender.join()
# A connection keeps its order, so a server that has this call has all that the stream sent, its end included.
marker = channel.unary_unary("/Demo/One").future(b"0")
input()
total = 0
try:
    for answer in call:
        total += len(answer)
except grpc.RpcError:
    pass
print(total, call.code().name, flush=True)
sys.stdin.read()`;

  test.concurrent.each([
    ['has ended', 2000, 'OK'],
    ['has ended', 2 ** 20, 'OK'],
    ['is open', 2000, 'UNAVAILABLE'],
    ['is open', 2 ** 20, 'UNAVAILABLE'],
  ])('gives a slow reader every answer of a stream that %s, at %i bytes each', async (state, bytes, code) => {
    const { address, requests, stop } = await start();
    const reader = spawn(python, ['-c', SLOW_READER, address, String(bytes), state]);
    closers.push(() => reader.kill());
    await eventually(() => requests.length === 21);
    const stopped = stop();
    await sleep(PAUSE_MS);
    reader.stdin.write('\n');
    expect(await once(createInterface(reader.stdout), 'line')).toEqual([`${20 * bytes} ${code}`]);
    await stopped;
  });
});

test('after SIGTERM, curl gets the whole of a 20 MB answer at its own pace, and the worker exits with 0', async () => {
  const worker = await serve([join(fixtures('small-models'), 'half')]);
  const rows = 5_000_000;
  const input = { name: 'x', datatype: 'FP32', shape: [rows], parameters: { binary_data_size: rows * 4 } };
  const json = JSON.stringify({ inputs: [input], parameters: { binary_data_output: true } });
  const filled = (value) => Buffer.from(new Float32Array(rows).fill(value).buffer);
  const body = join(scratchFolder(), 'body');
  writeFileSync(body, Buffer.concat([Buffer.from(json), filled(6)]));

  const headers = ['expect: 100-continue', `inference-header-content-length: ${json.length}`];
  const curl = spawn('curl', [
    ...['--silent', '--noproxy', '*', '--data-binary', `@${body}`],
    ...headers.flatMap((header) => ['--header', header]),
    `${worker.url}/v2/models/half/infer`,
  ]);
  // Until its output is read, curl reads no more of the answer.
  await once(curl.stdout, 'readable');
  const exited = worker.stop();
  await eventually(() => worker.log().includes('Stopping'));
  await sleep(PAUSE_MS);
  expect((await buffer(curl.stdout)).subarray(-rows * 4).equals(filled(6 * 0.5 + 2))).toBe(true);
  expect(await exited).toBe(0);
});
