import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { openModel } from '../../../gpu-worker/repository/open-model.ts';
import { configuredModels } from '../../support/configured-models.ts';
import { model, modelPath, score } from '../../support/datasets.ts';
import { silentLog } from '../../support/job-driver.ts';
import { fixtures } from '../../support/python.ts';
import { answerOf, scoreTable, tableModel } from '../../support/tables.ts';
import { serve } from '../../support/tensorlane.ts';

const soundModels = fixtures('sound-models');
const CUSTOMER = { age: 31, income: 40.5, tenure: 2, plan: 'pro' };
const repository = configuredModels({
  sk: [tableModel('sk'), 'defaults: {country: US}'],
  xgb: [tableModel('xgb'), 'defaults: {input: .nan}\nbatch: {columns: {input: [age, income, tenure]}}'],
  strict: [tableModel('xgb')],
  sum: [tableModel('sum'), 'defaults: {b: 10}'],
  weighted: [tableModel('weighted'), 'defaults: {b: [2]}'],
  scaled: [tableModel('scaled')],
  vector: [modelPath('vector'), 'defaults: {v: [1, null, 3]}'],
  rowsum: [modelPath('rowsum'), 'defaults: {x: 100}'],
  examples: [modelPath('examples'), 'defaults: {n: 5}'],
});

let server;
beforeAll(async () => {
  server = await serve([repository]);
});
const predict = async (name, body) => (await server.call(`/v1/models/${name}:predict`, body)).json;

describe('instances get the same answers live and in a file', () => {
  test.each([
    [
      'a null among the values of one input',
      'xgb',
      ['[31,null,2]', '[31,40,2]'],
      ['nan', '40'].map((key) => answerOf('xgb', key)),
    ],
    ['NaN, with no default', 'strict', ['[31,NaN,2]'], [answerOf('xgb', 'nan')]],
    [
      'keys that are the columns of one input',
      'xgb',
      ['{"tenure":2,"income":40,"age":31}', '{"age":31,"tenure":2}', '{"input":[31,0,2]}'],
      ['40', 'nan', '0'].map((key) => answerOf('xgb', key)),
    ],
    [
      'plain records for inputs of [-1,1]',
      'sk',
      [{ country: 'DE' }, {}, { country: null }].map((more) => JSON.stringify({ ...CUSTOMER, ...more })),
      ['DE', 'US', 'US'].map((key) => answerOf('sk', key)),
    ],
    [
      "pandas' NaN for missing text",
      'sk',
      [JSON.stringify(CUSTOMER).replace('}', ',"country":NaN}')],
      [answerOf('sk', 'US')],
    ],
    [
      'bare values for a graph that needs the axis',
      'weighted',
      ['{"a":1,"b":3}', '{"a":2,"b":4}'],
      [[31], [42]],
    ],
    ['bare values for a graph that answers in kind', 'sum', ['{"a":1}', '{"a":2,"b":4}'], [11, 6]],
    [
      'a bare default beside lists',
      'sum',
      ['{"a":[1]}', '{"a":[2],"b":[4]}', '{"a":[3]}'],
      [[11], [6], [13]],
    ],
    ['a list default beside bare values', 'weighted', ['{"a":1}', '{"a":2}'], [[21], [22]]],
    [
      'a bare value beside a row',
      'scaled',
      ['{"v":[1,2],"k":10}', '{"v":[3,4],"k":100}'],
      [
        [10, 20],
        [300, 400],
      ],
    ],
    ['a default for each place', 'vector', ['[null,5,null]'], [[2, 10, 6]]],
    ['one default for a row of any length', 'rowsum', ['[1,null,null,2]'], [203]],
    ['a default for a feature of an example', 'examples', ['{"a":1}'], [6]],
  ])('%s', async (_, name, instances, predictions) => {
    expect(await predict(name, `{"instances":[${instances}]}`)).toEqual({ predictions });
    const path = join(repository, name);
    const { batch } = (await model(path)).config;
    const file = await score(path, instances.join('\n'), { name: 'a.jsonl', batch });
    expect([file.predictions, file.errors]).toEqual([predictions, []]);
  });
});

test('gaps in columns take their defaults, over both REST APIs', async () => {
  const rows = [
    [null, 1, 1],
    [2, 2, null],
  ];
  expect(await predict('vector', { inputs: rows })).toEqual({
    outputs: [
      [2, 2, 2],
      [4, 4, 6],
    ],
  });
  const inputs = [{ name: 'v', datatype: 'FP32', data: rows.flat(), shape: [2, 3] }];
  expect((await server.call('/v2/models/vector/infer', { inputs })).json.outputs[0].data).toEqual([
    2, 2, 2, 4, 4, 6,
  ]);
  expect(await predict('weighted', { inputs: { a: [1, 2] } })).toEqual({ outputs: [[21], [22]] });
});

test('a gap with no default is refused with the way to set one', async () => {
  const remedy = 'as in defaults: {input: NaN}';
  expect((await predict('strict', { instances: [[31, null, 2]] })).error).toContain(remedy);
  expect((await predict('vector', { instances: [[1, null, 2]] })).error).toContain('has no value at [1]');
  const { errors } = await score(tableModel('xgb'), 'customer_id,age,income,tenure\nb,31,,2\n');
  expect(errors).toEqual([
    {
      record: 0,
      line: 2,
      extra: { customer_id: 'b' },
      column: 'income',
      error: expect.stringContaining(remedy),
    },
  ]);
});

