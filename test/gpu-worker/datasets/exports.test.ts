import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { score } from '../../support/datasets.ts';
import { propertyRuns } from '../../support/property.ts';
import { scoreTable, tableModel } from '../../support/tables.ts';

const predict = (model, content, options?) =>
  score(model, content, { name: 'a.csv', output: 'jsonl', ...options });
const config = { defaults: { a: 10 } };

describe('pandas', () => {
  test.each(['columns', 'index', 'split', 'table', 'records', 'indented'])(
    'to_json is read as rows: %s',
    async (name) => {
      for (const piped of [0, 7]) {
        expect((await scoreTable('add', `${name}.json`, { config, piped })).lines).toEqual([
          { record: 0, id: '007', extra: { town: 'Oslo' }, prediction: 3.5 },
          { record: 1, id: '008', extra: { town: null }, prediction: 14 },
        ]);
      }
    },
  );

  test('an index of labels is carried', async () => {
    const { lines } = await scoreTable('add', 'labelled.json', { config });
    expect(lines.map(({ extra }) => extra.index)).toEqual(['007', '008']);
  });

  test('a table whose columns name no input is refused with its form and the remedy', async () => {
    await expect(scoreTable('half', 'columns.json')).rejects.toThrow(/pandas table.*orient="records"/);
  });

  test('a record with an object among its keys is no table', async () => {
    const { lines } = await score('add', '{"schema":{"v":1},"a":1,"b":2}', { name: 'a.json' });
    expect(lines).toEqual([{ record: 0, extra: { schema: { v: 1 } }, prediction: 3 }]);
  });
});

describe('NumPy', () => {
  test.each(['arrays', 'lists', 'scalars'])('a cell may hold what Python prints for %s', async (name) => {
    const options = { output: 'jsonl', config: { defaults: { v: 'NaN' }, strictJson: true } };
    expect((await scoreTable('vector', `${name}.csv`, options)).predictions).toEqual([
      [2, 4, 6],
      [9, 'NaN', 1.2e-8],
    ]);
  });

  test('an array may run over several lines, and one that was shortened fails', async () => {
    const { predictions, errors } = await scoreTable('rowsum', 'long-arrays.csv', { output: 'jsonl' });
    expect(predictions).toEqual([4950]);
    expect(errors).toMatchObject([{ record: 1, error: expect.stringContaining('NumPy left values out') }]);
  });

  test.each(['[1,5 2,5]', '[1 2 3', '[1 2 3]]', '[1,,2]', '[1 2] [3]'])(
    'the cell %j is no list',
    async (cell) => {
      expect((await predict('vector', `id,v\n1,"${cell}"\n`)).errors[0].error).toContain('is not a list');
    },
  );

  test("savetxt's header names the columns", async () => {
    expect((await scoreTable('add', 'header.txt')).text).toBe('record,y\n0,3\n1,7\n');
  });
});

describe('Spark and Athena', () => {
  test('a quote inside a cell may follow a backslash', async () => {
    const content = 'id,a,b,town\n1,1.0E7,2,"say \\"hi\\", ok"\n2,2,2,""\n3,2,2,"5\\" nail"\n4,1,1,x\n';
    expect((await score('add', content, { name: 'a.csv' })).text).toBe(
      'id,town,y\n1,"say ""hi"", ok",10000002\n2,,4\n3,"5"" nail",4\n4,x,2\n',
    );
  });

  test('a backslash may also end a cell, as in a Windows path', async () => {
    const { lines } = await predict('half', 'id,x\n"C:\\data\\",2\n"say ""\\""",4\n');
    expect(lines.map(({ id }) => id)).toEqual(['C:\\data\\', 'say "\\"']);
  });

  test('any text with backslash escapes is read back once the setting names them', async () => {
    const text = fc.string({ unit: fc.constantFrom('a', ',', '"', '\\', '\n'), minLength: 1, maxLength: 6 });
    await fc.assert(
      fc.asyncProperty(fc.array(text, { minLength: 1 }), fc.nat(5), async (ids, piped) => {
        const rows = ids.map((id) => `"${id.replace(/["\\]/g, '\\$&')}",1\n`).join('');
        const { lines } = await predict('half', `id,x\n${rows}`, { batch: { escape: 'backslash' }, piped });
        expect(lines.map(({ id }) => id)).toEqual(ids);
      }),
      propertyRuns(50),
    );
  });

  test("Hive's text tables have no header, 0x01 between cells and \\N for null", async () => {
    const content = gzipSync('\\N\x012\n1\x012\n3\x014\n');
    expect((await score('add', content, { name: '000000_0.gz', config })).text).toBe(
      'record,y\n0,12\n1,3\n2,7\n',
    );
  });

  test("Athena's results quote every value, and leave a null empty", async () => {
    const content = '"id","v"\n"a","[1.0, null, 3.0]"\n"b",\n';
    const { predictions } = await predict('vector', content, { config: { defaults: { v: 0 } } });
    expect(predictions).toEqual([
      [2, 0, 6],
      [0, 0, 0],
    ]);
  });

  test("Spark ML's vectors feed an input, dense or sparse", async () => {
    const { predictions } = await scoreTable('vector', 'spark-vectors.parquet', { output: 'jsonl' });
    expect(predictions).toEqual([
      [2, 4, 6],
      [0, 10, 0],
    ]);
  });

  test('a part file of no bytes has no records, and any other empty file is refused', async () => {
    for (const [name, content] of [
      ['part-00001-c000.csv', ''],
      ['x/part-00001.json.gz', gzipSync('')],
    ])
      expect(await score('add', content, { name })).toMatchObject({ text: '', errors: [] });
    await expect(score('add', '', { name: 'orders.csv' })).rejects.toThrow('The file is empty');
  });
});

