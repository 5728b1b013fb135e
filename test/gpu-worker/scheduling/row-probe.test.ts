import { expect, test } from '@jest/globals';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { examineModel } from '../../../gpu-worker/scheduling/examine.ts';

const COLUMN = { dtype: 'float32', shape: [-1] };
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Examines a model that maps a column of numbers to another. */
async function examine(compute, traits = {}, config = {}) {
  const signature = {
    name: 's',
    inputs: [{ name: 'x', ...COLUMN }],
    outputs: [{ name: 'y', ...COLUMN }],
    ...traits,
  };
  const found = { runs: 0, log: '' };
  const run = async (_signature, inputs) => {
    found.runs++;
    const data = Float32Array.from(compute([...inputs.get('x').data]));
    return new Map([['y', { dtype: 'float32', shape: [data.length], data }]]);
  };
  const note = (line) => {
    found.log += line;
  };
  const batched = await examineModel(
    'm',
    { device: 'CPU', signatures: new Map([['s', signature]]), run },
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
