import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { isBadData } from '../../../gpu-worker/datasets/records.ts';
import { dataPath, score } from '../../support/datasets.ts';
import { propertyRuns } from '../../support/property.ts';

const cuts = fc.record({
  shardBytes: fc.integer({ min: 1, max: 60 }),
  shardRecords: fc.option(fc.integer({ min: 1, max: 4 }), { nil: undefined }),
  piped: fc.integer({ min: 0, max: 9 }),
});
const textOf = (...pieces) => fc.string({ unit: fc.constantFrom(...pieces), maxLength: 40, size: 'max' });

/** What a user gets. Any error but a refusal of the data is thrown. */
function outcome(model, content, options) {
  return score(model, content, options).then(
    ({ text, errors }) => ({ text, errors }),
    (error) => (isBadData(error) ? { refusal: error.message } : Promise.reject(error)),
  );
}

const TABLE = textOf(
  '1',
  '2.5',
  '1,2\n',
  ',',
  ';',
  '"',
  '""',
  '\n',
  '\r\n',
  '\r',
  ' ',
  'é',
  'a,b\n',
  '\ufeff',
  '[',
);
const JSON_TEXT = textOf(
  '[',
  ']',
  '{',
  '}',
  '"x":',
  '"id":',
  '"',
  '\\',
  ',',
  '1',
  '[1,2]',
  '\n',
  ' ',
  '{"x":[3]}\n',
);

test.each([
  ['a table', 'add', 'a.csv', fc.tuple(fc.constantFrom('', 'a,b\n', 'id;a;b\r\n'), TABLE)],
  ['a table of text', 'echo', 'a.csv', fc.tuple(fc.constantFrom('', 'text\n', 'id,text\n'), TABLE)],
  ['JSON Lines', 'rowsum', 'a.jsonl', fc.tuple(fc.constantFrom('', '[1]\n'), JSON_TEXT)],
  [
    'JSON',
    'rowsum',
    'a.json',
    fc.tuple(fc.constantFrom('[', '{"instances":[', '{"inputs":'), JSON_TEXT, fc.constantFrom(']', ']}')),
  ],
])(
  'any text, taken for %s, gives the same results or refusal wherever it is cut',
  async (_, model, name, parts) => {
    await fc.assert(
      fc.asyncProperty(parts, cuts, async (pieces, options) => {
        const content = pieces.join('');
        expect(await outcome(model, content, { name, ...options })).toEqual(
          await outcome(model, content, { name }),
        );
      }),
      propertyRuns(100),
    );
  },
);

test('each line of JSON Lines gets what JSON.parse makes of it, or an error of its own', async () => {
  const line = fc.oneof(
    fc.array(fc.nat(99), { maxLength: 3 }).map((row) => JSON.stringify(row)),
    textOf('[', ']', '1', '1,', ' ', '"', '}', 'x').map((text) => `[${text}x`),
    fc.constantFrom('', ' '),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(line), fc.constantFrom('\n', '\r\n'), cuts, async (given, ending, options) => {
      const all = ['[1]', '[2]', ...given];
      const records = all
        .map((text, index) => ({ text, line: index + 1 }))
        .filter(({ text }) => text.trim() !== '')
        .map((each, record) => ({ ...each, record }));
      const sum = (text) => JSON.parse(text).reduce((a, b) => a + b, 0);
      const { lines, errors } = await score('rowsum', all.join(ending), { name: 'a.jsonl', ...options });
      expect(lines).toEqual(
        records
          .filter(({ text }) => !text.endsWith('x'))
          .map(({ record, text }) => ({ record, prediction: sum(text) })),
      );
      expect(errors).toEqual(
        records
          .filter(({ text }) => text.endsWith('x'))
          .map(({ record, line }) => ({ record, line, error: expect.any(String) })),
      );
    }),
    propertyRuns(100),
  );
});

test('plain text gives its lines back, in any encoding, wherever a character or a shard is cut', async () => {
  const line = textOf('a', 'é', '日', '😀', ' ', ',', '"', '\t').map((text) => `a${text}`);
  const encode = fc.constantFrom(
    (text) => Buffer.from(text),
    (text) => gzipSync(text),
    (text) => Buffer.from(`\ufeff${text}`, 'utf16le'),
    (text) => Buffer.from(`\ufeff${text}`, 'utf16le').swap16(),
  );
  const endings = fc.constantFrom('\n', '\r\n', '\r');
  await fc.assert(
    fc.asyncProperty(
      fc.array(line, { minLength: 1 }),
      endings,
      encode,
      cuts,
      async (all, ending, encoded, options) => {
        expect(
          (await score('echo', encoded(all.join(ending)), { name: 'a.txt', ...options })).predictions,
        ).toEqual(all);
      },
    ),
    propertyRuns(100),
  );
});

test('arrays, Parquet and TFRecord give every row once, in order, from shards of any size', async () => {
  const names = [
    'float32.npy',
    'fortran.npy',
    'arrays.npz',
    'lists-small-pages.parquet',
    'lists-version-2.parquet',
    'wide.parquet',
    'vectors.tfrecord',
  ];
  const sizes = fc.record({
    shardBytes: fc.integer({ min: 500, max: 20_000 }),
    shardRecords: fc.integer({ min: 30, max: 1001 }),
  });
  const expected = JSON.stringify(Array.from({ length: 1000 }, (_, n) => [n, [6 * n, 6 * n + 2, 6 * n + 4]]));
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(...names), sizes, async (name, options) => {
      const { lines } = await score('vector', readFileSync(dataPath(name)), { output: 'jsonl', ...options });
      expect(JSON.stringify(lines.map(({ record, prediction }) => [record, prediction]))).toBe(expected);
    }),
    propertyRuns(6),
  );
});

test.each([
  ['add', 'structured.npy'],
  ['pixels', 'fortran-images.npy'],
  ['add', 'uneven.npz'],
  ['kinds', 'carried.parquet'],
  ['echo', 'pictures.parquet'],
  ['half', 'runs.parquet'],
  ['half', 'delta_byte_array-1.parquet'],
  ['examples', 'examples.tfrecord'],
  ['pixels', 'images.zip'],
  ['pixels', 'images.tar.gz'],
  ['vector', '0.pb'],
  ['add', 'table.zip'],
])('%s: a damaged %s gives results or a refusal, never a crash or a hang', async (model, name) => {
  const changes = fc.array(fc.tuple(fc.noBias(fc.nat()), fc.nat(255)), { minLength: 1, maxLength: 3 });
  await fc.assert(
    fc.asyncProperty(changes, async (damage) => {
      const content = readFileSync(dataPath(name));
      for (const [at, byte] of damage) content[at % content.length] = byte;
      await expect(outcome(model, content, { name })).resolves.toBeDefined();
    }),
    propertyRuns(25),
  );
});

test('a Parquet column described with a 64-bit number is refused as damaged', async () => {
  const content = readFileSync(dataPath('carried.parquet'));
  content[628_797_383 % content.length] = 54;
  content[9_067_136 % content.length] = 0;
  expect((await outcome('kinds', content, { name: 'carried.parquet' })).refusal).toContain('malformed');
});
