import { expect, jest, test } from '@jest/globals';
import { Batcher } from '../../../gpu-worker/servable/batcher.ts';
import { keepLoans, lend, repaymentOf } from '../../../gpu-worker/tensor/loans.ts';
import { packTensors } from '../../../gpu-worker/tensor/pack.ts';

// Node 20 cannot empty a buffer, and leaves every loan to the collector.
const repaysEarly = 'transfer' in ArrayBuffer.prototype;

function lentOutputs(values) {
  const data = Float32Array.from(values);
  const free = jest.fn();
  lend(data.buffer, free);
  const tensor = { dtype: 'float32', shape: [values.length], data };
  return {
    free,
    outputs: new Map([
      ['y', tensor],
      ['alias', tensor],
    ]),
  };
}

test("a batch's memory is freed once, when the last of its callers has repaid", async () => {
  const { free, outputs } = lentOutputs([10, 20, 30]);
  const batcher = new Batcher({
    ...{ concurrency: 1, maxDelayMs: 0, maxQueuedCalls: 9, maxQueueMs: 9000 },
    ...{ run: async () => outputs, onStart() {}, onRun() {} },
  });
  const inputs = new Map([['x', { dtype: 'float32', shape: [1], data: new Float32Array(1) }]]);
  const task = { inputs, outputs: [], rows: 1, bytes: 4, key: '', maxRows: 8, live: true };
  const [first, second, last] = await Promise.all([task, task, task].map((each) => batcher.submit(each)));

  const repayFirst = repaymentOf(first);
  for (const repay of [repayFirst, repayFirst, repaymentOf(second)]) repay?.();
  expect([free.mock.calls.length, ...last.get('y').data]).toEqual([0, 30]);
  repaymentOf(last)?.();
  expect([free.mock.calls.length, last.get('y').data.length]).toEqual(repaysEarly ? [1, 0] : [0, 1]);
});

test('a loan that is kept outlasts its repayment', () => {
  const { free, outputs } = lentOutputs([7]);
  keepLoans(outputs);
  repaymentOf(outputs)?.();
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
