import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { textOpLibraries } from '../../../../gpu-worker/platform/runtimes/libtensorflow.ts';
import { expectClose, failure, openServable, recorded } from '../../../support/loaded-models.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const small = fixtures('small-models');
const models = fixtures('model-formats');
const open = (name, options) => openServable(join(models, name, '1'), options);

function without(model, file) {
  const folder = scratchFolder();
  cpSync(join(small, model, '1'), folder, { recursive: true });
  rmSync(join(folder, file), { recursive: true });
  return folder;
}

test('the only graph and the only signature are used, whatever they are called', async () => {
  const { call, log } = await open('gpu-tag');
  expect(await call({ x: [2] })).toEqual({ y: [3] });
  expect(log).toContainEqual(expect.stringContaining('the one tagged "gpu", "serve" is served'));
});

test('where there are several graphs or signatures, the error lists them', async () => {
  await expect(open('two-graphs')).rejects.toMatchObject(
    failure('invalid', '["gpu", "serve"] and ["serve", "tpu"]'),
  );
  const { call } = await open('two-graphs', { tags: ['serve', 'tpu'] });
  await expect(call({ x: [2] })).rejects.toMatchObject(failure('precondition', 'has "rank", "score"'));
  expect(await call({ x: [2] }, 'score')).toEqual({ y: [3] });
});

test.each([
  ['iris', 'a legacy init op'],
  ['iris-lines', 'no init op'],
])('%s, with collections for a signature, another tag and %s, is served', async (name) => {
  const { inputs, outputs } = recorded(models, name);
  const { call, log } = await open(name);
  expect(outputs.label).toEqual(['setosa', 'versicolor', 'virginica']);
  expectClose(await call(inputs), outputs);
  expect(log.join('\n')).toMatch(/tagged "prediction" is served.*"inputs" and "outputs" collections/s);
});

test("a variable that was not saved fails the load, which points to Keras's export", async () => {
  await expect(open('lost-variable')).rejects.toMatchObject(
    failure('precondition', /"dense\/kernel".*model\.export/),
  );
});

test('a GraphDef that was never frozen fails the load, which says how to freeze it', async () => {
  await expect(open('unfrozen')).rejects.toMatchObject(
    failure('precondition', 'convert_variables_to_constants'),
  );
});

test('a Git LFS pointer is not taken for a vocabulary', async () => {
  const folder = without('vocab', 'assets/vocab.txt');
  writeFileSync(
    join(folder, 'assets/vocab.txt'),
    'version https://git-lfs.github.com/spec/v1\noid sha256:0a1b\nsize 15\n',
  );
  await expect(openServable(folder)).rejects.toMatchObject(
    failure('invalid', '"vocab.txt" is a Git LFS pointer'),
  );
});

test('a table is filled from its asset', async () => {
  const { call } = await openServable(join(small, 'vocab/1'));
  expect(await call({ x: ['green', 'pink'] })).toEqual({ y: [1n, -1n] });
});

test.each([
  ['vocab', 'assets/vocab.txt'],
  ['half', 'variables/variables.data-00000-of-00001'],
  ['half', 'variables/variables.index'],
])('%s fails to load without %s, and names it', async (model, file) => {
  await expect(openServable(without(model, file))).rejects.toMatchObject(
    failure('precondition', `lacks "${file}"`),
  );
});

test('a TF1 Hub module is refused with how to export it', async () => {
  await expect(open('hub-module')).rejects.toMatchObject(
    failure('unsupported', /TF1 Hub module.*tf\.saved_model\.save/),
  );
});

test('every missing op is named, those inside functions too, with where it comes from and how to add it', async () => {
  await expect(open('unknown-ops')).rejects.toMatchObject(
    failure('unsupported', /"Addons>Hardshrink", "InHouseMatMul" \(from tensorflow-addons\).*op_libraries/),
  );
});

test('an op library in the config supplies its ops, so that none is fetched', async () => {
  const opLibraries = await textOpLibraries(['TFText>WhitespaceTokenizeWithOffsetsV2']);
  const { call, log } = await open('word-count', { opLibraries });
  expect(await call({ x: ['one two three', ''] })).toEqual({ y: [3n, 0n] });
  expect(log.join()).not.toContain('tensorflow-text');
  await expect(open('word-count', { opLibraries: [join(models, 'none.so')] })).rejects.toMatchObject(
    failure('precondition', 'none.so'),
  );
});

test('a text encoder is batched, although its graph sizes ragged tokens over the whole batch', async () => {
  expect([...(await open('sentences')).batched]).toEqual(['serving_default']);
});

test('a slow run leaves the event loop free', async () => {
  const { call } = await openServable(join(small, 'slow/1'));
  const running = call({ x: [0.5] });
  let ticks = 0;
  while ((await Promise.race([running, sleep(1, 'tick')])) === 'tick') ticks++;
  expect(ticks).toBeGreaterThan(3);
});
