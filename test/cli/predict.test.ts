import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import { dataPath, modelPath } from '../support/datasets.ts';
import { parseLines } from '../support/jobs.ts';
import { expectClose } from '../support/loaded-models.ts';
import { fixtures } from '../support/python.ts';
import { scratchFolder, serve, tensorlane } from '../support/tensorlane.ts';

const oldExports = fixtures('model-formats');

function folderOf(files) {
  const folder = scratchFolder();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

test('results go to stdout; a bad record, with its line and column, and the counts go to stderr', async () => {
  const input = 'id,a,b\nr1,1,2\nr2,oops,2\nr3,3,4\n';
  expect(await tensorlane(['predict', modelPath('add'), '-'], { input })).toEqual({
    code: 1,
    stdout: '{"record":0,"id":"r1","prediction":3.0}\n{"record":2,"id":"r3","prediction":7.0}\n',
    stderr:
      '{"record":1,"line":3,"id":"r2","column":"a","error":"Column \\"a\\": \\"oops\\" is not a number."}\n' +
      '2 done, 1 failed\n',
  });
});

test('in a folder, each file gets the results that a job would write, and one that cannot be read fails alone', async () => {
  const table = 'id,a,b\n007,1,2\n008,3,4\n';
  const cwd = folderOf({
    'in/a.csv': gzipSync(table),
    'in/cut.csv': gzipSync(table).subarray(0, -9),
    'in/more/b.csv.gz': table,
    'in/formula.csv': 'id,a,b\n=1+1,1,2\n',
    'in/.hidden': 'x',
    'in/_SUCCESS': '',
  });
  const { code, stderr } = await tensorlane(['predict', modelPath('add'), 'in', '-o', 'out'], { cwd });
  expect(code).toBe(1);
  expect(stderr).toMatch(/^error: "cut.csv": The gzip file is damaged or cut short.*\n5 done, 0 failed\n$/);
  const out = join(cwd, 'out');
  expect(readdirSync(out, { recursive: true }).sort()).toEqual([
    'a.csv.out',
    'formula.csv.out',
    'more',
    'more/b.csv.gz.out',
  ]);
  expect(
    ['a.csv.out', 'more/b.csv.gz.out', 'formula.csv.out'].map((path) =>
      readFileSync(join(out, path), 'utf8'),
    ),
  ).toEqual(['id,y\n007,3\n008,7\n', 'id,y\n007,3\n008,7\n', "id,y\n'=1+1,3\n"]);
});

test('flags choose the version by its label, and go over the settings of model.yaml', async () => {
  const cwd = folderOf({
    'm/model.yaml': 'labels: { old: 1 }\nversions: all\nbatch: { decimal: ".", escape_formulas: true }\n',
    'a.csv': 'id;a;b\n=A1;1.000;2\n',
  });
  cpSync(join(modelPath('add'), '1'), join(cwd, 'm/1'), { recursive: true });
  cpSync(join(modelPath('half'), '1'), join(cwd, 'm/2'), { recursive: true });
  const flags = [
    '--label',
    'old',
    '--signature',
    'serving_default',
    '--decimal',
    ',',
    '--no-escape-formulas',
  ];
  expect(await tensorlane(['predict', 'm', 'a.csv', '-o', 'b.csv', ...flags], { cwd })).toEqual({
    code: 0,
    stdout: '',
    stderr: '1 done, 0 failed\n',
  });
  expect(readFileSync(join(cwd, 'b.csv'), 'utf8')).toBe('id;y\n=A1;1002\n');
});

test('the data is never overwritten, and a file that breaks off leaves no results', async () => {
  const cwd = folderOf({ 'a.json': '[[1,2,3],[4,' });
  const predict = (output) => tensorlane(['predict', modelPath('vector'), 'a.json', '-o', output], { cwd });
  expect(await predict('./a.json')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('would overwrite'),
  });
  expect(await predict('b.jsonl')).toMatchObject({ code: 1, stderr: expect.stringContaining('cut short') });
  expect(readdirSync(cwd)).toEqual(['a.json']);
});

test('a name in an archive is only an id, wherever it points', async () => {
  const cwd = folderOf({ 'in/images.zip': readFileSync(dataPath('images.zip')) });
  await tensorlane(['predict', modelPath('pixels'), 'images.zip', '-o', 'out/'], { cwd: join(cwd, 'in') });
  expect(readdirSync(cwd, { recursive: true }).sort()).toEqual([
    'in',
    'in/images.zip',
    'in/out',
    'in/out/images.zip.out',
  ]);
  expect(parseLines(readFileSync(join(cwd, 'in/out/images.zip.out'), 'utf8')).at(-1).id).toBe('../b.webp');
});

test("an old iris classifier, with a lookup table and another tag, gives a CSV the server's answer", async () => {
  const lines = ['setosa,5.1,3.5,1.4,0.2', 'versicolor,5.7,2.8,4.1,1.3', 'virginica,6.7,3.1,5.6,2.4'];
  const cwd = folderOf({ 'eval.csv': `${lines.join('\n')}\n` });
  const instancesFor = {
    iris: lines.map((line) => line.split(',').slice(1).map(Number)),
    'iris-lines': lines,
  };
  for (const name of Object.keys(instancesFor))
    cpSync(join(oldExports, name), join(cwd, 'models', name), { recursive: true });
  const server = await serve([join(cwd, 'models')]);

  for (const [name, instances] of Object.entries(instancesFor)) {
    const { code, stdout } = await tensorlane(['predict', `models/${name}`, 'eval.csv'], { cwd });
    const predictions = parseLines(stdout).map(({ prediction }) => prediction);
    expect(code).toBe(0);
    expect(predictions.map(({ label }) => label)).toEqual(['setosa', 'versicolor', 'virginica']);
    // The last digit of a softmax depends on the size of its batch.
    expectClose({ predictions }, (await server.call(`/v1/models/${name}:predict`, { instances })).json);
  }
});
