import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:http2';
import { join } from 'node:path';
import { Client, compressionAlgorithms, credentials, status } from '@grpc/grpc-js';
import { afterAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { createLogger } from '../../../../gpu-worker/platform/log.ts';
import { FrameReader, frame } from '../../../../gpu-worker/transport/grpc/framing.ts';
import { startGrpcServer } from '../../../../gpu-worker/transport/grpc/server.ts';
import { parseProtos, plain } from '../../../../gpu-worker/transport/grpc/service.ts';
import { propertyRuns } from '../../../support/property.ts';
import { eventually, scratchFolder } from '../../../support/tensorlane.ts';

const definition = parseProtos(`
  syntax = "proto3";
  package demo;
  message Note { int64 n = 1; }
  service Demo {
    rpc Echo(Note) returns (Note);
    rpc Double(Note) returns (Note);
    rpc Fail(Note) returns (Note);
    rpc Hold(Note) returns (Note);
    rpc Chat(stream Note) returns (stream Note);
  }`).lookupService('Demo');

const MAX_BYTES = 8 * 2 ** 20;
const held = [];
const hold = (request, call) =>
  new Promise((resolve) => held.push({ call, release: () => resolve({ body: [request] }) }));
const methods = {
  Echo: (request) => ({ body: [request.subarray(0, 1), request.subarray(1)] }),
  Double: plain(definition, 'Double', ({ n }) => ({ n: n * 2 })),
  Fail: (request) => {
    throw new TensorlaneError('not-found', request.toString());
  },
  Hold: hold,
  Chat: (request, call) => (request.toString() === 'hold' ? hold(request, call) : { body: [request] }),
};

let ready = true;
const log = createLogger({ format: 'text', level: 'silent' });
const start = (settings) =>
  startGrpcServer([{ definition, methods }], {
    ...{ host: '127.0.0.1', port: 0, log, isReady: () => ready, maxMessageBytes: MAX_BYTES },
    ...settings,
  });

const clients = [];
function clientOf(address, options, identity = credentials.createInsecure()) {
  const settings = { 'grpc.max_receive_message_length': -1, 'grpc.enable_http_proxy': 0, ...options };
  clients.push(new Client(address, identity, settings));
  return clients.at(-1);
}
const same = (bytes) => bytes;
const ask = (client, path, body, options = {}) =>
  new Promise((resolve) => {
    client.makeUnaryRequest(path, same, same, Buffer.from(body), options, (error, reply) =>
      resolve(error ?? reply),
    );
  });

const server = await start();
const client = clientOf(server.address);
afterAll(async () => {
  for (const each of clients) each.close();
  await server.stop();
});

describe('the gRPC server', () => {
  test.each([0, 3, 100_000, MAX_BYTES])('returns a message of %i bytes whole', async (size) => {
    const body = Buffer.alloc(size, 'abcdefg');
    expect(body.equals(await ask(client, '/demo.Demo/Echo', body))).toBe(true);
  });

  test('a plain method gets and gives objects, and refuses what does not decode', async () => {
    expect([...(await ask(client, '/demo.Demo/Double', [8, 21]))]).toEqual([8, 42]);
    expect(await ask(client, '/demo.Demo/Double', [8])).toMatchObject({ code: status.INVALID_ARGUMENT });
  });

  test("an error's kind is the status, and its text arrives intact up to 1024 characters", async () => {
    const details = ' 100% "é😀"\nnext';
    expect(await ask(client, '/demo.Demo/Fail', details)).toMatchObject({ code: status.NOT_FOUND, details });
    expect((await ask(client, '/demo.Demo/Fail', 'x'.repeat(50_000))).details).toHaveLength(1024);
    expect(await ask(client, '/demo.Demo/Other', '')).toMatchObject({ code: status.UNIMPLEMENTED });
  });

  test.each(['identity', 'gzip', 'deflate'])(
    'the size limit holds for a message sent as %s',
    async (name) => {
      const sender = clientOf(server.address, {
        'grpc.default_compression_algorithm': compressionAlgorithms[name],
      });
      const refusal = await ask(sender, '/demo.Demo/Echo', Buffer.alloc(MAX_BYTES + 1));
      expect(refusal).toMatchObject({ code: status.RESOURCE_EXHAUSTED });
      expect(refusal.details).toContain(`limit of ${MAX_BYTES} bytes`);
      expect(String(await ask(sender, '/demo.Demo/Echo', 'next'))).toBe('next');
    },
  );

  test.each([
    ['end', status.INVALID_ARGUMENT],
    ['write', status.DEADLINE_EXCEEDED],
  ])('half a message, sent with %s, is refused', async (send, code) => {
    const hasty = await start(send === 'write' ? { messageSeconds: 0.05 } : {});
    const session = connect(`http://${hasty.address}`);
    const stream = session.request({
      ':method': 'POST',
      ':path': '/demo.Demo/Echo',
      'content-type': 'application/grpc',
    });
    stream[send](Buffer.from([0, 0, 0, 0, 9, 1]));
    const [headers] = await once(stream, 'response');
    session.destroy();
    await hasty.stop();
    expect(headers['grpc-status']).toBe(String(code));
  });

  test('while it holds too many bytes, large calls are refused and small ones pass', async () => {
    const small = await start({ maxHeldBytes: 2 ** 20 });
    const sender = clientOf(small.address);
    const large = Buffer.alloc(700_000);
    const first = ask(sender, '/demo.Demo/Hold', large);
    const { release } = await eventually(() => held.shift());
    expect(await ask(sender, '/demo.Demo/Echo', large)).toMatchObject({
      code: status.RESOURCE_EXHAUSTED,
      details: expect.stringContaining('holds 1 MiB of requests'),
    });
    expect(String(await ask(sender, '/demo.Demo/Echo', 'small'))).toBe('small');
    release();
    await first;

    // Each answer makes room, on a stream too.
    await eventually(async () => Buffer.isBuffer(await ask(sender, '/demo.Demo/Echo', large)));
    const stream = sender.makeBidiStreamRequest('/demo.Demo/Chat', same, same);
    for (let count = 0; count < 5; count++) {
      stream.write(large.subarray(0, 300_000));
      expect((await once(stream, 'data'))[0].length).toBe(300_000);
    }
    await once(stream.end(), 'status');
    await small.stop();
  });

  test('with mutual TLS, only a caller with a certificate is answered', async () => {
    const cwd = scratchFolder();
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost';
    execFileSync('openssl', `${request} -keyout key -out cert`.split(' '), { cwd, stdio: 'pipe' });
    const [key, cert] = ['key', 'cert'].map((name) => readFileSync(join(cwd, name)));
    const secure = await start({ tls: { key, cert, ca: cert, requestCert: true } });
    const named = { 'grpc.ssl_target_name_override': 'localhost' };
    const echo = (...pems) =>
      ask(clientOf(secure.address, named, credentials.createSsl(cert, ...pems)), '/demo.Demo/Echo', 'hello');
    expect(String(await echo(key, cert))).toBe('hello');
    expect(await echo()).toMatchObject({ code: status.UNAVAILABLE });
    await secure.stop();
  });

  test('work learns that its caller has gone', async () => {
    const pending = client.makeUnaryRequest('/demo.Demo/Hold', same, same, Buffer.from('x'), () => {});
    const { call, release } = await eventually(() => held.shift());
    expect(call.signal.aborted).toBe(false);
    pending.cancel();
    await eventually(() => call.signal.aborted);
    release();
  });

  test('work learns that its deadline has passed, though its caller is still there', async () => {
    const session = connect(`http://${server.address}`);
    const stream = session.request({
      ':method': 'POST',
      ':path': '/demo.Demo/Hold',
      'content-type': 'application/grpc',
      'grpc-timeout': '50m',
    });
    stream.end(Buffer.from([0, 0, 0, 0, 1, 1]));
    const { call, release } = await eventually(() => held.shift());
    await eventually(() => call.signal.aborted);
    expect(stream.closed).toBe(false);
    release();
    await once(stream, 'response');
    session.destroy();
  });

  test('a stream is answered in order, however many messages wait', async () => {
    const sent = ['hold', ...Array.from({ length: 2000 }, (_, index) => String(index))];
    const stream = client.makeBidiStreamRequest('/demo.Demo/Chat', same, same);
    for (const text of sent) stream.write(Buffer.from(text));
    stream.end();
    (await eventually(() => held.shift())).release();
    expect((await stream.toArray()).map(String)).toEqual(sent);
  });

  test('health follows readiness, when asked and when watched', async () => {
    const [SERVING, NOT_SERVING] = [Buffer.from([8, 1]), Buffer.from([8, 2])];
    const check = (name) =>
      ask(client, '/grpc.health.v1.Health/Check', [10, name.length, ...Buffer.from(name)]);
    expect(await check('demo.Demo')).toEqual(SERVING);
    expect(await check('other')).toMatchObject({ code: status.NOT_FOUND });

    const watch = client.makeServerStreamRequest('/grpc.health.v1.Health/Watch', same, same, Buffer.alloc(0));
    expect(await once(watch, 'data')).toEqual([SERVING]);
    ready = false;
    expect(await once(watch, 'data')).toEqual([NOT_SERVING]);
    expect(await check('')).toEqual(NOT_SERVING);
    ready = true;
    watch.on('error', () => {}).cancel();
  });

  test('stopping lets a call finish, and ends an idle stream', async () => {
    const socketPath = join(scratchFolder(), 'grpc.sock');
    const own = await start({ socketPath });
    const caller = clientOf(`unix:${socketPath}`);
    const stream = caller.makeBidiStreamRequest('/demo.Demo/Chat', same, same);
    stream.write(Buffer.from('hello'));
    await once(stream, 'data');
    const answer = ask(caller, '/demo.Demo/Hold', 'kept');
    const { release } = await eventually(() => held.shift());

    const stopped = own.stop();
    expect((await once(stream, 'error'))[0]).toMatchObject({
      code: status.UNAVAILABLE,
      details: 'the server is stopping',
    });
    release();
    expect(String(await answer)).toBe('kept');
    await stopped;
  });

  test('a port in use is named', async () => {
    await expect(start({ port: server.port })).rejects.toThrow(`${server.address}: it is in use`);
  });
});

test('messages come out of the frame reader as they went in, wherever the bytes are cut', () => {
  const messages = fc.array(fc.uint8Array({ maxLength: 40 }));
  fc.assert(
    fc.property(messages, fc.infiniteStream(fc.integer({ min: 1, max: 60 })), (sent, sizes) => {
      const reader = new FrameReader(40);
      const received = [];
      for (let rest = Buffer.concat(sent.flatMap((message) => [...frame([message])])); rest.length > 0; ) {
        const size = sizes.next().value;
        received.push(...reader.push(rest.subarray(0, size)).map(({ message }) => [...message]));
        rest = rest.subarray(size);
      }
      expect(received).toEqual(sent.map((message) => [...message]));
      expect(reader.midMessage).toBe(false);
    }),
    propertyRuns(100),
  );
});
