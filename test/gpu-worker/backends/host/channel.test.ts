import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { receive, send } from '../../../../gpu-worker/backends/host/channel.ts';
import { propertyRuns } from '../../../support/property.ts';

const count = fc.oneof(fc.nat(5), fc.integer({ min: 2000, max: 20_000 }));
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
  [...tensors].map(([name, { dtype, shape, data }]) => `${name} ${dtype} ${shape} ${data.join(' ')}`),
];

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
      const wire = new PassThrough();
      let left = 0;
      for (const [message, tensors] of sent) send(wire, message, tensors, () => left++);
      const bytes = await buffer(wire.end());

      const socket = new PassThrough();
      const received = [];
      receive(socket, (...arrival) => received.push(arrival));
      for (let at = 0, turn = 0; at < bytes.length; turn++) {
        const size = sizes[turn % sizes.length];
        socket.emit('data', bytes.subarray(at, at + size));
        at += size;
      }
      expect(received.map(spelled)).toEqual(sent.map(spelled));
      expect(left).toBe(sent.length);
    }),
    propertyRuns(40),
  );
});
