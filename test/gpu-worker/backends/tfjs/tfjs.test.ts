import { cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { readModelJson } from '../../../../gpu-worker/backends/tfjs/model-json.ts';
import { libtensorflowPath } from '../../../../gpu-worker/platform/runtimes/libtensorflow.ts';
import { tfjsFolder } from '../../../../gpu-worker/platform/runtimes/tfjs.ts';
import { failure, openServable } from '../../../support/loaded-models.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const model = join(fixtures('model-formats'), 'tfjs-graph/1');
const SHARD = 'group1-shard1of1.bin';

function copyOfModel(change = (text) => text) {
  const folder = scratchFolder();
  cpSync(model, folder, { recursive: true });
  const json = join(folder, 'model.json');
  writeFileSync(json, change(readFileSync(json, 'utf8')));
  return { folder, json };
}

test('a weight file that is cut short or missing is named', async () => {
  const { folder, json } = copyOfModel();
  truncateSync(join(folder, SHARD), 8);
  await expect(readModelJson(json)).rejects.toMatchObject(
    failure('invalid', `"${SHARD}" are 8 bytes, but the model needs 12`),
  );
  rmSync(join(folder, SHARD));
  await expect(readModelJson(json)).rejects.toMatchObject(failure('invalid', `"${SHARD}" is missing`));
});

test("weights are not read from outside the model's folder", async () => {
  const { json } = copyOfModel((text) => text.replace(SHARD, `../${SHARD}`));
  await expect(readModelJson(json)).rejects.toMatchObject(failure('invalid', 'outside'));
});

test('a byte-order mark is passed over', async () => {
  const { json } = copyOfModel((text) => `\uFEFF${text}`);
  expect([...new Float32Array((await readModelJson(json)).weightData)]).toEqual([1, 2, 0.5]);
});

test('an op that TF.js lacks fails the load, and is named', async () => {
  const { folder } = copyOfModel((text) => text.replace('"Relu"', '"Lgamma"'));
  await expect(openServable(folder)).rejects.toMatchObject(failure('precondition', 'Lgamma'));
});

test('a graph with control flow runs, and its integer output keeps its declared type', async () => {
  const folder = scratchFolder();
  const placeholder = (name, type) => ({
    name,
    op: 'Placeholder',
    attr: { dtype: { type }, shape: { shape: {} } },
  });
  const node = [
    placeholder('n', 'DT_INT64'),
    placeholder('negate', 'DT_BOOL'),
    { name: 'branch', op: 'Switch', input: ['n', 'negate'] },
    { name: 'negated', op: 'Neg', input: ['branch:1'] },
    { name: 'kept', op: 'Identity', input: ['branch'] },
    { name: 'merge', op: 'Merge', input: ['negated', 'kept'] },
  ];
  const signature = {
    inputs: { n: { name: 'n:0', dtype: 'DT_INT64' }, negate: { name: 'negate:0', dtype: 'DT_BOOL' } },
    outputs: { result: { name: 'merge:0', dtype: 'DT_INT64' } },
  };
  writeFileSync(
    join(folder, 'model.json'),
    JSON.stringify({ modelTopology: { node, versions: {} }, signature }),
  );
  const { call } = await openServable(folder);
  expect([await call({ n: 5, negate: 1 }), await call({ n: 5, negate: 0 })]).toEqual([
    { result: -5n },
    { result: 5n },
  ]);
});

/** A graph of one op on `x`. */
function graphOf(op, type, outputType, attr = {}) {
  const folder = scratchFolder();
  const node = [
    { name: 'x', op: 'Placeholder', attr: { dtype: { type }, shape: { shape: { dim: [{ size: '-1' }] } } } },
    { name: 'y', op, input: ['x'], attr },
  ];
  const signature = {
    inputs: { x: { name: 'x:0', dtype: type } },
    outputs: { y: { name: 'y:0', dtype: outputType } },
  };
  writeFileSync(
    join(folder, 'model.json'),
    JSON.stringify({ modelTopology: { node, versions: {} }, signature }),
  );
  return folder;
}

test('an op that the binding to TensorFlow lacks runs in JavaScript, and the log says so once', async () => {
  const { call, log } = await openServable(
    graphOf('StringToHashBucketFast', 'DT_STRING', 'DT_INT64', { num_buckets: { i: 3 } }),
  );
  // The example in the documentation of tf.strings.to_hash_bucket_fast.
  expect((await call({ x: ['Hello', 'TensorFlow', '2.x'] })).y).toEqual([0n, 2n, 2n]);
  expect(log.filter((line) => /StringToHashBucketFast.*plain JavaScript/.test(line))).toHaveLength(1);
});

test('rounding leaves integers as they are', async () => {
  const { call } = await openServable(graphOf('Round', 'DT_INT32', 'DT_INT32'));
  expect((await call({ x: [-6, 5] })).y).toEqual([-6, 5]);
});

test('with no compiler, models run in plain JavaScript, and the log says so', async () => {
  const cache = scratchFolder();
  const packages = await tfjsFolder();
  mkdirSync(join(cache, 'runtimes'));
  symlinkSync(packages, join(cache, 'runtimes', basename(packages)));
  const { env } = process;
  const missing = join(cache, 'c++');
  process.env = {
    ...env,
    TENSORLANE_LIBTENSORFLOW: await libtensorflowPath(),
    TENSORLANE_CACHE_DIR: cache,
    CXX: missing,
  };
  try {
    const { call, log } = await openServable(model);
    expect((await call({ x: [[1, 1]] })).y).toEqual([[3.5]]);
    expect(log).toContainEqual(expect.stringMatching(/plain JavaScript.*it needs ".*c\+\+"/));
  } finally {
    process.env = env;
  }
});
