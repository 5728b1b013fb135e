import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { stringify } from 'csv-stringify/sync';
import fc from 'fast-check';
import { score } from '../../support/datasets.ts';
import { propertyRuns } from '../../support/property.ts';

const csv = (model, content, options) => score(model, content, { name: 'data.csv', ...options });
const predict = (model, content, options) => csv(model, content, { output: 'jsonl', ...options });
const CLEAN = 'id,a,b\n007,1.5,2\n008,3,4\n';

describe('a table reads the same', () => {
  test.each([
    ['clean', CLEAN],
    ['with a byte-order mark', `\ufeff${CLEAN}`],
    ['with CRLF', CLEAN.replaceAll('\n', '\r\n')],
    ['with CR alone', CLEAN.replaceAll('\n', '\r')],
    ['with no last line break', CLEAN.trim()],
    ['in UTF-16', Buffer.from(`\ufeff${CLEAN}`, 'utf16le')],
    ['in big-endian UTF-16', Buffer.from(`\ufeff${CLEAN}`, 'utf16le').swap16()],
    ['in UTF-16 with no mark', Buffer.from(CLEAN, 'utf16le')],
    ['with tabs', CLEAN.replaceAll(',', '\t')],
    ['with semicolons and decimal commas', 'id;a;b\n007;1,5;2\n008;3;4\n'],
    ['with quoted decimal commas', 'id,a,b\n007,"1,5",2\n008,3,4\n'],
    ['with a sep= line', `sep=|\n${CLEAN.replaceAll(',', '|')}`],
    ['with empty rows', 'id,a,b\n\n007,1.5,2\n,,\n  \n008,3,4\n\n'],
    ['under a title', `Orders, by month\n\nExported 2024,,\n${CLEAN}`],
    ['with its header in another case', ' ID ,A, B\n007,1.5,2\n008,3,4\n'],
    ['with its columns in another order', 'b,a,id\n2,1.5,007\n4,3,008\n'],
    ['with every cell quoted', CLEAN.replace(/[^,\n]+/g, '"$&"')],
    ['with a space after each comma', 'a, id, b\n1.5, 007, 2\n3, "008", 4\n'],
    ['with a delimiter at the end of each row', CLEAN.replaceAll('\n', ',\n')],
    ['when two files were joined', '\ufeffid,a,b\n007,1.5,2\n\ufeffid,a,b\n008,3,4\n'],
    ['with other spellings of numbers', 'id,a,b\n007,15E-1,+2.\n008,３, 4 \n'],
    ['gzipped, whatever its name says', gzipSync(CLEAN)],
  ])('%s', async (_, content) => {
    const expected = [
      { record: 0, id: '007', prediction: 3.5 },
      { record: 1, id: '008', prediction: 7 },
    ];
    for (const options of [{}, { shardBytes: 1 }, { piped: 3, name: '-' }]) {
      const { lines, errors } = await predict('add', content, options);
      expect({ lines, errors }).toEqual({ lines: expected, errors: [] });
    }
  });
});

test('results carry ids as text, under one header, however the file was cut', async () => {
  const { text, shards } = await csv('add', 'id,a,b\n007,1,2\n008,3,4\n', { shardRecords: 1 });
  expect({ text, shards }).toEqual({ text: 'id,y\n007,3\n008,7\n', shards: 2 });
});

test('quotes and line breaks in a carried cell come through', async () => {
  expect((await csv('add', 'b,note,a\n2,"x, ""y""",1\n')).text).toBe('note,y\n"x, ""y""",3\n');
  expect((await csv('add', '\ufeffb,note,a\r\n2,"x\r\ny",1\r\n')).text).toBe('\ufeffnote,y\n"x\r\ny",3\n');
});

test('a plain file named .gz is read, and a gzip that is cut short is refused', async () => {
  expect((await score('add', CLEAN, { name: 'b.csv.gz' })).text).toBe('id,y\n007,3.5\n008,7\n');
  await expect(csv('add', gzipSync(CLEAN).subarray(0, -9))).rejects.toMatchObject({
    kind: 'invalid',
    message: expect.stringMatching(/gzip file is damaged or cut short/),
  });
});

test('a bad row fails alone, with its line and column', async () => {
  const content =
    'id,a,b\nr1,1,2\nr2,oops,2\n"r\n3",3,4\nr4,1\nr5,1,2,3\nr6,,2\nr7,"1,2\nr8,1e40,1\nr9,5,5\n';
  for (const shardBytes of [1, 1000]) {
    const { text, errors } = await csv('add', content, { shardBytes });
    expect(text).toBe('id,y\nr1,3\n"r\n3",7\nr9,10\n');
    expect(errors).toEqual([
      { record: 1, line: 3, id: 'r2', column: 'a', error: 'Column "a": "oops" is not a number.' },
      { record: 3, line: 6, id: 'r4', error: 'The row has 2 cell(s), but the table has 3 columns.' },
      { record: 4, line: 7, id: 'r5', error: expect.stringContaining('Put quotes around') },
      { record: 5, line: 8, id: 'r6', column: 'a', error: expect.stringContaining('the value is missing') },
      { record: 6, line: 9, error: expect.stringContaining('A quoted cell is not closed') },
      { record: 7, line: 10, id: 'r8', column: 'a', error: 'Column "a": 1e+40 is not a valid float32.' },
    ]);
  }
});