describe('a partition folder', () => {
  test.each([
    ['feeds the input of its name', 'B=02/a.csv', 'a\n1\n', [3]],
    ['feeds a JSON record', 'day=1/b=2.5/a.jsonl', '{"a":1}\n', [3.5]],
    ['leaves the other inputs to be matched by position', 'a=10/a.csv', '1\n2\n', [11, 12]],
    ['is never matched by position', 'year=2024/a.csv', '1,2\n', [3]],
    ["yields to the file's own column", 'b=100/a.csv', 'a,b\n1,2\n', [3]],
  ])('%s', async (_, name, content, predictions) => {
    expect((await predict('add', content, { name })).predictions).toEqual(predictions);
  });

  test('goes over a default, with no note, unless it stands for null', async () => {
    const read = (folder) => predict('add', 'b\n1\n', { name: `${folder}/a.csv`, config });
    expect(await read('a=1')).toMatchObject({ predictions: [2], layout: { notes: [] } });
    expect((await read('a=__HIVE_DEFAULT_PARTITION__')).predictions).toEqual([11]);
  });

  test('may be one of the columns of an input', async () => {
    const batch = { columns: { v: ['x', 'year', 'z'] } };
    for (const [file, content] of [
      ['a.csv', 'z,x\n3,1\n'],
      ['a.jsonl', '{"z":3,"x":1}'],
    ])
      expect((await predict('vector', content, { name: `year=20/${file}`, batch })).predictions).toEqual([
        [2, 40, 6],
      ]);
  });

  test('has its escapes undone', async () => {
    expect(
      (await predict('echo', '{"id":1}\n', { name: 'text=S%C3%A3o%2F 5%/a.jsonl' })).predictions,
    ).toEqual(['São/ 5%']);
  });

  test('does not fill a count of columns, and is refused if its value does not fit', async () => {
    await expect(predict('add', '1\n', { name: 'year=2024/a.csv' })).rejects.toThrow(
      'neither by name nor in number',
    );
    await expect(predict('add', 'a\n1\n', { name: 'b=two/a.csv' })).rejects.toThrow(
      'The folder "b=two" does not fit',
    );
  });

  test('keeps its name from an output, which a reader of the results would replace with it', async () => {
    expect((await score('add', 'a,b\n1,2\n', { name: 'y=1/a.csv' })).text).toBe('record,y_predicted\n0,3\n');
  });
});

describe('results', () => {
  test.each([
    ['a.csv', 'a,customer_id,b\noops,c1,2\n'],
    ['a.csv', 'customer_id,a,b\nc1,2\n'],
    ['a.jsonl', '{"a":"oops","customer_id":"c1","b":2}\n'],
  ])('an error has the carried columns: %s %j', async (name, content) => {
    expect((await score('add', content, { name })).errors.map(({ extra }) => extra)).toEqual([
      { customer_id: 'c1' },
    ]);
  });

  test('a quoted cell past its limit fails as one record, and renumbers nothing', async () => {
    const long = `${'word, '.repeat(2 ** 18)}\n`.repeat(5);
    for (const options of [{}, { shardBytes: 1 }, { piped: 2 ** 16 }]) {
      const { lines, errors } = await predict(
        'half',
        `id,note,x\na,,2\nb,"Dear\n${long}",4\nc,,6\n`,
        options,
      );
      expect(lines.map(({ record, id }) => [record, id])).toEqual([
        [0, 'a'],
        [2, 'c'],
      ]);
      expect(errors).toEqual([
        { record: 1, line: 3, id: 'b', error: expect.stringContaining('runs over 7 lines') },
      ]);
    }
  });

  test('an output of open size is a list in CSV, also where it has one value', async () => {
    expect((await score(tableModel('range'), 'n\n2\n1\n0\n', { name: 'a.csv' })).text).toBe(
      'record,y\n0,"[0,1]"\n1,[0]\n2,[]\n',
    );
  });
});
