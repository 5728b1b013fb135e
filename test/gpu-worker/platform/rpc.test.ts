import { once } from 'node:events';
import { MessageChannel, Worker } from 'node:worker_threads';
import { afterEach, expect, test } from '@jest/globals';
import { invalid } from '../../../contracts/errors.ts';
import { Rpc, threadChannel } from '../../../gpu-worker/platform/rpc.ts';

const ports = [];
afterEach(() => {
  for (const port of ports.splice(0)) port.close();
});

function connect(methods) {
  const { port1, port2 } = new MessageChannel();
  ports.push(port1);
  new Rpc(threadChannel(port2), methods);
  return new Rpc(threadChannel(port1));
}

test('each call gets its own answer, in whatever order they come', async () => {
  let release;
  const rpc = connect({
    slow: () => new Promise((resolve) => (release = resolve)),
    double: (value) => value * 2,
    release: (value) => release(value),
  });
  const slow = rpc.call('slow');
  expect(await rpc.call('double', 21)).toBe(42);
  rpc.notify('release', 'late');
  expect(await slow).toBe('late');
});

test('an error keeps its kind and its message', async () => {
  const rpc = connect({ refuse: () => Promise.reject(invalid('No.')), uncloneable: () => () => {} });
  await expect(rpc.call('refuse')).rejects.toMatchObject({ kind: 'invalid', message: 'No.' });
  await expect(rpc.call('uncloneable')).rejects.toMatchObject({ kind: 'internal' });
  await expect(rpc.call('toString')).rejects.toMatchObject({ kind: 'unsupported' });
});

test("the caller's signal aborts the method's, and a call that is aborted already is not sent", async () => {
  let calls = 0;
  const rpc = connect({ wait: (_, { signal }) => once(signal, 'abort').then(() => ++calls) });
  const controller = new AbortController();
  const waiting = rpc.call('wait', undefined, { signal: controller.signal });
  controller.abort();
  expect(await waiting).toBe(1);
  await expect(rpc.call('wait', undefined, { signal: controller.signal })).rejects.toMatchObject({
    kind: 'cancelled',
  });
});

test('memory in a transfer list is moved, both ways', async () => {
  let theirs;
  const rpc = connect({
    echo(bytes, { reply }) {
      theirs = bytes;
      reply.transfer = [bytes.buffer];
      return bytes;
    },
  });
  const ours = Uint8Array.of(1, 2, 3);
  expect([...(await rpc.call('echo', ours, { transfer: [ours.buffer] }))]).toEqual([1, 2, 3]);
  expect([ours.length, theirs.length]).toEqual([0, 0]);
});

test('a closed port rejects the calls on one side, and aborts their methods on the other', async () => {
  let aborted;
  const rpc = connect({
    hang(_, { signal }) {
      aborted = once(signal, 'abort');
      ports[0].close();
      return new Promise(() => {});
    },
  });
  await expect(rpc.call('hang')).rejects.toThrow('The other thread has gone.');
  await aborted;
  await expect(rpc.call('hang')).rejects.toBe(await rpc.closed);
});

test('a thread that fails rejects its calls with its error', async () => {
  const source =
    "require('node:worker_threads').parentPort.on('message', () => { throw new Error('Broken.'); })";
  const rpc = new Rpc(threadChannel(new Worker(source, { eval: true, execArgv: [] })));
  await expect(rpc.call('anything')).rejects.toMatchObject({ message: 'Broken.' });
});
