import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { holdsModel } from '../../../gpu-worker/backends/load-model.ts';
import { failure, openServable } from '../../support/loaded-models.ts';
import { fixtures } from '../../support/python.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

const models = fixtures('model-formats');
const ONNX = join(models, 'onnx/1/model.onnx');

function folderWith(copies) {
  const folder = scratchFolder();
  for (const [name, source] of Object.entries(copies)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    copyFileSync(source, join(folder, name));
  }
  return folder;
}

test.each([
  ['any name with the right ending', { 'Classifier.ONNX': ONNX, '._Classifier.ONNX': ONNX }, undefined],
  ["Triton's folder called model.onnx", { 'model.onnx/model.onnx': ONNX }, undefined],
  ['the file that the config names', { 'a.onnx': ONNX, 'onnx/b.onnx': ONNX }, 'onnx/b.onnx'],
  ['a named ONNX file with no ending', { mymodel: ONNX }, 'mymodel'],
  ['a named GraphDef with no ending', { mymodel: join(models, 'graphdef/1/model.graphdef') }, 'mymodel'],
])('loads %s', async (_, copies, filename) => {
  const { call } = await openServable(folderWith(copies), { filename });
  expect((await call({ x: [[1, 1]] })).y).toEqual([[3.5]]);
});

test('a setting that the format has no use for is reported', async () => {
  const { log } = await openServable(ONNX, { tags: ['serve'], opLibraries: ['ops.so'], threads: 1 });
  expect(log).toEqual([expect.stringMatching(/do nothing.*onnx.*: "tags", "op_libraries"$/)]);
});

test('does not guess between two model files', async () => {
  await expect(openServable(folderWith({ 'a.onnx': ONNX, 'b.onnx': ONNX }))).rejects.toMatchObject(
    failure('invalid', 'Any of "a.onnx", "b.onnx" could be the model'),
  );
});

test('lists what a folder with no model holds', async () => {
  await expect(openServable(folderWith({ 'notes.txt': ONNX }))).rejects.toMatchObject(
    failure('invalid', /holds no model\. Expected saved_model\.pb.*Found: "notes\.txt"/),
  );
});

test('refuses a filename that is missing, or outside the version folder', async () => {
  const folder = join(models, 'onnx/1');
  await expect(openServable(folder, { filename: 'other.onnx' })).rejects.toMatchObject(
    failure('not-found', '"other.onnx"'),
  );
  await expect(openServable(folder, { filename: '../../graphdef/1' })).rejects.toMatchObject(
    failure('invalid', 'must be inside'),
  );
});

test.each([
  ['model.tflite', /TensorFlow Lite.*tf2onnx/],
  ['model.plan', /TensorRT.*ONNX/],
  ['pytorch_model.bin', /holds weights.*torch\.export/],
  ['export.meta', /session bundle.*SavedModel/],
  ['checkpoint', /checkpoint.*SavedModel/],
  ['saved_model.pbtxt', /text form.*python -c/],
])('knows %s for a model, and says what to do with it', async (name, message) => {
  const folder = folderWith({ [name]: ONNX });
  expect(await holdsModel(folder)).toBe(true);
  await expect(openServable(folder)).rejects.toMatchObject(failure('unsupported', message));
});

const FILES = [
  'savedmodel/1/saved_model.pb',
  'graphdef/1/model.graphdef',
  'onnx/1/model.onnx',
  'archive/1/model.tar.gz',
  'tfjs-graph/1/model.json',
  'keras3-h5/1/model.h5',
  'keras3-keras/1/model.keras',
];

test.each(FILES)('names %s when it is cut short', async (file) => {
  const bytes = readFileSync(join(models, file));
  const folder = scratchFolder();
  writeFileSync(join(folder, basename(file)), bytes.subarray(0, (bytes.length >> 1) + 1));
  await expect(openServable(folder)).rejects.toMatchObject(failure('invalid', basename(file)));
});

test.each(FILES)('says so when %s is a Git LFS pointer, a web page, or empty', async (file) => {
  const path = join(scratchFolder(), basename(file));
  writeFileSync(path, 'version https://git-lfs.github.com/spec/v1\noid sha256:0a1b\nsize 90387606\n');
  await expect(openServable(dirname(path))).rejects.toMatchObject(failure('invalid', 'git lfs pull'));
  writeFileSync(path, '\n\n<!DOCTYPE html>\n<html lang="en">');
  await expect(openServable(dirname(path))).rejects.toMatchObject(failure('invalid', 'a web page'));
  writeFileSync(path, '');
  await expect(openServable(dirname(path))).rejects.toMatchObject(
    failure('invalid', `"${basename(file)}" is empty`),
  );
});

test('names a damaged graph that is large enough to be read on another thread', async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'saved_model.pb'), Buffer.alloc(2 ** 20, 0xff));
  await expect(openServable(folder)).rejects.toMatchObject(failure('invalid', 'Cannot use saved_model.pb'));
});
