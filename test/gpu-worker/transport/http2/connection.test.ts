import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { connect, createServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { afterAll, afterEach, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { LIMITS } from '../../../../contracts/limits.ts';
import { Http2Connection } from '../../../../gpu-worker/transport/http2/connection.ts';
import { ConnectionError, FrameSplitter } from '../../../../gpu-worker/transport/http2/frames.ts';
import { encodeHeaders, HeaderDecoder } from '../../../../gpu-worker/transport/http2/hpack.ts';
import { propertyRuns } from '../../../support/property.ts';
import { eventually } from '../../../support/tensorlane.ts';

const faults = [];
const opened = [];
const never = new Promise(() => {});

/** `/echo` returns the body, and its `x-note` as a trailer. Any other path is never answered. */
function onStream(stream, headers) {
  const chunks = [];
  const call = { headers, sent: false };
  const echoes = headers.get(':path') === '/echo';
  opened.push(call);
  return {
    onData(chunk) {
      chunks.push(chunk);
      if (echoes) stream.consumed(chunk.length);
    },
    onEnd() {
      if (!echoes) return;
      stream.respond(encodeHeaders({ ':status': '200' }));
      stream.write(chunks, () => Object.assign(call, { sent: true }));
      stream.end(encodeHeaders({ 'x-note': headers.get('x-note') ?? 'none' }));
    },
    onClose: () => (echoes ? undefined : never),
  };
}

const sockets = [];
const server = createServer((socket) => {
  sockets.push(socket);
  new Http2Connection(socket, { onStream, onError: (error) => faults.push(error) });
}).listen(0, '127.0.0.1');
await once(server, 'listening');
const { port } = server.address();
afterAll(() => server.close());
afterEach(() => {
  for (const socket of sockets.splice(0)) socket.destroy();
  opened.length = 0;
  expect(faults.splice(0).filter((error) => !(error instanceof ConnectionError))).toEqual([]);
});

function sessionWith(settings) {
  return connectHttp2(`http://127.0.0.1:${port}`, { settings }).on('error', () => {});
}

async function echo(session, body, headers) {
  const stream = session.request({ ':method': 'POST', ':path': '/echo', ...headers }).end(body);
  const [[trailers], reply] = await Promise.all([once(stream, 'trailers'), buffer(stream)]);
  return { reply, note: trailers['x-note'] };
}

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const PREFACE = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
const [ECHO, HOLD] = ['/echo', '/hold'].map((path) => Buffer.from(`\x04\x05${path}`));

function frame(type, flags, id, payload = Buffer.alloc(0)) {
  const head = Buffer.alloc(9);
  head.writeUIntBE(payload.length, 0, 3);
  head.set([type, flags], 3);
  head.writeUInt32BE(id, 5);
  return Buffer.concat([head, payload]);
}

/** Sends frames as they are, then a ping. Returns what comes before its answer, or before the connection ends. */
async function exchange(frames) {
  const socket = connect(port, '127.0.0.1');
  const mark = Buffer.from('lastping');
  socket.write(Buffer.concat([PREFACE, frame(4, 0, 0), ...frames, frame(6, 0, 0, mark)]));
  const splitter = new FrameSplitter();
  const received = [];
  for await (const chunk of socket) {
    splitter.push(chunk, (each) => received.push(each));
    if (received.some(({ payload }) => payload.equals(mark))) break;
  }
  const codes = (type, at) =>
    received.filter((each) => each.type === type).map(({ payload }) => payload.readUInt32BE(at));
  return { received, goAways: codes(7, 4), resets: codes(3, 0) };
}

test("the examples of RFC 7541's appendix C.6 decode, with their evictions", () => {
  const decoder = new HeaderDecoder();
  const blocks = [
    '3fe101 488264025885aec3771a4b6196d07abe941054d444a8200595040b8166e082a62d1bff6e919d29ad171863c78f0b97c8e9ae82ae43d3',
    '4883640effc1c0bf',
  ];
  const shared = {
    'cache-control': 'private',
    date: 'Mon, 21 Oct 2013 20:13:21 GMT',
    location: 'https://www.example.com',
  };
  expect(blocks.map((block) => Object.fromEntries(decoder.decode(hex(block))))).toEqual([
    { ':status': '302', ...shared },
    { ':status': '307', ...shared },
  ]);
  expect(() => decoder.decode(hex('c2'))).toThrow('not in the table');
});

test("headers cross both ways unchanged, however Node's client compresses and splits them", async () => {
  const session = sessionWith({ headerTableSize: 0 });
  const note = fc.stringMatching(/^[!-~]([ -~\xa0-\xff]{0,300}[!-~])?$/, { size: 'max' });
  await fc.assert(
    fc.asyncProperty(note, fc.nat(40_000), async (text, filler) => {
      // The second time, the client names what it sent the first.
      for (const headers of [{ 'x-note': text, 'x-filler': '~'.repeat(filler) }, { 'x-note': text }]) {
        expect((await echo(session, '', headers)).note).toBe(text);
        expect(opened.at(-1).headers.get('x-filler')).toBe(headers['x-filler']);
      }
    }),
    propertyRuns(100),
  );
});

test.each([1000, 65_535, 2 ** 30])(
  'large bodies share a connection whose window is %i',
  async (initialWindowSize) => {
    const session = sessionWith({ initialWindowSize });
    const bodies = [9 * 2 ** 20, 1, 70_000, 0, 2 ** 21].map((size, index) =>
      Buffer.alloc(size, `body ${index};`),
    );
    const echoes = await Promise.all(bodies.map((body) => echo(session, body)));
    expect(echoes.map(({ reply }, index) => reply.equals(bodies[index]))).toEqual(bodies.map(() => true));
  },
);

test('an answer counts as sent only once it has left, or its stream has been reset', async () => {
  const session = sessionWith({ initialWindowSize: 10 });
  const stream = session.request({ ':method': 'POST', ':path': '/echo' }).end(Buffer.alloc(2 ** 20));
  await once(stream, 'response');
  expect((await echo(session, 'other')).reply.toString()).toBe('other');
  expect(opened[0].sent).toBe(false);
  stream.close(8);
  await eventually(() => opened[0].sent);
});

test('padding, priorities and unknown frames are passed over', async () => {
  const { received } = await exchange([
    frame(2, 0, 9, hex('0000000010')),
    frame(1, 4 | 8 | 32, 1, Buffer.concat([hex('02 0000000010'), ECHO, hex('0000')])),
    frame(99, 0, 1, hex('ff')),
    frame(0, 1 | 8, 1, Buffer.from('\x03hello\0\0\0')),
  ]);
  expect(received.filter(({ type }) => type === 0).map(({ payload }) => String(payload))).toEqual(['hello']);
});

test.each([
  ['data before its headers', [frame(0, 0, 1)], 1],
  ['an even stream', [frame(1, 4, 2, ECHO)], 1],
  ['a frame inside a header block', [frame(1, 0, 1, ECHO), frame(0, 0, 1)], 1],
  ['more padding than payload', [frame(1, 4 | 8, 1, hex('09 82'))], 1],
  ['a window past 2 GiB', [frame(8, 0, 0, hex('7fffffff'))], 3],
  ['a frame over 16 KiB', [frame(0, 0, 1, Buffer.alloc(16_385))], 6],
  ['a short ping', [frame(6, 0, 0, hex('00'))], 6],
  ['a header that is cut short', [frame(1, 4, 1, hex('00 05 61'))], 9],
  ['endless empty continuations', [frame(1, 0, 1), ...Array(8000).fill(frame(9, 0, 1))], 11],
  [
    'a small block that names a large header again and again',
    [frame(1, 4, 1, Buffer.concat([hex('40 0161 7fa11e'), Buffer.alloc(4000, 'a'), Buffer.alloc(20, 0xbe)]))],
    11,
  ],
])('%s ends the connection, with the code of RFC 9113', async (_, frames, code) => {
  expect((await exchange(frames)).goAways).toEqual([code]);
});

test('a peer that sends past its window loses that stream alone', async () => {
  const flood = Array(257).fill(frame(0, 0, 1, Buffer.alloc(16_384)));
  expect(await exchange([frame(1, 4, 1, HOLD), ...flood])).toMatchObject({ goAways: [], resets: [3] });
});

test.each([
  ['open', () => []],
  ['reset at once', (id) => [frame(3, 0, id, hex('00000008'))]],
])('streams that are %s start no more work than the limit', async (_, after) => {
  const ids = Array.from({ length: LIMITS.connectionCalls + 2 }, (_, index) => index * 2 + 1);
  const { resets } = await exchange(ids.flatMap((id) => [frame(1, 5, id, HOLD), ...after(id)]));
  expect([opened.length, resets]).toEqual([LIMITS.connectionCalls, [7, 7]]);
});

test('a peer that pings and does not read is no longer read', async () => {
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  socket.write(Buffer.concat([PREFACE, Buffer.alloc(17 * 2_000_000, frame(6, 0, 0, Buffer.alloc(8)))]));
  await eventually(() => sockets[0]?.isPaused());
  expect(sockets[0].writableLength).toBeLessThan(8 * 2 ** 20);
  socket.destroy();
});

test('an HTTP/1 caller is told what the port is for', async () => {
  const socket = connect(port, '127.0.0.1');
  socket.write('GET / HTTP/1.1\r\n\r\n');
  expect(String(await buffer(socket))).toContain('this port speaks gRPC');
});

test('any frames get an answer or a clean refusal, and never a fault of ours', async () => {
  const payload = fc.oneof(fc.constantFrom(ECHO, HOLD, hex('00000001')), fc.uint8Array({ maxLength: 12 }));
  const any = fc.tuple(
    fc.nat(10),
    fc.constantFrom(0, 1, 4, 5, 8, 37),
    fc.constantFrom(0, 1, 1, 3, 5),
    payload,
  );
  await fc.assert(
    fc.asyncProperty(fc.array(any, { maxLength: 6 }), async (parts) => {
      const { goAways } = await exchange([frame(1, 4, 1, ECHO), ...parts.map((part) => frame(...part))]);
      expect(goAways).not.toContain(2);
    }),
    propertyRuns(300),
  );
});

test('frames come out of the splitter as they went in, wherever the bytes are cut', () => {
  const sizes = fc.infiniteStream(fc.integer({ min: 1, max: 40 }));
  fc.assert(
    fc.property(fc.array(fc.uint8Array({ maxLength: 30 })), sizes, (payloads, cuts) => {
      const splitter = new FrameSplitter();
      const received = [];
      for (let rest = Buffer.concat(payloads.map((each) => frame(0, 0, 1, each))); rest.length > 0; ) {
        const size = cuts.next().value;
        splitter.push(rest.subarray(0, size), ({ payload }) => received.push([...payload]));
        rest = rest.subarray(size);
      }
      expect(received).toEqual(payloads.map((each) => [...each]));
    }),
    propertyRuns(200),
  );
});
