import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { bufferSource } from '../../../gpu-worker/datasets/byte-source.ts';
import { splitDataset } from '../../../gpu-worker/datasets/split.ts';
import { model, score } from '../../support/datasets.ts';
import { propertyRuns } from '../../support/property.ts';

const ROWS = [
  [1, 2, 3],
  [4, 5, 6],
];

test.each([
  ['lines', '[1,2,3]\n[4,5,6]\n'],
  ['lines of objects', '{"v":[1,2,3]}\n{"v":[4,5,6]}'],
  ['lines as Windows saves them', '\ufeff[1,2,3]\r\n\r\n  \r\n[4,5,6]\r\n'],
  ['lines in UTF-16', Buffer.from('\ufeff[1,2,3]\r\n[4,5,6]\r\n', 'utf16le')],
  ['lines that end in commas', '{"v":[1,2,3]},\n{"v":[4,5,6]},\n'],
  ['gzipped lines', gzipSync('[1,2,3]\n[4,5,6]\n')],
  ['a list', JSON.stringify(ROWS)],
  [
    'an indented list of objects',
    JSON.stringify(
      ROWS.map((v) => ({ v })),
      null,
      2,
    ),
  ],
  ['indented objects, as jq prints them', ROWS.map((v) => JSON.stringify({ v }, null, 2)).join('\n')],
  [
    'a request body',
    JSON.stringify({ signature_name: 'serving_default', instances: ROWS, more: [{}] }, null, 1),
  ],
  ['a request body in columns', JSON.stringify({ inputs: { v: ROWS } })],
])('reads %s, whatever the file is called', async (_, content) => {
  for (const options of [{ name: 'a.json' }, { name: 'a.jsonl', shardBytes: 1 }, { name: '-', piped: 2 }]) {
    expect((await score('vector', content, options)).text).toBe(
      '{"record":0,"prediction":[2.0,4.0,6.0]}\n{"record":1,"prediction":[8.0,10.0,12.0]}\n',
    );
  }
});

test("a lone list is one instance or several, as the input's shape says", async () => {
  expect((await score('vector', '[1,2,3]')).predictions).toEqual([[2, 4, 6]]);
  expect((await score('half', '[2,4,6]')).predictions).toEqual([3, 4, 5]);
});

test('ids and other keys are carried as they were written', async () => {
  const { text } = await score(
    'add',
    '{"a":1,"id":9007199254740993,"b":2,"tag":{"n":1.50}}\n{"id":"007","a":1,"b":1}\n',
  );
  expect(text).toBe(
    '{"record":0,"id":9007199254740993,"extra":{"tag":{"n":1.50}},"prediction":3.0}\n{"record":1,"id":"007","prediction":2.0}\n',
  );
});

test('a bad line fails alone, even the first, and keeps its id', async () => {
  const { lines, errors } = await score(
    'add',
    '{"a":1,\n{"a":1,"b":2}\n\n{"a":"x","b":2,"id":7}\n{"a":1}\n{"a":1,"b":1} 5\n{"a":3,"b":4}\n',
  );
  expect(lines).toEqual([
    { record: 1, prediction: 3 },
    { record: 5, prediction: 7 },
  ]);
  expect(errors).toEqual([
    { record: 0, line: 1, error: expect.stringContaining('JSON Parse error') },
    { record: 2, line: 4, id: 7, error: expect.stringContaining('input "a" takes float32') },
    { record: 3, line: 5, error: expect.stringContaining('input "b" is missing') },
    { record: 4, line: 6, error: expect.stringContaining('expected nothing more') },
  ]);
});

test('records may differ in length, and in a scalar input', async () => {
  expect((await score('rowsum', '[1,2,3]\n[4]\n[5,6,7]\n[]\n')).predictions).toEqual([6, 4, 18, 0]);
  expect((await score('scale', '{"x":1,"k":3}\n{"x":2,"k":5}\n{"x":3,"k":3}\n')).predictions).toEqual([
    3, 10, 9,
  ]);
});

test.each([
  ['// by hand\n[\n[1,2,3]\n]', /starts with a comment/],
  ['```json\n[[1,2,3]]\n```', /starts with a Markdown fence/],
  ['[[1,2,3],[4,5', /ends in the middle of a value/],
  ['{"instances":[[1,2,3],[4,5,6]', /cut short/],
  ['{"instances":[[1,2,3]]}\n{"instances":[[1,2,3]]}\n', /More follows the request body/],
  [
    '{"instances":[[1,2,3]],"signature_name":"other"}',
    /names the signature "other", but the model has "serving_default"/,
  ],
])('refuses %j', async (content, message) => {
  await expect(score('vector', content, { name: 'a.json' })).rejects.toMatchObject({
    kind: 'invalid',
    message: expect.stringMatching(message),
  });
});

const PADDING = ' '.repeat(300);
const LARGE = Array.from(
  { length: 9000 },
  (_, n) => `${n % 1000 === 500 ? 'oops' : n}${PADDING}\n${n % 7 ? '' : '\n'}`,
).join('');

test('a large file of lines is cut without being read through', async () => {
  const servable = await model('half');
  const file = bufferSource('a.jsonl', Buffer.from(LARGE.repeat(4)));
  let bytesRead = 0;
  async function* read(start, end) {
    for await (const chunk of file.read(start, end)) {
      bytesRead += chunk.length;
      yield chunk;
    }
  }
  const { shards } = await splitDataset(
    { ...file, read },
    { servable, signature: servable.signatures.get('serving_default'), shardBytes: 2 ** 21 },
  );
  let end = 0;
  for await (const { shard } of shards) end = shard.start === end ? shard.end : Number.NaN;
  expect(end).toBe(file.size);
  expect(bytesRead).toBeLessThan(file.size / 5);
});

test('shards that were cut unread still give whole-file record and line numbers', async () => {
  const { lines, errors, shards } = await score('half', LARGE, { name: 'a.jsonl', shardBytes: 700_000 });
  const lineNumbers = LARGE.split('\n').flatMap((line, index) =>
    line.startsWith('oops') ? [index + 1] : [],
  );
  expect(shards).toBe(4);
  expect(lines.length).toBe(8991);
  expect(lines.filter(({ record, prediction }) => prediction !== record / 2 + 2)).toEqual([]);
  expect(errors.map(({ record, line }) => [record, line])).toEqual(
    lineNumbers.map((line, n) => [n * 1000 + 500, line]),
  );
});

test('whatever JSON.stringify writes is read back, wherever shards and chunks end', async () => {
  const id = fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.string({ unit: fc.constantFrom(...'[]{}",\\\n é') }));
  const records = fc.array(fc.record({ id, x: fc.array(fc.nat(99), { maxLength: 3 }) }), {
    minLength: 1,
    maxLength: 9,
  });
  const forms = fc.constantFrom(
    (all) => all.map((one) => JSON.stringify(one)).join('\n'),
    (all) => all.map((one) => JSON.stringify(one, null, 1)).join('\n'),
    (all) => JSON.stringify(all),
    (instances) => JSON.stringify({ instances }, null, '\t'),
  );
  const cuts = fc.record({
    shardBytes: fc.integer({ min: 1, max: 99 }),
    piped: fc.integer({ min: 0, max: 9 }),
  });
  await fc.assert(
    fc.asyncProperty(records, forms, cuts, async (all, form, options) => {
      const expected = all.map(({ id, x }, record) => ({
        record,
        id,
        prediction: x.reduce((a, b) => a + b, 0),
      }));
      expect((await score('rowsum', form(all), options)).lines).toEqual(JSON.parse(JSON.stringify(expected)));
    }),
    propertyRuns(100),
  );
});
