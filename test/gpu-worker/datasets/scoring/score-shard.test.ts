import { expect, test } from '@jest/globals';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { zeros } from '../../../../gpu-worker/tensor/tensor.ts';
import { score } from '../../../support/datasets.ts';

const linesOf = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join('');

/** Notes the rows of each call, and lets `before` fail it. */
function watched(calls, before = () => {}) {
  return (servable) => ({
    ...servable,
    infer: async (call) => {
      calls.push([...call.inputs.values()][0].shape[0]);
      before(call);
      return servable.infer(call);
    },
  });
}

test('records go to the model in background batches', async () => {
  const calls = [];
  await score('half', linesOf(Array(1000).fill(1)), {
    wrap: watched(calls, (call) => expect(call.priority).toBe('background')),
  });
  expect(calls).toEqual([1, 1, 256, 256, 256, 230]);
});

test('a record that the graph refuses fails alone', async () => {
  const values = Array.from({ length: 300 }, (_, n) => (n === 17 || n === 299 ? 9 : n % 3));
  const { predictions, errors } = await score('lookup', linesOf(values));
  expect(predictions).toEqual(values.filter((x) => x < 3).map((x) => 10 * x + 10));
  expect(errors.map(({ record, line }) => [record, line])).toEqual([
    [17, 18],
    [299, 300],
  ]);
  expect(errors[0].error).toContain('is not in [0, 3)');
});

test('where rows are not independent, no record changes the answer of another', async () => {
  expect((await score('mean', linesOf([1, 5, 9, 20]))).predictions).toEqual([0, 0, 0, 0]);
});

test('an output with no axis of records goes whole to each', async () => {
  expect((await score('stats', linesOf([1, 2, 3, 4]))).predictions).toEqual(
    [2, 4, 6, 8].map((y) => ({ y, limits: [0, 9] })),
  );
});

test('a signature that changes state sees each record once, in order, in one shard', async () => {
  const calls = [];
  const { predictions, errors, shards } = await score('counter', linesOf([1, 1, 0, 1, 1]), {
    shardRecords: 1,
    wrap: watched(calls),
  });
  expect({ predictions, calls, shards }).toEqual({
    predictions: [1, 2, 3, 4],
    calls: [1, 1, 1, 1, 1],
    shards: 1,
  });
  expect(errors.map(({ record }) => record)).toEqual([2]);
});

test('a busy model is waited for', async () => {
  const calls = [];
  const refuseFirst = () => {
    if (calls.length === 1) throw new TensorlaneError('busy', 'The queue is full.');
  };
  expect((await score('half', '2\n', { wrap: watched(calls, refuseFirst) })).predictions).toEqual([3]);
});

test.each(['unavailable', 'internal', 'cancelled'])(
  'a failure that is %s fails the shard, and no record',
  async (kind) => {
    const refuse = () => {
      throw new TensorlaneError(kind, 'Not now.');
    };
    await expect(score('half', linesOf([1, 2, 3]), { wrap: watched([], refuse) })).rejects.toMatchObject({
      kind,
    });
  },
);

test.each(['internal', 'device', 'timeout'])('a batch that fails as %s is not halved', async (kind) => {
  const calls = [];
  const failBatches = () => {
    if (calls.at(-1) > 1) throw new TensorlaneError(kind, 'The model is at fault.');
  };
  const scored = score('half', linesOf(Array(1000).fill(1)), { wrap: watched(calls, failBatches) });
  await expect(scored).rejects.toMatchObject({ kind });
  expect(calls).toEqual([1, 1, 256]);
});

test('one bad record among 256 costs two runs for each halving', async () => {
  const calls = [];
  const values = Array.from({ length: 258 }, (_, n) => (n === 100 ? 9 : 0));
  const refuseNine = ({ inputs }) => {
    if (inputs.get('x').data.includes(9)) throw new TensorlaneError('invalid', 'Nine is out of range.');
  };
  const { errors, predictions } = await score('half', linesOf(values), { wrap: watched(calls, refuseNine) });
  expect(errors.map(({ record }) => record)).toEqual([100]);
  expect(predictions).toEqual(Array(257).fill(2));
  expect(calls.slice(2)).toHaveLength(1 + 2 * Math.log2(256));
});

test('large results make batches smaller', async () => {
  const calls = [];
  const infer = async ({ inputs }) => {
    const [rows] = inputs.get('x').shape;
    calls.push(rows);
    return new Map([
      ['y', { ...zeros('string', [rows]), data: Array(rows).fill(Buffer.alloc(2 ** 22, 'a')) }],
    ]);
  };
  await score('half', linesOf(Array(8).fill(1)), { wrap: (servable) => ({ ...servable, infer }) });
  expect(Math.max(...calls)).toBe(4);
});
