import { setImmediate } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { probeModel } from '../../../gpu-worker/servable/row-probe.ts';

const COLUMN = { dtype: 'float32', shape: [-1] };
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Examines a model that maps a column of numbers to another. */
async function examine(compute, traits = {}, config = {}, device = 'CPU') {
  const signature = {
    name: 's',
    inputs: [{ name: 'x', ...COLUMN }],
    outputs: [{ name: 'y', ...COLUMN }],
    ...traits,
  };
  const found = { runs: 0, mostAtOnce: 0, running: 0, log: '' };
  const run = async (_signature, inputs) => {
    found.runs++;
    found.mostAtOnce = Math.max(found.mostAtOnce, ++found.running);
    await setImmediate();
    found.running--;
    const data = Float32Array.from(compute([...inputs.get('x').data]));
    return new Map([['y', { dtype: 'float32', shape: [data.length], data }]]);
  };
  const note = (line) => {
    found.log += line;
  };
  const batched = await probeModel(
    'm',
    { device, concurrency: 2, signatures: new Map([['s', signature]]), run },
    config,
    {
      info: note,
      warn: note,
    },
  );
  return { ...found, batched: batched.has('s') };
}

test('independent rows are batched', async () => {
  expect(await examine((rows) => rows.map(Math.tanh))).toMatchObject({ batched: true, log: '' });
});

test.each([
  ['a mean over the batch', (rows) => rows.map((value) => value - sum(rows) / rows.length)],
  ['a maximum over the batch', (rows) => rows.map(() => Math.max(...rows))],
  ['a running total', (rows) => rows.map((_, index) => sum(rows.slice(0, index + 1)))],
  ['a look at the next row', (rows) => rows.map((value, index) => value + (rows[index + 1] ?? 0))],
  ["the row's place", (rows) => rows.map((value, index) => value + index)],
  ['the size of the batch', (rows) => rows.map((value) => value / rows.length)],
  ['a faint trace of the neighbours', (rows) => rows.map((value) => value + sum(rows) * 1e-6)],
  ['one answer for all', (rows) => [sum(rows)]],
])('%s runs unbatched, and the log says so', async (_name, compute) => {
  expect(await examine(compute)).toMatchObject({
    batched: false,
    log: expect.stringContaining('runs unbatched'),
  });
});

test.each([
  ['overlap on a CPU', {}, 'CPU', 2],
  ['take turns if the settings allow one at a time', { batching: { concurrency: 1 } }, 'CPU', 1],
  ['take turns on a GPU', {}, 'GPU (CUDA)', 1],
])("the probe's runs %s", async (_name, config, device, mostAtOnce) => {
  expect(await examine((rows) => rows, {}, config, device)).toMatchObject({ batched: true, mostAtOnce });
});

test('the probe leaves no run going when one of them fails', async () => {
  const onlyOneRow = (rows) => {
    if (rows.length > 1) throw new TensorlaneError('invalid', 'too many rows');
    return rows;
  };
  expect(await examine(onlyOneRow)).toMatchObject({ batched: false, running: 0 });
});

test('a signature that changes state is never run', async () => {
  expect(await examine((rows) => rows, { statefulOp: 'AssignAdd' })).toMatchObject({
    batched: false,
    runs: 0,
  });
});

test('the owner may overrule a suspicion from the graph, but not the probe', async () => {
  const suspect = { rowMixingOp: 'Mean' };
  const insist = { batching: { enabled: true } };
  expect((await examine((rows) => rows, suspect)).batched).toBe(false);
  expect((await examine((rows) => rows, suspect, insist)).batched).toBe(true);
  expect((await examine((rows) => rows.map(() => sum(rows)), suspect, insist)).batched).toBe(false);
});

test('a model that refuses made-up inputs is served unbatched, and one that is broken is not served', async () => {
  const failing = (kind) => () => {
    throw new TensorlaneError(kind, 'no such variable');
  };
  expect((await examine(failing('invalid'))).batched).toBe(false);
  await expect(examine(failing('precondition'))).rejects.toThrow('failed a trial run: no such variable');
});

describe('on a GPU', () => {
  const onGpu = (compute, traits = {}, config = {}) => examine(compute, traits, config, 'GPU');
  /** Each run is off by another share of up to `size`, as when threads add in another order. */
  function noisy(size, compute) {
    let run = 0;
    return (rows) => {
      const factor = 1 + size * [0, 1, -1, 0.5][run++ % 4];
      return compute(rows).map((value) => value * factor);
    };
  }

  test('noise from run to run does not turn batching off', async () => {
    const model = () => noisy(5e-4, (rows) => rows.map(Math.tanh));
    expect([(await examine(model())).batched, (await onGpu(model())).batched]).toEqual([false, true]);
  });

  test('other kernels at another size do not either', async () => {
    const compute = (rows) => rows.map((value) => value * (rows.length > 1 ? 1.01 : 1));
    expect([(await examine(compute)).batched, (await onGpu(compute)).batched]).toEqual([false, true]);
  });

  test.each([
    ['noise hides no real dependence', noisy(5e-4, (rows) => rows.map((value) => value + sum(rows) / 1000))],
    ['a faint one is found where there is no noise', (rows) => rows.map((value) => value + sum(rows) * 1e-6)],
    ['too much noise proves nothing', noisy(0.1, (rows) => rows)],
  ])('%s, and the log names the remedy', async (_, compute) => {
    expect(await onGpu(compute)).toMatchObject({
      batched: false,
      log: expect.stringContaining('independent_rows'),
    });
  });

  test("the owner's word overrules the values, but not an output with no rows", async () => {
    const trusted = { batching: { independentRows: true } };
    expect(
      (
        await onGpu(
          noisy(0.1, (rows) => rows),
          {},
          trusted,
        )
      ).batched,
    ).toBe(true);
    expect((await onGpu((rows) => [sum(rows)], {}, trusted)).batched).toBe(false);
  });

  test('made-up integers are 0 or 1, since no index is checked', async () => {
    const seen = new Set();
    const compute = (rows) => rows.map((value) => seen.add(value).size && value);
    await onGpu(compute, { inputs: [{ name: 'x', dtype: 'int32', shape: [-1, 64] }] });
    expect([...seen].sort()).toEqual([0, 1]);
  });

  test('a fault of the device is never taken for a refusal of three rows', async () => {
    const compute = (rows) => {
      if (rows.length > 1) throw new TensorlaneError('device', 'CUDNN_FE failure 6');
      return rows;
    };
    await expect(onGpu(compute)).rejects.toMatchObject({ kind: 'device' });
  });
});
