/** The Huffman code of HTTP/2's headers, from RFC 7541. It is canonical, so the lengths of its codes define it. */
import { ConnectionError } from './frames.ts';

/** In bits, for each byte and then for the end of a string. */
const CODE_LENGTHS: readonly number[] = [
  13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28,
  28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 7,
  8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19,
  13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13,
  28, 20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21,
  22, 23, 22, 23, 23, 24, 22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23,
  22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
  19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25,
  25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const END_OF_STRING = 256;

/** In the order of their codes. */
const SYMBOLS: readonly number[] = [...CODE_LENGTHS.keys()].sort(
  (a, b) => (CODE_LENGTHS[a] as number) - (CODE_LENGTHS[b] as number),
);
const COUNT_BY_LENGTH = new Uint16Array(31);
for (const length of CODE_LENGTHS) (COUNT_BY_LENGTH[length] as number)++;

export function decodeHuffman(bytes: Uint8Array): string {
  let text = '';
  // The bits since the last symbol, the first code that has so many, and how many codes are shorter.
  let [length, code, first, shorter] = [0, 0, 0, 0];
  for (const byte of bytes) {
    for (let bit = 7; bit >= 0; bit--) {
      code = (code << 1) | ((byte >> bit) & 1);
      const count = COUNT_BY_LENGTH[++length] as number;
      if (code - first >= count) {
        shorter += count;
        first = (first + count) << 1;
        continue;
      }
      const symbol = SYMBOLS[shorter + code - first] as number;
      if (symbol === END_OF_STRING) throw new ConnectionError('compression', 'a header holds the end symbol');
      text += String.fromCharCode(symbol);
      length = code = first = shorter = 0;
    }
  }
  if (length < 8 && code === (1 << length) - 1) return text;
  throw new ConnectionError('compression', 'a header has wrong padding');
}
