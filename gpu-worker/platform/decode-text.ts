import { TensorlaneError } from '../../contracts/errors.ts';

/** Text as editors save it: UTF-8 with or without a byte-order mark, or UTF-16 with one. */
export function decodeText(bytes: Uint8Array, source: string): string {
  const mark = Buffer.from(bytes.subarray(0, 2)).toString('hex');
  const encoding = mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8';
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes('\0')) return text;
  } catch {
    // Reported below, with the remedy.
  }
  throw new TensorlaneError('invalid', `${source} is not UTF-8 text. Save it again as UTF-8.`);
}
