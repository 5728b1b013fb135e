import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { bufferSource } from '../../../gpu-worker/datasets/byte-source.ts';
import { dataPath, score, scoreFile } from '../../support/datasets.ts';
import { describeShared, testdata } from '../../support/shared.ts';

const doubled = (rows) => Array.from({ length: rows }, (_, n) => [6 * n, 6 * n + 2, 6 * n + 4]);
const read = (name) => readFileSync(dataPath(name));
const TINY = [
  [
    [0, 20, 40],
    [60, 80, 100],
  ],
  [
    [120, 140, 160],
    [180, 200, 220],
  ],
];

describe.each([
  'float32.npy',
  'float16.npy',
  'big-endian.npy',
  'fortran.npy',
  'arrays.npz',
  'savetxt.txt',
  'lists-default.parquet',
  'lists-small-pages.parquet',
  'lists-version-2.parquet',
  'lists-brotli.parquet',
  'lists-lz4.parquet',
  'lists-plain.parquet',
  'wide.parquet',
  'vectors.tfrecord',
  'vectors-gzip.tfrecord',
  'vectors-zlib.tfrecord',
])('%s', (name) => {
  const expected = JSON.stringify(doubled(name === 'float16.npy' ? 600 : 1000).map((row, n) => [n, row]));
  const numbered = ({ lines }) => JSON.stringify(lines.map(({ record, prediction }) => [record, prediction]));

  test('gives every row once, in order, from several shards', async () => {
    const scored = await scoreFile('vector', name, { output: 'jsonl', shardRecords: 130 });
    expect(numbered(scored)).toBe(expected);
    expect(scored.shards).toBeGreaterThan(4);
  });

  test('gives the same when it is gzipped, piped and nameless', async () => {
    expect(numbered(await score('vector', gzipSync(read(name)), { output: 'jsonl', piped: 999 }))).toBe(
      expected,
    );
  });
});

test.each([
  ['one-instance.npy', 'vector', [[6, 8, 10]]],
  ['pairs.npy', 'add', [3, 7]],
  ['words.npy', 'echo', ['green', 'né😀']],
  [
    'fortran-images.npy',
    'pixels',
    [0, 12].map((first) => TINY.map((row) => row.map((pixel) => pixel.map((level) => first + level / 20)))),
  ],
  ['0.pb', 'vector', doubled(2)],
  ['nauta.tfrecord', 'vector', doubled(2)],
  ['table.zip', 'add', [3, 7]],
  ['table.tar.gz', 'add', [3, 7]],
  ['empty.parquet', 'kinds', []],
  ['tiny.webp', 'pixels', [TINY]],
  ['tiny.png', 'echo', [{ b64: read('tiny.png').toString('base64') }]],
  ['pictures.parquet', 'echo', [{ b64: read('tiny.png').toString('base64') }]],
])('reads %s for the model %s', async (name, model, expected) => {
  const { predictions, errors } = await scoreFile(model, name, { output: 'jsonl' });
  expect({ predictions, errors }).toEqual({ predictions: expected, errors: [] });
});

test('the fields of an array, and the arrays of an archive, are columns', async () => {
  expect((await scoreFile('add', 'structured.npy')).lines).toEqual([
    { record: 0, id: '007', prediction: 3 },
    { record: 1, id: '008', prediction: 7 },
  ]);
  const { text, layout } = await scoreFile('vector', 'arrays.npz');
  expect(text).toContain('{"record":1,"id":1152921504606846977,"prediction":[6.0,8.0,10.0]}');
  expect(layout.notes).toEqual(['Left out, since the inputs have 1000 rows: "classes" has 2 rows.']);
});

test('a model that parses examples gets them whole, and one that it refuses fails alone', async () => {
  const { lines, errors } = await scoreFile('examples', 'examples.tfrecord');
  expect(lines).toEqual([
    { record: 0, id: 'r1', prediction: 3 },
    { record: 2, prediction: 10.5 },
  ]);
  expect(errors).toEqual([{ record: 1, error: expect.stringContaining('a (data type: float) is required') }]);
});

test('a TFRecord whose data fails its checksum fails alone', async () => {
  const content = read('vectors.tfrecord');
  content[content.length - 6] ^= 1;
  const { lines, errors } = await score('vector', content);
  expect(errors).toEqual([{ record: 999, error: 'The record is damaged: it fails its checksum.' }]);
  expect(lines.length).toBe(999);
});

test.each(['images.zip', 'images.tar.gz'])('each file in %s is a record, named by its path', async (name) => {
  const { lines, errors } = await scoreFile('pixels', name, { shardRecords: 3 });
  expect(lines).toEqual([
    { record: 1, id: 'set/chat é.png', prediction: TINY },
    { record: 3, id: '../b.webp', prediction: TINY },
  ]);
  expect(errors).toEqual([
    { record: 0, id: 'labels.csv', error: expect.stringContaining('a data set, not one record') },
    { record: 2, id: 'set/cut.png', error: expect.stringContaining('damaged or cut short') },
  ]);
});

test.each([
  ['shades', 'images.zip', /does not say how pixels were scaled.*range: \[0, 1\]/],
  ['vector', 'objects.npy', /pickled Python objects/],
  ['add', 'uneven.npz', /arrays differ in length/],
  ['add', 'workbook.xlsx', /Save the sheet as CSV/],
])('the model %s refuses %s, and says why', async (model, name, message) => {
  await expect(scoreFile(model, name)).rejects.toThrow(message);
});

const WHOLE_FILES = [
  ['vector', 'float32.npy'],
  ['vector', 'arrays.npz'],
  ['vector', 'lists-small-pages.parquet'],
  ['vector', 'vectors.tfrecord'],
  ['pixels', 'images.zip'],
  ['pixels', 'images.tar.gz'],
];

test.each(WHOLE_FILES)('%s: %s is refused when it is cut short', async (model, name) => {
  await expect(score(model, read(name).subarray(0, -30))).rejects.toMatchObject({
    kind: 'invalid',
    message: expect.stringContaining('cut short'),
  });
});

test.each(WHOLE_FILES)('%s: a failure of the storage is never blamed on %s', async (model, name) => {
  const outage = new Error('connection reset');
  const file = bufferSource(name, read(name));
  for (let failing = 0; ; failing++) {
    let reads = 0;
    async function* flaky(start, end) {
      if (reads++ === failing) throw outage;
      yield* file.read(start, end);
    }
    const outcome = await score(model, { ...file, read: flaky }).catch((error) => error);
    if (reads <= failing) break;
    expect(outcome).toBe(outage);
  }
});

describeShared("other projects' files", () => {
  test.each(['test.csv', 'test.json', 'test-gcloud.jsons'])("SageMaker's %s", async (name) => {
    const model = testdata('tf-serving/saved_model_half_plus_three');
    const scored = await score(model, readFileSync(testdata('sagemaker-inputs', name)), {
      name,
      output: 'jsonl',
    });
    expect(scored.predictions).toEqual(Array(10).fill([3.5, 4, 5.5]));
  });
});
