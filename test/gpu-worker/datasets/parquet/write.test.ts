import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { ParquetResultWriter } from '../../../../gpu-worker/datasets/parquet/write.ts';
import { dataPath, readWithPython, scoreFile } from '../../../support/datasets.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const folder = scratchFolder();

async function results(model, name, options?) {
  writeFileSync(join(folder, name), (await scoreFile(model, name, options)).bytes);
  return join(folder, name);
}

const [carried, joined, empty] = readWithPython(
  `parquet_against=${await results('kinds', 'carried.parquet', { shardRecords: 1 })},${dataPath('carried.parquet')}`,
  `parquet=${await results('vector', 'lists-small-pages.parquet', { shardRecords: 130 })}`,
  `parquet=${await results('kinds', 'empty.parquet')}`,
);

test('carried columns come back to pyarrow with their types and values', () => {
  expect(carried.same).toEqual([
    'id',
    'at',
    'day',
    'price',
    'big',
    'tags',
    'place',
    'counts',
    'flag',
    'blob',
    'text',
  ]);
});

test('outputs keep their types, and their shapes as lists', () => {
  const grid = 'list<element: list<element: float not null> not null>';
  expect(carried.types).toEqual({
    bool: 'bool',
    float16: 'float',
    float64: 'double',
    int8: 'int8',
    int64: 'int64',
    uint8: 'uint8',
    uint32: 'uint32',
    text_predicted: 'string',
    grid,
  });
  const numbers = ['float16', 'float64', 'int8', 'int64', 'uint8', 'uint32'].map((name) => [name, [1, 3]]);
  expect(carried.others).toEqual({
    ...Object.fromEntries(numbers),
    bool: [true, true],
    text_predicted: ['1', '3'],
    grid: [1, 3].map((a) => [0, 2].map((row) => [a + row, a + row + 1])),
  });
});

test('shards join into one file, in order', () => {
  const id = Array.from({ length: 1000 }, (_, n) => n);
  expect(joined).toEqual({ id, scores: id.map((n) => [6 * n, 6 * n + 2, 6 * n + 4]) });
});

test('a file with no rows gives one with no rows, and a column for each output', () => {
  expect(Object.values(empty).flat()).toEqual([]);
  expect(Object.keys(empty)).toEqual(expect.arrayContaining(['record', 'grid', 'text', 'uint8']));
});

test('a value that the writer cannot store is blamed on neither the file nor its record', async () => {
  const writer = new ParquetResultWriter((await scoreFile('vector', 'wide.parquet')).layout, []);
  writer.add(0, { carried: [['id', 'no integer']] }, { outputs: new Map(), row: 0 });
  expect(() => writer.take(true)).toThrow(/^The records were read and scored, but Tensorlane cannot write/);
});

test('in JSON Lines, carried columns keep every digit, key and byte', async () => {
  const { text, lines } = await scoreFile('kinds', 'carried.parquet', { output: 'jsonl' });
  expect(text).toContain('"big":18446744073709551615');
  expect(text).toContain('"price":12345678901234567890.12');
  expect(text).toContain('"price":-0.01');
  expect(lines[0].extra).toMatchObject({
    at: '2023-11-14T22:13:20.123Z',
    tags: ['x', null],
    place: { x: 1, name: 'p' },
    counts: [{ key: 'k', value: 1 }],
    blob: { b64: '/wA=' },
  });
});
