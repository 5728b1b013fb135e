import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { findModels } from '../../../gpu-worker/repository/layout.ts';
import { normalizeLocation } from '../../../gpu-worker/repository/stores/store.ts';
import { startAws } from '../../support/aws.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

let aws: Awaited<ReturnType<typeof startAws>>;
let prefixes = 0;
beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});

async function onDisk(paths) {
  const root = join(scratchFolder(), 'top');
  for (const path of paths) {
    mkdirSync(path.endsWith('/') ? join(root, path) : dirname(join(root, path)), { recursive: true });
    if (!path.endsWith('/')) writeFileSync(join(root, path), 'x');
  }
  return root;
}

async function inS3(paths, empty = []) {
  const prefix = `${prefixes++}x/top`;
  for (const path of paths)
    await aws.bucket.put(`${prefix}/${path}`, path.endsWith('/') || empty.includes(path) ? '' : 'x');
  return `s3://${aws.bucket.name}/${prefix}`;
}

/** Each version as `name/number: its files`. */
async function find(location, place = {}) {
  const models = await findModels({ location: normalizeLocation(location), ...place });
  return models.flatMap(({ name, versions }) =>
    versions.map(({ version, files }) => `${name}/${version}: ${files.map(({ path }) => path).join(' ')}`),
  );
}

const TRITON = ['m/config.pbtxt', 'm/3/model.savedmodel/saved_model.pb', 'n/1/model.onnx'];
const SERVING = [
  'm/007/saved_model.pb',
  'm/007/variables/v',
  'm/12/saved_model.pb',
  'm/temp-13/saved_model.pb',
];

describe.each([
  ['a folder', onDisk],
  ['S3', inS3],
])('in %s, finds', (_, store) => {
  test.each([
    ['a repository', TRITON, '', ['m/3: model.savedmodel/saved_model.pb', 'n/1: model.onnx']],
    ["a model's versions", SERVING, '/m/', ['m/12: saved_model.pb', 'm/7: saved_model.pb variables/v']],
    [
      'a repository with stray files at its top',
      ['cache.pkl', 'model.py', 'model.txt', 'python.lock', 'm/model.onnx'],
      '',
      ['m/1: model.onnx'],
    ],
    [
      'a model with a stray pickle in a numbered folder below it',
      ['cache/1/x.pkl', 'model.onnx'],
      '',
      ['top/1: cache/1/x.pkl model.onnx'],
    ],
    ['table models beside a stray pickle', ['a.pkl', 'm/model.joblib'], '', ['m/1: model.joblib']],
    ['a table model beside its data', ['data/a.pkl', 'model.pkl'], '', ['top/1: data/a.pkl model.pkl']],
    ['an MLflow folder', ['MLmodel', 'data/model.pth'], '', ['top/1: MLmodel data/model.pth']],
    [
      'a pickle, and the code and packages that it may need',
      ['churn.joblib', 'data.csv', 'other.joblib', 'requirements.txt', 'steps.py'],
      '/churn.joblib',
      ['churn/1: churn.joblib requirements.txt steps.py'],
    ],
    [
      'an ONNX file, and no code',
      ['net.onnx', 'requirements.txt', 'train.py'],
      '/net.onnx',
      ['net/1: net.onnx'],
    ],
    ['a version folder', SERVING, '/m/007', ['m/7: saved_model.pb variables/v']],
    ['saved_model.pb', SERVING, '/m/007/saved_model.pb', ['m/7: saved_model.pb variables/v']],
    ['model.savedmodel', TRITON, '/m/3/model.savedmodel', ['m/3: model.savedmodel/saved_model.pb']],
    ["a version's file", TRITON, '/n/1/model.onnx', ['n/1: model.onnx']],
    [
      'a file and its weights',
      ['net.onnx', 'net.onnx_data', 'other.onnx'],
      '/net.onnx',
      ['net/1: net.onnx net.onnx_data'],
    ],
    [
      'model.json and its shards',
      ['a.bin', 'model.json', 'notes.txt'],
      '/model.json',
      ['top/1: a.bin model.json'],
    ],
    ['models beside a stray archive', ['a/model.onnx', 'backup.tar'], '', ['a/1: model.onnx']],
    ['a bare export', ['saved_model.pb', 'assets/1/a.pb'], '', ['top/1: assets/1/a.pb saved_model.pb']],
    [
      'models with no version folder',
      ['a/model.onnx', 'b/saved_model.pb'],
      '',
      ['a/1: model.onnx', 'b/1: saved_model.pb'],
    ],
    ['a model named by a number', ['2024/1/model.onnx'], '', ['2024/1: model.onnx']],
    ['a model beside a stray file', ['m/1/model.onnx', 'old.onnx'], '', ['m/1: model.onnx']],
    ['versions beside a backup', ['1/model.onnx', 'backup/1/model.onnx'], '', ['top/1: model.onnx']],
    ['the later of two equal numbers', ['01/a.onnx', '1/b.onnx'], '', ['top/1: b.onnx']],
    ['a folder with a dot in its name', ['v1.5/2/model.onnx'], '/v1.5', ['v1.5/2: model.onnx']],
    [
      'a Hugging Face snapshot',
      ['onnx/model.onnx', 'tokenizer.json'],
      '',
      ['top/1: onnx/model.onnx tokenizer.json'],
    ],
    [
      'no litter',
      ['m/1/model.onnx', 'm/1/._model.onnx', '.git/1/a.pb', '__MACOSX/1/a.pb'],
      '',
      ['m/1: model.onnx'],
    ],
  ])('%s', async (_, paths, inside, expected) => {
    expect(await find((await store(paths)) + inside)).toEqual(expected);
  });

  test("a version's settings in the folder above it", async () => {
    const [model] = await findModels({ location: `${await store(TRITON)}/m/3` });
    expect(model.files.map(({ path }) => path)).toEqual(['config.pbtxt']);
  });

  test('every model of a repository, though one was uploaded without a name', async () => {
    const location = await store(['1/model.onnx', 'm/1/model.onnx']);
    expect(await find(location, { repository: true })).toContain('m/1: model.onnx');
  });
});

test('links are followed, and a loop of them ends', async () => {
  const root = await onDisk(['.data/export/model.onnx', 'm/']);
  symlinkSync(join(root, '.data/export'), join(root, 'm/1'));
  symlinkSync(root, join(root, 'm/1/loop'));
  symlinkSync(join(root, 'nowhere'), join(root, 'm/2'));
  expect(await find(root)).toEqual(['m/1: model.onnx']);
});

describe('S3 keys are not a file system', () => {
  test('folder markers are ignored, and a prefix ends at a slash', async () => {
    const paths = [
      'half/',
      'half/1/',
      'half/1/model.onnx',
      'half-old/1/model.onnx',
      'half/1/assets',
      'half/1/assets/a/b',
      'half/1_$folder$',
    ];
    const root = await inS3(paths, ['half/1/assets']);
    expect(await find(`${root}/half`)).toEqual(['half/1: assets/a/b model.onnx']);
    expect(await find(`${root}/half/`)).toEqual(['half/1: assets/a/b model.onnx']);
  });

  test('a key cannot lead out of its folder', async () => {
    expect(await find(await inS3(['1/model.onnx', '1/../../escape', '1//double']))).toEqual([
      'top/1: model.onnx',
    ]);
  });
});