describe('columns', () => {
  test.each([
    ['by position with no header', 'add', '1,2\n3,4\n', [3, 7]],
    ['in a file of one row', 'add', '1,2', [3]],
    ['by position under other names', 'add', 'id,left,right\nr,1,2\n', [3]],
    ['past a column of text', 'vector', 'setosa,1,2,3\n', [[2, 4, 6]]],
    ['by their numbers', 'vector', 'v_2,label,v_0,v_1\n3,9,1,2\n', [[2, 4, 6]]],
    ['as a numbered run beside a label', 'vector', 'label,pixel1,pixel2,pixel3\n9,1,2,3\n', [[2, 4, 6]]],
    ["under pandas' own header and index", 'vector', ',0,1,2\n0,1,2,3\n', [[2, 4, 6]]],
    ["under pandas' own header", 'vector', '0,1,2\n1.0,2.0,3.0\n', [[2, 4, 6]]],
    ['as a list in one cell', 'vector', 'id,v\nr,"[1, 2, 3]"\n', [[2, 4, 6]]],
    [
      'folded to the input',
      'pixels',
      `${[...Array(12).fill(7)]}\n`,
      [Array(2).fill(Array(2).fill([7, 7, 7]))],
    ],
    ['of any number, for an open shape', 'rowsum', '1,2,4\n', [7]],
    ['for a scalar input, row by row', 'scale', 'x,k\n1,3\n2,3\n2,5\n', [3, 6, 10]],
    ['as the features of an example', 'examples', 'id,a,n\nr,1,2\ns,1,\n', [3, 11]],
    ['as whole rows, for a graph that works value by value', 'half', '2,4,6\n', [[3, 4, 5]]],
    ['of decimal commas alone', 'half', 'x\n1,5\n3\n', [2.75, 3.5]],
  ])('feed inputs %s', async (_, model, content, expected) => {
    const { predictions, errors } = await predict(model, content);
    expect({ predictions, errors }).toEqual({ predictions: expected, errors: [] });
  });

  test('that were matched by position are noted', async () => {
    expect((await csv('add', 'p,q\n1,2\n')).layout.notes).toEqual([
      'Columns were matched by position: "a" takes "p", "b" takes "q".',
    ]);
  });

  test.each([
    ['a,c\n1,2\n', /no column for input "b"/],
    ['a,b,a\n1,2,3\n', /Columns 1 and 3 are both named "a"/],
    ['1,2,3\n', /no header and 3 column.*neither by name nor in number/],
    ['\n \n', /The file is empty/],
  ])('that leave doubt refuse the file: %j', async (content, message) => {
    await expect(csv('add', content)).rejects.toThrow(message);
  });

  test('that may be an id and a value, or a decimal comma, refuse the file', async () => {
    await expect(csv('half', '1,5\n2,5\n')).rejects.toThrow(/no header and 2 column/);
  });

  test('can be chosen in the settings, and gaps take defaults', async () => {
    const options = { batch: { columns: { a: 'Unit Price' } }, config: { defaults: { b: 10 } } };
    expect((await csv('add', 'unit_price,b\n1,\n2,3\n', options)).text).toBe('record,y\n0,11\n1,5\n');
  });

  test('with no rows under them give only a header', async () => {
    expect((await csv('add', 'id,a,b\n')).text).toBe('id,y\n');
  });
});

describe('a table of one column', () => {
  test('keeps the place of an empty cell', async () => {
    const { text, errors } = await csv('half', 'x\n2\n""\n4\n');
    expect(text).toBe('record,y\n0,3\n2,4\n');
    expect(errors).toEqual([{ record: 1, line: 3, column: 'x', error: expect.stringContaining('missing') }]);
  });

  test('says that empty lines are no records', async () => {
    expect((await csv('half', 'x\n2\n\n4\n')).layout.notes).toEqual([expect.stringContaining('Empty lines')]);
    expect((await csv('half', 'x\n2\n4\n\n')).layout.notes).toEqual([]);
  });

  test("loses no word for being the input's name, or for coming before it", async () => {
    expect((await predict('echo', 'text\nred\ntext\nblue\n')).predictions).toEqual(['red', 'text', 'blue']);
    expect((await predict('echo', 'red\ntext\nblue\n')).predictions).toEqual(['red', 'text', 'blue']);
  });

  test('may have a title over its numbers', async () => {
    expect((await predict('half', 'Readings\nx\n2\n')).predictions).toEqual([3]);
  });
});

