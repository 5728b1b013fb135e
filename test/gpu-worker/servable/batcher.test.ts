import { afterEach, beforeEach, describe, expect, jest, test } from '@jest/globals';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { RowLimits } from '../../../gpu-worker/servable/batch-sizes.ts';
import { Batcher } from '../../../gpu-worker/servable/batcher.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

const tensors = (values) =>
  new Map([['x', { dtype: 'float32', shape: [values.length], data: Float32Array.from(values) }]]);
const range = (length) => Array.from({ length }, (_, index) => index);

/** A batcher before a model that doubles its input, in `cost(rows)` milliseconds of the fake clock. */
function setUp({ cost = () => 10, check = () => {}, ...settings } = {}) {
  const runs = [];
  const batcher = new Batcher({
    concurrency: 1,
    maxDelayMs: 0,
    maxQueuedCalls: 1000,
    maxQueueMs: 10_000,
    onStart: () => {},
    onRun: () => {},
    knownGoodInputs: () => tensors([0]),
    run: async (_signature, inputs) => {
      const values = [...inputs.get('x').data];
      runs.push(values);
      await new Promise((resolve) => setTimeout(resolve, cost(values.length)));
      check(values);
      return tensors(values.map((value) => value * 2));
    },
    ...settings,
  });
  const submit = (values, task) =>
    batcher
      .submit({
        inputs: tensors(values),
        rows: values.length,
        bytes: 4,
        key: '',
        signature: { name: 'serving_default' },
        maxRows: 256,
        live: true,
        ...task,
      })
      .then(
        (outputs) => [...outputs.get('x').data],
        (error) => error.kind,
      );
  return { runs, submit };
}

async function settled(answers) {
  await jest.runAllTimersAsync();
  return Promise.all(answers);
}

test('a lone call runs with no wait', async () => {
  const { runs, submit } = setUp();
  submit([1]);
  await jest.advanceTimersByTimeAsync(0);
  expect(runs).toEqual([[1]]);
});

test('calls that arrive during a run share the next, and each gets its own rows', async () => {
  const { runs, submit } = setUp();
  const first = submit([1]);
  await jest.advanceTimersByTimeAsync(1);
  expect(await settled([first, submit([2, 3]), submit([4])])).toEqual([[2], [4, 6], [8]]);
  expect(runs).toEqual([[1], [2, 3, 4]]);
});

test('the first calls of a burst run while the rest are read, but not those of a job', async () => {
  for (const [live, sizes] of [
    [true, [16, 24]],
    [false, [40]],
  ]) {
    const { runs, submit } = setUp();
    await settled(range(40).map((value) => submit([value], { live })));
    expect(runs.map((run) => run.length)).toEqual(sizes);
  }
});

test('only calls with one key are joined, and one with no key runs alone and whole', async () => {
  const { runs, submit } = setUp();
  const alone = { key: undefined, maxRows: 1 };
  await settled([
    submit([1]),
    submit([2], { key: 'b' }),
    submit([3]),
    submit([4, 5], alone),
    submit([6], alone),
  ]);
  expect(runs).toEqual([[1, 3], [2], [4, 5], [6]]);
});

test('a call larger than the limit is split, and its answer keeps its order', async () => {
  const { runs, submit } = setUp({ concurrency: 2, cost: (rows) => rows * 10 });
  expect(await settled([submit([0, 2, 4, 6, 8], { maxRows: 2 })])).toEqual([[0, 4, 8, 12, 16]]);
  expect(runs).toEqual([[0, 2], [4, 6], [8]]);
});

test('a huge call takes turns with a small one', async () => {
  const { runs, submit } = setUp();
  await settled([submit(range(100), { maxRows: 10 }), submit([-1], { key: 'b' })]);
  expect(runs[1]).toEqual([-1]);
});

test('a call that makes its batch fail, fails alone', async () => {
  const check = (values) => {
    if (values.includes(3)) throw new TensorlaneError('invalid', 'no threes');
  };
  const { submit } = setUp({ check });
  expect(await settled(range(6).map((value) => submit([value])))).toEqual([
    [0],
    [2],
    [4],
    'invalid',
    [8],
    [10],
  ]);
});

test.each(['internal', 'invalid'])(
  'a model that fails every run as %s costs a batch two runs',
  async (kind) => {
    const check = () => {
      throw new TensorlaneError(kind, 'the table is not initialized');
    };
    const { runs, submit } = setUp({ check });
    expect(await settled(range(12).map((value) => submit([value + 1])))).toEqual(new Array(12).fill(kind));
    expect(runs).toEqual([range(12).map((value) => value + 1), [0]]);
  },
);

