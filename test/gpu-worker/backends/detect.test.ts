/** What a listing alone tells. None of these files exists. */
import { expect, test } from '@jest/globals';
import { backendOf, detectModel } from '../../../gpu-worker/backends/load-model.ts';
import { failure } from '../../support/loaded-models.ts';

const MiB = 2 ** 20;
const listing = (paths) => paths.split(' ').map((path) => ({ path, sizeBytes: 1 }));
const detect = (paths, filename) => detectModel(listing(paths), { filename });

test.each([
  ['saved_model.pb fingerprint.pb variables/variables.index', 'savedmodel', '.', 'tensorflow'],
  ['model.savedmodel/saved_model.pb', 'savedmodel', 'model.savedmodel', 'tensorflow'],
  ['model.graphdef other.pb', 'graphdef', 'model.graphdef', 'tensorflow'],
  ['frozen.pb keras_metadata.pb', 'graphdef', 'frozen.pb', 'tensorflow'],
  ['Classifier.ONNX ._Classifier.ONNX old/other.onnx', 'onnx', 'Classifier.ONNX', 'host'],
  ['model.onnx/net.onnx model.onnx/weights other.onnx', 'onnx', 'model.onnx/net.onnx', 'host'],
  ['net.keras', 'keras', 'net.keras', 'host'],
  ['model.json group1-shard1of1.bin', 'tfjs', 'model.json', 'host'],
  ['net.pth', 'pytorch', 'net.pth', 'host'],
  ['export.tgz', 'archive', 'export.tgz', 'host'],
])('%s is a model for the %s backend, at %s', (paths, backend, path, runsIn) => {
  expect(detect(paths)).toMatchObject({ backend, path, runsIn, devices: ['cpu', 'gpu'] });
});

test.each([
  'model.tflite',
  'model.plan',
  'net.safetensors',
  'saved_model.pbtxt',
  'export.meta',
  'checkpoint',
])('%s is recognized, and runs on no device', (path) =>
  expect(detect(path)).toMatchObject({ backend: 'unsupported', path, devices: [] }),
);

test.each(['notes.txt', 'fingerprint.pb', '.hidden.onnx', '1/model.onnx 2/saved_model.pb', 'folder.onnx/'])(
  '%s is no model',
  (paths) => expect(detect(paths)).toBeUndefined(),
);

test('of several formats in one folder, the order of the listing does not decide', () => {
  const paths = 'saved_model.pb model.onnx model.h5 model.json frozen.pb model.tar.gz model.pt'.split(' ');
  const winners = paths.map((_, index) => detect(paths.slice(index).reverse().join(' ')).backend);
  expect(winners).toEqual(['savedmodel', 'onnx', 'keras', 'tfjs', 'graphdef', 'archive', 'pytorch']);
});

test.each([
  ['onnx/b.onnx', 'onnx', 'onnx/b.onnx'],
  ['./onnx/', 'onnx', 'onnx/b.onnx'],
  ['export', 'savedmodel', 'export'],
  ['export/saved_model.pb', 'savedmodel', 'export'],
  ['mymodel', 'unknown', 'mymodel'],
  ['missing.onnx', undefined, undefined],
  ['../a.onnx', undefined, undefined],
])('the filename %s chooses %s', (filename, backend, path) => {
  const candidate = detect('saved_model.pb a.onnx onnx/b.onnx export/saved_model.pb mymodel', filename);
  expect([candidate?.backend, candidate?.path]).toEqual([backend, path]);
});

test('two files that could each be the model fail its load, with no file read', async () => {
  await expect(detect('b.onnx a.onnx').load('unused', {})).rejects.toMatchObject(
    failure('invalid', 'Any of "a.onnx", "b.onnx" could be the model'),
  );
});

test.each([
  'saved_model.pb variables/variables.index assets/table.h5 assets.extra/tf_serving_warmup_requests ops.so',
  'model.onnx model.onnx_data weights.bin model.safetensors tokenizer.json labels.txt model.yaml',
  'model.h5 model.json',
  'model.json group1-shard1of2.bin shards/2',
  'frozen.pb ops/custom.so',
])("all of %s is fetched, and no other format's weights", (paths) => {
  const { files } = detect(`${paths} pytorch_model.bin model.tflite onnx/model_int8.onnx old/tf_model.h5`);
  expect(files).toEqual(listing(paths));
});

test('memory is a quarter more than the fetched files, and 16 MiB', () => {
  const sizes = { 'model.onnx': 16, 'model.onnx_data': 64, 'pytorch_model.bin': 80 };
  const { memory } = detectModel(
    Object.entries(sizes).map(([path, size]) => ({ path, sizeBytes: size * MiB })),
  );
  expect(memory).toEqual({ hostBytes: 116 * MiB, gpuBytes: 116 * MiB });
});

test("a model's format leads to its backend's facts", () => {
  expect(backendOf({ format: 'onnx' })).toMatchObject({
    canDisableTf32: true,
    triton: { platform: 'onnxruntime_onnx' },
  });
  expect(backendOf({ format: 'ensemble' })).toBeUndefined();
});