describe('numbers', () => {
  test('keep all 64 bits, and are never wrapped or rounded into an integer', async () => {
    const { text, errors } = await csv('echo64', 'x\n9007199254740993\n3.0\n9223372036854775808\n1.5\n');
    expect(text).toBe('record,x\n0,9007199254740993\n1,3\n');
    expect(errors.map(({ record }) => record)).toEqual([2, 3]);
  });

  test('that could be read two ways are settled by the other rows, or by a setting, or refused', async () => {
    expect((await predict('add', 'a;b\n1.000;0,5\n')).predictions).toEqual([1000.5]);
    expect((await predict('add', 'a,b\n"1,000",0.5\n')).predictions).toEqual([1000.5]);
    expect((await predict('add', 'a;b\n1,250;1\n', { batch: { decimal: ',' } })).predictions).toEqual([2.25]);
    expect((await predict('add', 'a;b\n1.250;1\n')).errors[0].error).toMatch(
      /could be 1.250 or 1250; set batch.decimal/,
    );
  });

  test('go back out as they came in', async () => {
    expect((await csv('add', 'id;a;b\nr;1,5;2\n')).text).toBe('id;y\nr;3,5\n');
  });
});

describe('text', () => {
  test('goes to a model that takes one string as whole lines', async () => {
    expect((await csv('echo', '1,"a, b"\r\n\r\n2,c\r\n')).text).toBe('record,y\n0,"1,""a, b"""\n1,"2,c"\n');
    expect((await score('echo', 'text\n {"a":1} \n', { name: 'a.txt' })).predictions).toEqual([
      'text',
      ' {"a":1} ',
    ]);
  });

  test('goes by column when the header names the input', async () => {
    expect((await csv('echo', 'label,Text\n1,"a, b"\n2,\n')).text).toBe('label,y\n1,"a, b"\n2,\n');
  });

  test('from a Western spreadsheet is decoded, and that is noted', async () => {
    const { predictions, layout } = await predict('echo', Buffer.from('text\ncaf\xe9 \x80\n', 'latin1'));
    expect(predictions).toEqual(['café €']);
    expect(layout.notes).toEqual([expect.stringContaining('Windows-1252')]);
  });

  test.each(['fffe000061000000', '0000feff00000061'])('in UTF-32 (%s) is refused', async (hex) => {
    await expect(predict('echo', Buffer.from(hex, 'hex'))).rejects.toThrow('in UTF-32. Save it as UTF-8');
  });

  test('in another encoding is refused until it is named', async () => {
    const content = Buffer.from('746578740a93fa967b8cea0a', 'hex');
    expect((await predict('echo', content)).errors[0].error).toMatch(/not UTF-8.*batch.encoding/);
    expect((await predict('echo', content, { batch: { encoding: 'shift_jis' } })).predictions).toEqual([
      '日本語',
    ]);
  });

  test('that a spreadsheet would run is escaped, unless a setting says not to', async () => {
    const content = '=id,text\n=1+1,@SUM(A1)\n-5,+1 555\n-a,x;=1\n';
    expect((await csv('echo', content)).text).toBe(`'=id,y\n'=1+1,'@SUM(A1)\n-5,+1 555\n'-a,"x;=1"\n`);
    expect((await csv('echo', content, { batch: { escape_formulas: false } })).text).toContain(
      '=id,y\n=1+1,@SUM(A1)\n',
    );
  });
});

test('outputs have a column for each value, and never the name of a carried one', async () => {
  expect((await csv('vector', 'id,v0,v1,v2\nr,1,2,3.25\n')).text).toBe(
    'id,scores_0,scores_1,scores_2\nr,2,4,6.5\n',
  );
  expect((await csv('add', 'a,b,y\n1,2,9\n')).text).toBe('y,y_predicted\n9,3\n');
});

test('whatever a CSV library writes is read back, wherever shards and chunks end', async () => {
  const text = fc.string({
    unit: fc.constantFrom('a', 'é', ' ', ',', ';', '"', '\n', '\r\n', '\t'),
    maxLength: 8,
  });
  const rows = fc.array(fc.tuple(text, fc.integer({ min: -999, max: 999 }), text), {
    minLength: 1,
    maxLength: 12,
  });
  const style = fc.record({
    delimiter: fc.constantFrom(',', ';', '\t'),
    record_delimiter: fc.constantFrom('unix', 'windows'),
    quoted: fc.boolean(),
    bom: fc.boolean(),
  });
  const cuts = fc.record({
    shardBytes: fc.integer({ min: 1, max: 99 }),
    piped: fc.integer({ min: 0, max: 9 }),
  });
  await fc.assert(
    fc.asyncProperty(rows, style, cuts, async (table, written, options) => {
      const content = stringify([['id', 'x', 'note'], ...table], { ...written, quoted_match: /[\r\n]/ });
      expect((await predict('half', content, options)).lines).toEqual(
        table.map(([id, x, note], record) => ({ record, id, extra: { note }, prediction: x / 2 + 2 })),
      );
    }),
    propertyRuns(100),
  );
});
