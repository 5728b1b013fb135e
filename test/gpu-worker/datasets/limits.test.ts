import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { afterEach, expect, jest, test } from '@jest/globals';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { dataPath, score, scoreFile } from '../../support/datasets.ts';

const MiB = 2 ** 20;
const lower = (limit, value) => jest.replaceProperty(FILE_LIMITS, limit, value);
const tooLarge = (message) => ({ kind: 'too-large', message: expect.stringMatching(message) });
afterEach(() => void jest.restoreAllMocks());

test.each([
  ['a line', 'half', 'a.jsonl', '1\n', '1'],
  ['a value in a list', 'rowsum', 'a.json', '[[1],[', '1,'],
  ['a row', 'add', 'a.csv', 'a,b\n1,2\n1,', '2'],
  ['a line of text', 'echo', 'a.txt', 'a\n', 'b'],
  ['a request body', 'rowsum', 'a.json', '{"inputs":[[', '1,'],
])('%s that never ends is refused, without reading on', async (_, model, name, opening, filling) => {
  lower('recordBytes', 2 * MiB);
  let sent = 0;
  async function* read() {
    yield Buffer.from(opening);
    for (; ; sent += 2 ** 16) yield Buffer.alloc(2 ** 16, filling);
  }
  await expect(score(model, { name, read })).rejects.toMatchObject(tooLarge(/over the limit of 2 MiB/));
  expect(sent).toBeLessThan(3 * MiB);
});

test('a line over the limit is refused in a file that is cut unread', async () => {
  lower('recordBytes', 2 * MiB);
  const content = `1\n${'1'.repeat(9 * MiB)}\n1\n`;
  await expect(score('half', content, { name: 'a.jsonl', shardBytes: 1000 })).rejects.toMatchObject(
    tooLarge(/One line/),
  );
});

test('a quote that is never closed costs one row, however much follows', async () => {
  lower('quotedLinesBytes', 100);
  const { lines, errors } = await score('add', `id,a,b\n"r,1,2\n${'s,1,2\n'.repeat(50)}t",3,4\n`, {
    output: 'jsonl',
  });
  expect([errors.map(({ line }) => line), lines.length]).toEqual([[2], 51]);
});

test('an array that declares more than it holds is refused before memory is set aside', async () => {
  const declaring = (shape) => {
    const header = `{'descr': '<f4', 'fortran_order': False, 'shape': (${shape}), }`.padEnd(118);
    return Buffer.from(`\x93NUMPY\x01\0\x76\0${header}${'\0'.repeat(12)}`, 'latin1');
  };
  expect((await score('vector', declaring('1, 3'))).predictions).toEqual([[0, 0, 0]]);
  for (const piped of [0, 99]) {
    await expect(score('vector', declaring('999999999999, 3'), { piped })).rejects.toThrow(/cut short/);
    await expect(score('vector', declaring('1, 99999999999'), { piped })).rejects.toMatchObject(
      tooLarge(/One row/),
    );
  }
});

test('gzip inside gzip is unwrapped only so far', async () => {
  const wrapped = (layers) => (layers === 0 ? Buffer.from('2\n') : gzipSync(wrapped(layers - 1)));
  expect((await score('half', wrapped(4))).predictions).toEqual([3]);
  await expect(score('half', wrapped(5))).rejects.toMatchObject(tooLarge(/more than 4 times over/));
});

test('a file may unpack to whatever one layer of gzip can hold, but not to what two can', async () => {
  lower('recordBytes', 2 * MiB);
  const once = gzipSync(`${'2'.padEnd(MiB - 1)}\n`.repeat(8), { level: 9 });
  expect((await score('half', once, { name: 'a.jsonl' })).predictions).toEqual(Array(8).fill(3));
  await expect(score('half', gzipSync(once), { name: 'a.jsonl' })).rejects.toMatchObject(
    tooLarge(/unpacks to more than 2000 times/),
  );
});

/** `table.zip`, with its directory stating this size for its one file. */
function zipStating(size) {
  const content = readFileSync(dataPath('table.zip'));
  content.writeUInt32LE(size, content.indexOf('PK\x01\x02') + 24);
  return content;
}

test('a zip entry is held to the size that it states, and that to the size of the archive', async () => {
  await expect(score('add', zipStating(10))).rejects.toThrow(/is damaged/);
  await expect(score('add', zipStating(2 ** 31))).rejects.toMatchObject(tooLarge(/unpacks to more than/));
});

test.each(['images.zip', 'images.tar.gz'])(
  '%s is refused past the most entries, hidden ones included',
  async (name) => {
    lower('archiveEntries', 5);
    await expect(scoreFile('pixels', name)).rejects.toMatchObject(tooLarge(/more than 5 files/));
  },
);

test('a file in an archive that is over the limit fails alone', async () => {
  lower('recordBytes', 60);
  const { errors } = await scoreFile('pixels', 'images.zip');
  expect(errors.map(({ id, error }) => [id, /over the limit/.test(error)]).slice(0, 3)).toEqual([
    ['labels.csv', false],
    ['set/chat é.png', true],
    ['set/cut.png', false],
  ]);
});

test('what must be held whole, and a Parquet page, have limits', async () => {
  lower('heldBytes', 4096);
  const name = 'lists-default.parquet';
  await expect(scoreFile('vector', name, { piped: 999 })).rejects.toMatchObject(
    tooLarge(/piped or compressed/),
  );
  lower('parquetPageBytes', 4096);
  await expect(scoreFile('vector', name)).rejects.toMatchObject(tooLarge(/A Parquet page/));
});

test('a Parquet run that claims a billion values is refused, and not counted out', async () => {
  const content = readFileSync(dataPath('runs.parquet'));
  expect((await score('half', content, { output: 'jsonl' })).predictions).toEqual(Array(100).fill(5.5));
  // The page starts with its definition levels, which say "100 times 1".
  content.write('feffffff07', content.indexOf('c8010101c801', 0, 'hex'), 'hex');
  await expect(score('half', content)).rejects.toThrow(/damaged.*a run is longer than its page/);
});