test('calls that a runtime blames on itself still fail alone, one in each half too', async () => {
  const check = (values) => {
    if (values.includes(1) || values.includes(4)) throw new TensorlaneError('internal', 'kernel failed');
  };
  const { submit } = setUp({ check });
  expect(await settled([1, 2, 3, 4].map((value) => submit([value])))).toEqual([
    'internal',
    [4],
    [6],
    'internal',
  ]);
});

test('a call that is still waiting at its deadline is refused, and one that has started is not', async () => {
  const { submit } = setUp();
  const limited = { key: undefined, startBy: performance.now() + 5 };
  expect(await settled([submit([1], limited), submit([2], limited)])).toEqual([[2], 'unavailable']);
});

test('a run that is out of memory is tried again smaller', async () => {
  const check = (values) => {
    if (values.length > 2) throw new TensorlaneError('busy', 'out of memory');
  };
  const { submit } = setUp({ check });
  expect(await settled([submit([1, 2, 3, 4, 5]), submit([6])])).toEqual([[2, 4, 6, 8, 10], [12]]);
});

test('a call whose caller has gone never runs', async () => {
  const { runs, submit } = setUp();
  expect(await settled([submit([1], { signal: AbortSignal.abort() }), submit([2])])).toEqual([
    'cancelled',
    [4],
  ]);
  expect(runs).toEqual([[2]]);
});

test("a live call does not wait for a job's batches", async () => {
  const { runs, submit } = setUp();
  for (const value of [1, 2]) submit([value], { live: false, key: undefined });
  await jest.advanceTimersByTimeAsync(1);
  submit([9]);
  await jest.advanceTimersByTimeAsync(1);
  expect(runs).toEqual([[1], [9]]);
});

test('with a delay, a call waits for company until the delay ends or the batch is full', async () => {
  const { runs, submit } = setUp({ maxDelayMs: 50 });
  submit([1]);
  await jest.advanceTimersByTimeAsync(40);
  submit([2]);
  await jest.advanceTimersByTimeAsync(30);
  submit([3, 4], { maxRows: 2 });
  await jest.advanceTimersByTimeAsync(1);
  expect(runs).toEqual([
    [1, 2],
    [3, 4],
  ]);
});

test('a full queue refuses at once', async () => {
  const { submit } = setUp({ maxQueuedCalls: 2 });
  const accepted = [submit([1]), submit([2])];
  expect(await submit([3])).toBe('busy');
  expect(await settled(accepted)).toEqual([[2], [4]]);
});

test('at five times its capacity the model stays busy, and no accepted call waits much past the limit', async () => {
  const { runs, submit } = setUp({ maxQueueMs: 200 });
  const waits = [];
  const refusals = [];
  for (let elapsed = 0; elapsed < 2000; elapsed += 2) {
    const start = performance.now();
    void submit([1], { key: undefined }).then((answer) =>
      (answer === 'busy' ? refusals : waits).push(performance.now() - start),
    );
    await jest.advanceTimersByTimeAsync(2);
  }
  expect(runs.length).toBeGreaterThanOrEqual(0.9 * 200);
  expect(Math.max(...waits)).toBeLessThanOrEqual(250);
  expect(new Set(refusals)).toEqual(new Set([0]));
});

test('with a latency target, batches grow to what fits in half of it', async () => {
  const { runs, submit } = setUp({ latencyTargetMs: 100, cost: (rows) => 10 + 2 * rows });
  await settled([submit([0])]);
  await settled(range(500).map((value) => submit([value])));
  // 10 + 2 * 20 = 50.
  expect(Math.max(...runs.map((run) => run.length))).toBeLessThanOrEqual(20);
  expect(runs.at(-2).length).toBeGreaterThanOrEqual(16);
});

test('with a latency target, batches shrink when the model slows down', async () => {
  let msPerRow = 1;
  const { runs, submit } = setUp({ latencyTargetMs: 100, cost: (rows) => rows * msPerRow });
  await settled(range(300).map((value) => submit([value])));
  msPerRow = 10;
  await settled(range(100).map((value) => submit([value])));
  expect(runs.at(-2)).toHaveLength(5);
});

const sizesOf = (runs) => runs.map((run) => run.length);
const outOfMemoryPast = (rows) => (values) => {
  if (values.length > rows) throw new TensorlaneError('busy', 'out of memory');
};

