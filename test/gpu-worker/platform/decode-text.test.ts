import { expect, test } from '@jest/globals';
import {
  decodeLeniently,
  decodeText,
  encodingNamed,
  transcode,
} from '../../../gpu-worker/platform/decode-text.ts';

const TEXT = 'name: café 😀\n';
const utf16 = (text) => Buffer.from(text, 'utf16le');

async function transcodeBytewise(bytes, encoding) {
  const parts = [];
  const chunks = Array.from(bytes, (byte) => Uint8Array.of(byte));
  for await (const part of transcode(chunks, encoding)) parts.push(part);
  return Buffer.concat(parts).toString();
}

test.each([
  ['UTF-8', Buffer.from(TEXT)],
  ['UTF-8 with a byte-order mark', Buffer.from(`\ufeff${TEXT}`)],
  ['UTF-16', utf16(`\ufeff${TEXT}`)],
  ['big-endian UTF-16', utf16(`\ufeff${TEXT}`).swap16()],
  ['UTF-16 with no mark', utf16(TEXT)],
  ['big-endian UTF-16 with no mark', utf16(TEXT).swap16()],
])('a file in %s gives its text', (_, bytes) => {
  expect(decodeText(bytes, 'f')).toBe(TEXT);
  expect(decodeLeniently(bytes)).toBe(TEXT);
});

test.each([
  ['Latin-1', Buffer.from('café', 'latin1')],
  ['UTF-32', Buffer.from('fffe000061000000', 'hex')],
  ['UTF-16 that is cut short', utf16('\ufeffab').subarray(0, 5)],
  ['zero bytes', Buffer.alloc(8)],
])('a file of %s is refused by name', (_, bytes) => {
  expect(() => decodeText(bytes, 'labels.txt')).toThrow('labels.txt is not UTF-8 text');
});

test.each([
  ['windows-1252', '809399e9', '€“™é'],
  ['shift_jis', '93fa967b8cea', '日本語'],
  ['utf-16be', 'feffd83dde00', '😀'],
])('a stream in %s reads the same wherever its chunks end', async (encoding, hex, text) => {
  expect(await transcodeBytewise(Buffer.from(hex, 'hex'), encoding)).toBe(text);
});

test('a stream that ends within a character is refused', async () => {
  await expect(transcodeBytewise([0x93], 'shift_jis')).rejects.toThrow(
    'cut short, or is not valid shift_jis',
  );
});

test('a label names an encoding only if it can be decoded', () => {
  expect(['UTF8', 'latin1', 'iso-2022-kr', 'ebcdic'].map(encodingNamed)).toEqual([
    'utf-8',
    'windows-1252',
    undefined,
    undefined,
  ]);
});
