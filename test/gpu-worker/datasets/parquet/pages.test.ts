import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { checkDeltas, checkZstd } from '../../../../gpu-worker/datasets/parquet/unpack-page.ts';
import { dataPath, score } from '../../../support/datasets.ts';

const hex = (text) => Uint8Array.from(Buffer.from(text.replaceAll(' ', ''), 'hex'));

describe.each(['delta_byte_array-1', 'delta_byte_array-2', 'delta_length_byte_array-1'])('%s', (name) => {
  const read = () => readFileSync(dataPath(`${name}.parquet`));

  test('gives the strings, nulls and numbers that were written', async () => {
    const { lines, predictions } = await score('half', read(), { output: 'jsonl' });
    const rows = Array.from({ length: 200 }, (_, row) => row);
    expect(lines.map(({ id }) => id ?? null)).toEqual(rows.map((row) => (row % 7 ? `row-${row}` : null)));
    expect(predictions).toEqual(rows.map((row) => row / 2 + 2));
  });

  test.each(['indexOf', 'lastIndexOf'])('is refused with a negative block size at its %s', async (find) => {
    const content = read();
    // Blocks of 128 values, in 4 miniblocks.
    content.set(hex('80ffffff0f 04'), content[find](hex('8001 04')));
    await expect(score('half', content)).rejects.toThrow(/damaged.*a block of deltas/);
  });
});

test.each([
  ['a prefix of nothing', '8001 04 01 02  8001 04 01 02  61'],
  ['more bytes than the page has', '8001 04 01 00  8001 04 01 04  61'],
  ['a negative length', '8001 04 01 00  8001 04 01 01  61'],
])('a delta-encoded string that claims %s is refused', (_, page) => {
  const reader = { view: new DataView(hex(page).buffer), offset: 0 };
  expect(() => checkDeltas(reader, 'DELTA_BYTE_ARRAY', 1)).toThrow('impossible length');
});

describe('a Zstandard page', () => {
  const frame = (rest) => hex(`28b52ffd ${rest}`);
  const LAST_RUN_OF_100 = '230300 61';

  test('need not state its size, and may have a checksum and several frames', () => {
    const frames = [
      frame(`04 00 ${LAST_RUN_OF_100} 00000000`),
      hex('502a4d18 01000000 00'),
      frame(`20 64 ${LAST_RUN_OF_100}`),
    ];
    expect(() => checkZstd(Buffer.concat(frames), 200)).not.toThrow();
    expect(() => checkZstd(Buffer.concat(frames), 199)).toThrow('more than it states');
  });

  test.each([
    ['2 GB of content', `a0 00943577 ${LAST_RUN_OF_100}`, 'more than it states'],
    ['a window of 1 GiB', `00 a0 ${LAST_RUN_OF_100}`, 'too large a window'],
    [
      'blocks that could pass the limit',
      `00 50 ${'0c0000 00'.repeat(9000)} ${LAST_RUN_OF_100}`,
      'over the limit',
    ],
  ])('with %s is refused before it is unpacked', (_, rest, words) => {
    expect(() => checkZstd(frame(rest), 100)).toThrow(words);
  });
});
