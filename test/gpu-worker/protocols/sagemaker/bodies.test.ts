import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { findEndpoint } from '../../../../contracts/http/sagemaker.ts';
import { fixtures } from '../../../support/python.ts';
import { invoke, loadNpy, saveNpy } from '../../../support/sagemaker.ts';
import { tablePython } from '../../../support/table-python.ts';
import { scratchFolder, serve } from '../../../support/tensorlane.ts';

const python = await tablePython();
const models = scratchFolder();
for (const name of ['half', 'add', 'rowsum', 'vocab', 'echo64'])
  cpSync(join(fixtures('small-models'), name), join(models, name), { recursive: true });
mkdirSync(join(models, 'same/1'), { recursive: true });
writeFileSync(join(models, 'same/1/model.py'), 'def predict(instances):\n    return instances\n');
const server = await serve([models], { env: { TENSORLANE_PYTHON: python } });

const [CSV, JSON_TYPE, LINES, NPY] = [
  'text/csv',
  'application/json',
  'application/jsonlines',
  'application/x-npy',
];

test.each([
  ['half', CSV, '+1\r\n.5\r\n002.\r\n1e1\r\n\r\n', '[2.5,2.25,3.0,7.0]'],
  ['half', JSON_TYPE, '[2, 4]', '[3.0,4.0]'],
  ['half', JSON_TYPE, '2', '[3.0]'],
  ['add', `${CSV}; charset=utf-8`, '\ufeffb, a\n1,2', '[3.0]'],
  ['add', JSON_TYPE, '{"a":1,"b":2}', '[3.0]'],
  ['rowsum', CSV, '1,2,3\n4,5,6', '[6,15]'],
  ['rowsum', CSV, '1\n2', '[1,2]'],
  ['rowsum', JSON_TYPE, '[1,2,3]', '[6]'],
  ['rowsum', JSON_TYPE, '[[1,2],[3,4]]', '[3,7]'],
  ['rowsum', LINES, '[1,2]\n[3,4]\n', '[3,7]'],
  ['echo64', CSV, '9007199254740993', '[9007199254740993]'],
  ['vocab', CSV, 'x\n"green"\n"a,""b""\nc"\nblue', '[-1,1,-1,2]'],
  ['vocab', JSON_TYPE, '["red","blue"]', '[0,2]'],
  ['vocab', 'application/x-text', 'green', '[1]'],
  ['same', CSV, '1.5,007,,"a,b"', '[[1.5,"007",null,"a,b"]]'],
  ['same', LINES, '{"a":1}\n"b"', '[{"a":1},"b"]'],
])('%s reads %s %j', async (model, type, body, predictions) => {
  expect((await invoke(server, model, body, type)).text).toBe(`{"predictions":${predictions}}`);
});

test.each([
  ['half', CSV, '', 'empty'],
  ['half', CSV, '1\n\n2', 'instances[1]'],
  ['half', CSV, '1;5', '1;5'],
  ['add', CSV, '1,2\n3', 'Row 2 has 1 values'],
  ['add', CSV, 'a,b,c\n1,2,3', '"c" is not an input'],
  ['vocab', CSV, '"red\ngreen', 'not closed'],
  ['half', 'application/x-recordio-protobuf', 'abc', 'ContentType is'],
  ['half', NPY, 'not an array at all', '.npy format'],
])('%s refuses %s %j', async (model, type, body, words) => {
  const { status, json } = await invoke(server, model, body, type);
  expect([status, json.OriginalStatusCode, json.OriginalMessage]).toEqual([
    424,
    400,
    expect.stringContaining(words),
  ]);
});

test("NumPy's arrays are read in any order and type, and NumPy reads the answers", async () => {
  const [fortran, flat, pair, words, fraction, objects] = saveNpy(
    python,
    'np.asfortranarray(np.arange(6).reshape(2,3).astype(">i8"))',
    'np.array([1,2,3])',
    'np.array([[1.,2],[3,4]])',
    'np.array(["blue","é"])',
    'np.array([[1.5]])',
    'np.array([1,"a"],dtype=object)',
  );
  const answer = async (model, body) => loadNpy(python, (await invoke(server, model, body, NPY, NPY)).bytes);
  expect(await answer('rowsum', fortran)).toEqual(['int32', [3, 12]]);
  expect(await answer('rowsum', flat)).toEqual(['int32', [6]]);
  expect(await answer('half', flat)).toEqual(['float32', [2.5, 3, 3.5]]);
  expect(await answer('add', pair)).toEqual(['float32', [3, 7]]);
  expect(await answer('vocab', words)).toEqual(['int64', [2, -1]]);
  expect(await answer('same', words)).toEqual(['str128', ['blue', 'é']]);
  expect(await answer('same', pair)).toEqual([
    'float64',
    [
      [1, 2],
      [3, 4],
    ],
  ]);
  for (const [body, reason] of [
    [fraction, 'not a valid int32'],
    [objects, 'pickled'],
    [fortran.subarray(0, -1), 'its header says'],
  ])
    expect((await invoke(server, 'rowsum', body, NPY)).json.error).toContain(reason);
});

test('Accept is met by its best entry, or refused', async () => {
  expect(await invoke(server, 'half', '2', CSV, 'a/b, application/json;q=0.5, text/csv')).toMatchObject({
    type: CSV,
    text: '3.0\n',
  });
  expect((await invoke(server, 'same', '[{"a":[1,2],"b":"x,\\"y"}]', JSON_TYPE, CSV)).text).toBe(
    '1,2,"x,""y"\n',
  );
  expect((await invoke(server, 'half', '2', CSV, 'a/b')).json.error).toContain('Accept is "a/b"');
});

test('a large answer has every row', async () => {
  const numbers = Array.from({ length: 20_000 }, (_, index) => index * 2);
  const { text } = await invoke(server, 'half', numbers.join('\n'), CSV, CSV);
  expect(text.trim().split('\n').map(Number)).toEqual(numbers.map((x) => x / 2 + 2));
});

test('an exact name wins, and a name that fits two models is refused', () => {
  expect(findEndpoint('a-b', ['a_b', 'a-b'])).toBe('a-b');
  expect(findEndpoint('A-b', ['a_b', 'ab'])).toBe('a_b');
  expect(() => findEndpoint('a-b', ['a_b', 'a.b'])).toThrow('any of the models "a_b", "a.b"');
});
