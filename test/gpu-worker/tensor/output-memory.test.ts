import { expect, jest, test } from '@jest/globals';
import { Batcher } from '../../../gpu-worker/servable/batcher.ts';
import { manageOutput, releaseOutputs, retainOutputs } from '../../../gpu-worker/tensor/output-memory.ts';
import { packTensors } from '../../../gpu-worker/tensor/pack.ts';

// Node 20 cannot empty a buffer, and leaves every output to the collector.
const freesEarly = 'transfer' in ArrayBuffer.prototype;

function managedOutputs(values) {
  const data = Float32Array.from(values);
  const free = jest.fn();
  manageOutput(data.buffer, free);
  const tensor = { dtype: 'float32', shape: [values.length], data };
  return {
    free,
    outputs: new Map([
      ['y', tensor],
      ['alias', tensor],
    ]),
  };
}

test("a batch's memory is freed once, when the last of its callers has released it", async () => {
  const { free, outputs } = managedOutputs([10, 20, 30]);
  const batcher = new Batcher({
    ...{ concurrency: 1, maxDelayMs: 0, maxQueuedCalls: 9, maxQueueMs: 9000 },
    ...{ run: async () => outputs, onStart() {}, onRun() {} },
  });
  const inputs = new Map([['x', { dtype: 'float32', shape: [1], data: new Float32Array(1) }]]);
  const task = { inputs, outputs: [], rows: 1, bytes: 4, key: '', maxRows: 8, live: true };
  const [first, second, last] = await Promise.all([task, task, task].map((each) => batcher.submit(each)));

  for (const each of [first, first, second]) releaseOutputs(each);
  expect([free.mock.calls.length, ...last.get('y').data]).toEqual([0, 30]);
  releaseOutputs(last);
  expect([free.mock.calls.length, last.get('y').data.length]).toEqual(freesEarly ? [1, 0] : [0, 1]);
});

test('an output that is retained for good outlasts its release', () => {
  const { free, outputs } = managedOutputs([7]);
  retainOutputs(outputs);
  releaseOutputs(outputs);
  expect([free.mock.calls.length, ...outputs.get('y').data]).toEqual([0, 7]);
});

test('packed tensors move to another thread whole, without the memory that they were views of', () => {
  const large = Buffer.alloc(2 ** 20, 'abc');
  const tensors = new Map([
    ['text', { dtype: 'string', shape: [2], data: [large.subarray(0, 3), large.subarray(1, 1)] }],
    ['id', { dtype: 'int64', shape: [], data: BigInt64Array.of(-(2n ** 62n)) }],
  ]);
  const packed = packTensors(tensors);
  expect(packed.memory.byteLength).toBeLessThan(100);
  const moved = structuredClone(packed, { transfer: [packed.memory] }).tensors;
  expect(moved.get('text').data.map((bytes) => Buffer.from(bytes).toString())).toEqual(['abc', '']);
  expect(moved.get('id').data[0]).toBe(-(2n ** 62n));
});