test('the largest batch that fitted is remembered for that shape, for ten minutes', async () => {
  const { runs, submit } = setUp({ check: outOfMemoryPast(5), limits: new RowLimits() });
  const sizesFor = async (task?) => {
    expect(await settled([submit(range(16), task)])).toEqual([range(16).map((value) => 2 * value)]);
    return sizesOf(runs.splice(0));
  };
  expect(await sizesFor()).toEqual([16, 8, 4, 4, 4, 4]);
  expect(await sizesFor()).toEqual([4, 4, 4, 4]);
  expect((await sizesFor({ key: 'shorter rows' }))[0]).toBe(16);
  jest.advanceTimersByTime(10 * 60_000);
  expect((await sizesFor())[0]).toBe(16);
});

test('a batch is not halved for a model that is not there', async () => {
  const check = () => {
    throw new TensorlaneError('unavailable', 'set aside');
  };
  const { runs, submit } = setUp({ check });
  expect(await settled(range(4).map((value) => submit([value])))).toEqual(new Array(4).fill('unavailable'));
  expect(runs).toHaveLength(1);
});

test('on a GPU, live calls and jobs together never pass the runs at once, and live calls go next', async () => {
  const { runs, submit } = setUp({ sharesRuns: true });
  const jobs = [1, 2].map((value) => submit([value], { live: false, key: undefined }));
  await jest.advanceTimersByTimeAsync(1);
  const live = submit([9]);
  await jest.advanceTimersByTimeAsync(1);
  expect(runs).toEqual([[1]]);
  await settled([...jobs, live]);
  expect(runs).toEqual([[1], [9], [2]]);
});

test('a run starts with no delay at a preferred size, and is cut to the largest that waits', async () => {
  const { runs, submit } = setUp({ maxDelayMs: 50, preferredSizes: [2, 4] });
  for (const value of range(7)) submit([value], { maxRows: 4 });
  await jest.advanceTimersByTimeAsync(30);
  expect(sizesOf(runs)).toEqual([4, 2]);
  await jest.advanceTimersByTimeAsync(30);
  expect(sizesOf(runs)).toEqual([4, 2, 1]);
});

describe('with buckets', () => {
  const buckets = [1, 2, 4, 8, 16, 32];

  test('a run is padded with its last row, which no caller gets', async () => {
    const { runs, submit } = setUp();
    expect(await settled([submit([1, 2], { buckets }), submit([3, 4, 5], { buckets })])).toEqual([
      [2, 4],
      [6, 8, 10],
    ]);
    expect(runs).toEqual([[1, 2, 3, 4, 5, 5, 5, 5]]);
  });

  test.each([
    ['one call', () => [range(20)]],
    ['many', () => range(20).map((value) => [value])],
  ])('20 rows of %s run as 16 and 4, not as 32', async (_, calls) => {
    const { runs, submit } = setUp();
    const answers = await settled(calls().map((values) => submit(values, { buckets, live: false })));
    expect(answers.flat()).toEqual(range(20).map((value) => 2 * value));
    expect(sizesOf(runs)).toEqual([16, 4]);
  });

  test('a run is not padded past what fits in memory', async () => {
    const { runs, submit } = setUp({ check: outOfMemoryPast(4), limits: new RowLimits() });
    expect(await settled([submit([1, 2, 3], { buckets: [8] })])).toEqual([[2, 4, 6]]);
    expect(sizesOf(runs)).toEqual([8, 1, 2]);
  });

  test("a call whose pieces' answers differ in shape is run whole", async () => {
    // As a graph that pads each row to the longest answer of its batch.
    const run = async (_, inputs) => {
      const { data } = inputs.get('x');
      const shape = [data.length, Math.max(...data)];
      return new Map([
        ['x', { dtype: 'float32', shape, data: new Float32Array(shape[0] * shape[1]).fill(1) }],
      ]);
    };
    const { submit } = setUp({ run });
    const [answer] = await settled([submit([...new Array(16).fill(3), 1, 1, 1, 1], { buckets })]);
    expect(answer).toEqual(new Array(20 * 3).fill(1));
  });

  test('an output that turns out to have no row for each row is computed again with no padding', async () => {
    const run = async (_, inputs) => tensors([...inputs.get('x').data].filter((value) => value > 1));
    const { submit } = setUp({ run });
    expect(await settled([submit([1, 2, 3], { buckets })])).toEqual([[2, 3]]);
  });
});
