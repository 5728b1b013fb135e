import { execFile, execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../contracts/installation.ts';
import { bestClass, FASHION_MNIST_DIR, readTestImages, toInstance } from '../../../scripts/fashion-mnist.ts';
import { startDev } from '../../support/dev.ts';
import { dropFolder, jsonLines, parseLines } from '../../support/jobs.ts';
import { fixtures } from '../../support/python.ts';
import { describeWith, testdata } from '../../support/shared.ts';
import { scratchFolder, tensorlane } from '../../support/tensorlane.ts';

const small = fixtures('small-models');
const cwd = scratchFolder();
function write(path, content) {
  mkdirSync(dirname(join(cwd, path)), { recursive: true });
  writeFileSync(join(cwd, path), content);
  return path;
}
const read = (path) => readFileSync(join(cwd, path), 'utf8');
const copy = (from, to) => cpSync(from, join(cwd, to), { recursive: true });

// Version 1 of `calc` halves a number and adds 2. Version 2 gives it back as it is.
copy(join(small, 'half/1'), 'models/calc/1');
copy(join(small, 'echo64/1'), 'models/calc/2');
write('models/calc/model.yaml', 'versions: all\nlabels:\n  old: 1\n');
copy(packagePath('examples/models/fashion-mnist'), 'models/fashion-mnist');
write('four.jsonl', '4\n');

const dev = await startDev(['--models', join(cwd, 'models')], {
  env: { TENSORLANE_BATCH: '{"pollSeconds":1}' },
});
const folder = dropFolder(dev.bucket);
const cli = (line) => tensorlane(line.split(' '), { env: dev.env, cwd });
const predictions = (text) => parseLines(text).map(({ prediction }) => prediction);

describe('tensorlane batch', () => {
  test.each([
    ['', 6],
    [' --model-version 1', 6 * 0.5 + 2],
    [' --label old --signature serving_default', 6 * 0.5 + 2],
  ])('with --wait%s prints only the results on stdout', async (flags, expected) => {
    write('six.jsonl', '6\n');
    const { code, stdout, stderr } = await cli(`batch --model-name calc --data six.jsonl --wait${flags}`);
    expect([code, predictions(stdout)]).toEqual([0, [expected]]);
    expect(stderr).toMatch(/Outcome +1 scored, 0 failed/);
  });

  test('saves errors beside the results, and removes them when a later job has none', async () => {
    const run = (values) =>
      cli(`batch --model-name calc --data ${write('mixed.jsonl', jsonLines(values))} -o saved/`);
    expect((await run([1, 'x', 3])).code).toBe(0);
    expect(predictions(read('saved/mixed.jsonl.out'))).toEqual([1, 3]);
    expect(parseLines(read('saved/mixed.jsonl.errors.jsonl'))).toMatchObject([{ record: 1 }]);
    await run([7]);
    expect(readdirSync(join(cwd, 'saved'))).toEqual(['mixed.jsonl.out']);
  });

  test('makes a folder one named job, whose results keep their paths', async () => {
    write('week/mon.jsonl', '1\n');
    write('week/late/tue.jsonl', '2\n3\n');
    write('week/_SUCCESS', '');
    expect((await cli('batch --model-name calc --data week --name w07 -o week-out')).code).toBe(0);
    expect([
      predictions(read('week-out/mon.jsonl.out')),
      predictions(read('week-out/late/tue.jsonl.out')),
    ]).toEqual([[1], [2, 3]]);
    expect(await folder.record('calc/w07')).toMatchObject({
      modelVersion: 2,
      counts: { records: 3 },
      files: { total: 2, failed: 0 },
    });
    expect(dev.log().match(/batch\/in\/calc\/w07.* succeeded/g)).toHaveLength(1);
  });

  test('names a model given by location after its folder, and keeps it from live calls', async () => {
    copy(join(small, 'half'), 'private');
    await dev.bucket.put('exports/ten.jsonl', '10\n');
    const { stdout } = await cli(
      'batch --model-location private/1 --data s3://tensorlane/exports/ten.jsonl --wait',
    );
    expect(predictions(stdout)).toEqual([7]);
    expect((await folder.record('private/ten.jsonl')).state).toBe('succeeded');
    expect((await dev.call('/v1/models/private:predict', { instances: [1] })).status).toBe(404);
  });

  test.each([
    ['--model-name calc --data missing.csv', '--data is "missing.csv", which does not exist'],
    ['--data four.jsonl', 'Give --model-name'],
    ['--model-name calc --data four.jsonl --signature nope --wait', 'serving_default'],
  ])('%s fails, and says why', async (flags, message) => {
    expect(await cli(`batch ${flags}`)).toEqual({
      code: 1,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
  });
});

test('a job is listed, cancelled, retried and waited for, by command and by route', async () => {
  const id = (await cli('batch --model-name later --data four.jsonl')).stdout.trim();
  await folder.until('later/four.jsonl', ({ stage }) => stage === 'waiting');
  expect((await cli(`jobs show ${id}`)).stdout).toMatch(/Reason +Waiting for the model/);
  expect((await cli(`jobs cancel ${id}`)).stdout).toMatch(/Status +cancelled/);
  expect((await cli('jobs --model later')).stdout).toMatch(
    new RegExp(`^ID .*\n${id} +later +four.jsonl +cancelled .*\n$`),
  );

  await dev.upload(join(small, 'half'), 'models/later');
  expect((await dev.call(`/v1/jobs/${id}:retry`, '')).json).toMatchObject({ id, attempt: 2 });
  expect(predictions((await cli(`jobs wait ${id}`)).stdout)).toEqual([4]);
  expect((await dev.call('/v1/jobs?limit=1')).json.jobs).toMatchObject([{ id, state: 'succeeded' }]);
  expect(await cli(`jobs retry ${id}`)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('has succeeded'),
  });
});

test('the drop-folder example scores an archive of pictures', async () => {
  const archive = join(cwd, 'clothes.tar');
  execFileSync('tar', [
    '-cf',
    archive,
    '-C',
    packagePath('examples/fashion-mnist/images'),
    'bag.png',
    'trouser.png',
  ]);
  const args = ['--import', 'tsx', 'examples/drop-folder/score.ts', 'tensorlane', 'fashion-mnist', archive];
  const { stdout } = await promisify(execFile)(process.execPath, args, {
    cwd: packagePath('.'),
    env: { ...process.env, ...dev.env },
  });
  expect(stdout.trimEnd().split('\n')).toEqual([
    expect.stringMatching(/"id":"bag.png".*?\["bag"/i),
    expect.stringMatching(/"id":"trouser.png".*?\["trouser"/i),
  ]);
});

describeWith([testdata(), FASHION_MNIST_DIR], 'the drop folder of a running dev', () => {
  test('gets 8,808 of the 10,000 Fashion-MNIST test images right with buckets on, as TensorFlow does in Python', async () => {
    const images = readTestImages();
    await dev.bucket.put('models/mnist/model.yaml', 'batching: {buckets: [1, 24, 96]}');
    await dev.upload(testdata('fashion-mnist-model'), 'models/mnist');
    const job = await folder.run('mnist/test.jsonl', jsonLines(images.map(toInstance)));
    expect(job).toMatchObject({ state: 'succeeded', counts: { records: 10_000, failed: 0 } });
    const results = parseLines(await folder.results('mnist/test.jsonl'));
    expect(results.every(({ record }, index) => record === index)).toBe(true);
    expect(
      results.filter(({ prediction }, index) => bestClass(prediction) === images[index].label),
    ).toHaveLength(8808);
    expect(results[0].prediction[9]).toBeCloseTo(0.873646, 5);
    expect(dev.log()).toMatch(/mnist version 1: .* warmed up for batches of 1, 24, 96/);
  });
});