test("a failed record's gaps are not filled into the next one", async () => {
  const { predictions } = await score(join(repository, 'vector'), '[null,"x",1]\n[7,8,9]\n', {
    name: 'a.jsonl',
  });
  expect(predictions).toEqual([[14, 16, 18]]);
});

test('a tensor of a million empty rows is refused before it is run', async () => {
  const infer = (shape) =>
    server.call('/v2/models/rowsum/infer', { inputs: [{ name: 'x', datatype: 'INT32', shape, data: [] }] });
  expect(await infer([1_000_000, 0])).toMatchObject({
    status: 413,
    text: expect.stringContaining('empty rows'),
  });
  expect((await infer([2, 0])).json.outputs[0].data).toEqual([0, 0]);
});

test.each([
  ['a.csv', 'id,x,b\nr,1,100\ns,2,\nt,3,200\n'],
  ['a.jsonl', '{"x":1,"b":100}\n{"x":2}\n{"x":3,"b":200}\n'],
])('an input that may be left out is fed by the records that have it: %s', async (name, content) => {
  const { predictions } = await score(join(soundModels, 'optional'), content, { name, output: 'jsonl' });
  expect(predictions).toEqual([101, 2, 203]);
});

describe('in a table', () => {
  const options = { output: 'jsonl', config: { defaults: { v: 5 } } };

  test.each(['', ' ', 'NA', 'N/A', '#N/A', 'NULL', 'None', '<NA>', '\\N', 'nan'])(
    'the cell %j reaches XGBoost as a missing value',
    async (cell) => {
      const content = `customer_id,age,income,tenure\na,31,40,2\nb,31,${cell},2\n`;
      const { predictions } = await score(tableModel('xgb'), content, {
        output: 'jsonl',
        config: { defaults: { input: 'NaN' } },
      });
      expect(predictions).toEqual([answerOf('xgb', '40'), answerOf('xgb', 'nan')]);
    },
  );

  test.each([
    [
      'gaps.csv',
      [
        [2, 10, 6],
        [10, 10, 10],
      ],
    ],
    ['gaps.parquet', [[2, 10, 6]]],
    [
      'list-gaps.parquet',
      [
        [2, 10, 6],
        [10, 10, 10],
      ],
    ],
  ])('each gap takes its default: %s', async (name, predictions) => {
    expect((await scoreTable('vector', name, options)).predictions).toEqual(predictions);
  });

  test('with no header, a last column of gaps is still a column', async () => {
    expect((await score('vector', 'a,1,2,\nb,3,4,\n', options)).predictions).toEqual([
      [2, 4, 10],
      [6, 8, 10],
    ]);
  });

  test('a row of gaps that cannot be scored, and has no id, is noted', async () => {
    expect((await score('add', 'a,b\n1,2\n,\n3,4\n')).layout.notes).toEqual([
      expect.stringContaining('all empty'),
    ]);
    expect((await score('add', 'a,b\n1,2\n3,4\n,\n')).layout.notes).toEqual([]);
  });

  test('an empty cell of text takes its default, and is the empty text with none', async () => {
    const texts = async (defaults) =>
      (await score('echo', 'id,text\n1,\n2,NA\n', { output: 'jsonl', config: { defaults } })).predictions;
    expect([await texts({ text: '?' }), await texts({})]).toEqual([
      ['?', 'NA'],
      ['', 'NA'],
    ]);
  });

  test.each([
    ['a.csv', 'a,bee\n1,2\n'],
    ['a.jsonl', '{"a":1,"bee":2}\n'],
    ['a.json', '[{"a":1,"bee":2}]'],
  ])('a column that is wholly absent and defaulted gets a note: %s', async (name, content) => {
    const notes = async (text) =>
      (await score('add', text, { name, config: { defaults: { b: 0 } } })).layout.notes;
    expect(await notes(content)).toEqual([expect.stringContaining('no column "b", so its default was used')]);
    expect(await notes(content.replace('bee', 'b'))).toEqual([]);
  });
});

describe('at load', () => {
  const load = (source, yaml, files?) => model(join(configuredModels({ m: [source, yaml, files] }), 'm'));
  const failure = (...given) => openModel(join(configuredModels({ m: given }), 'm'), { log: silentLog });

  test.each([
    [
      'age: banana',
      /"age" does not fit input "age" float32 \[-1,1\]: the text "banana" is not a valid float32/,
    ],
    ['age: [1, 2]', /it has 2 value\(s\), and one instance has 1/],
    ['age:', /it has no value/],
    ['age: 1e60', /is not a valid float32/],
    ['country: 047', /47 is not text. Put it in quotes/],
    ['contry: US', /is for no input.*Did you mean country\?/],
  ])('the default %j fails, with its line', async (line, message) => {
    const loading = failure(tableModel('sk'), `# Churn\ndefaults:\n  plan: free\n  ${line}\n`);
    await expect(loading).rejects.toThrow(message);
    await expect(loading).rejects.toThrow(/m\/model.yaml, line 4: /);
  });

  test("a default in a version's own file is blamed there", async () => {
    const loading = failure(modelPath('echo64'), 'defaults: {x: 1}', {
      '1/model.yaml': '\ndefaults: {x: .nan}',
    });
    await expect(loading).rejects.toThrow(/1\/model.yaml, line 2: .*NaN is not a valid int64/);
  });

  test('a default for an input that only another version has still loads, as in 0.1.0', async () => {
    expect((await load(modelPath('half'), 'defaults: {weight: 1}')).version).toBe(1);
  });
});
