import { Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { FrameChannel, GarbledFrame, socketPair } from '../../../../gpu-worker/backends/host/frames.ts';
import { propertyRuns } from '../../../support/property.ts';

const count = fc.oneof(fc.nat(5), fc.integer({ min: 2000, max: 40_000 }));
const numeric = (dtype, make) => count.map((length) => ({ dtype, shape: [length], data: make(length) }));
const tensor = fc.oneof(
  // A view, which must travel without the memory around it.
  numeric('float32', (length) => Float32Array.from({ length: length + 3 }, (_, at) => at / 2).subarray(3)),
  numeric('int64', (length) => BigInt64Array.from({ length }, (_, at) => BigInt(-at))),
  numeric('uint8', (length) => Uint8Array.from({ length }, (_, at) => at)),
  fc.array(fc.uint8Array()).map((data) => ({ dtype: 'string', shape: [data.length], data })),
);
const spelled = ([message, tensors]) => [
  message,
  [...tensors].map(
    ([name, { dtype, shape, data }]) =>
      `${name} ${dtype} ${shape} ${dtype === 'string' ? data.map((bytes) => `[${bytes.join()}]`) : data.join(' ')}`,
  ),
];

/** A channel, and the bare socket at its other end. */
function connect() {
  const [ours, theirs] = socketPair();
  return [new FrameChannel(ours), new Socket({ fd: theirs }).on('error', () => {})];
}

test('messages and their tensors arrive whole and in order, however the bytes are cut', async () => {
  const tensors = fc
    .array(tensor, { maxLength: 3 })
    .map((all) => new Map(all.map((each, at) => [`t${at}`, each])));
  const messages = fc.array(fc.tuple(fc.string(), tensors), { maxLength: 4 });
  const cuts = fc
    .array(fc.constantFrom(1, 3, 4, 1000, 65_536), { minLength: 1 })
    .map((sizes) => [...sizes, 5000]);
  await fc.assert(
    fc.asyncProperty(messages, cuts, async (sent, sizes) => {
      const [sender, wire] = connect();
      let left = 0;
      for (const [message, tensors] of sent)
        sender.send({ type: 'result', id: 1, result: { message, tensors } }, { onSent: () => left++ });
      sender.socket.end();
      const bytes = await buffer(wire);

      const [receiver, socket] = connect();
      const received = [];
      const closed = new Promise((resolve) =>
        receiver.listen(({ result }) => received.push([result.message, result.tensors]), resolve),
      );
      for (let at = 0, turn = 0; at < bytes.length; turn++) {
        const size = sizes[turn % sizes.length];
        socket.write(bytes.subarray(at, at + size));
        at += size;
        await setImmediate();
      }
      socket.end();
      await closed;
      expect(received.map(spelled)).toEqual(sent.map(spelled));
      expect(left).toBe(sent.length);
    }),
    propertyRuns(40),
  );
});

function frame(header, ...bytes) {
  const json = Buffer.from(typeof header === 'string' ? header : JSON.stringify(header));
  return Buffer.concat([Buffer.from(Uint32Array.of(json.length).buffer), json, Buffer.from(bytes)]);
}
const holding = (entry, ...bytes) =>
  frame({ type: 'result', id: 1, tensors: [{ name: 't', ...entry }] }, ...bytes);

test.each([
  ['text in place of a frame', Buffer.from('Hello, world')],
  ['an empty header', frame('')],
  ['a header that is not JSON', frame('{"type":')],
  ['a header that is not an object', frame('null')],
  ['an answer without an id', frame({ type: 'result' })],
  ['an unknown kind of failure', frame({ type: 'failure', id: 1, kind: 'oops', message: '' })],
  ['an unknown type of tensor', holding({ dtype: 'complex64', shape: [], bytes: 8 })],
  ['a negative size', holding({ dtype: 'uint8', shape: [-1, -1], bytes: 1 }, 0)],
  ['a length that is not that of the shape', holding({ dtype: 'float32', shape: [2], bytes: 4 }, 0, 0, 0, 0)],
  ['tensors of over 4 GiB', holding({ dtype: 'uint8', shape: [2 ** 32 + 1], bytes: 2 ** 32 + 1 })],
  ['too few strings', holding({ dtype: 'string', shape: [2], bytes: 4 }, 0, 0, 0, 0)],
  ['a string that runs past its tensor', holding({ dtype: 'string', shape: [1], bytes: 5 }, 2, 0, 0, 0, 97)],
])('%s closes the channel, and nothing after it is read', async (_, bytes) => {
  const [channel, socket] = connect();
  const received = [];
  const closed = new Promise((resolve) => channel.listen(({ id }) => received.push(id), resolve));
  socket.write(Buffer.concat([frame({ type: 'result', id: 7 }), bytes, frame({ type: 'result', id: 8 })]));
  expect(await closed).toBeInstanceOf(GarbledFrame);
  expect(received).toEqual([7]);
});
