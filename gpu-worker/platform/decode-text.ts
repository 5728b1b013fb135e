/**
 * The one place where the bytes of a user's file become text. The decoders are those of the WHATWG Encoding Standard,
 * from a library, because Node 20's own `TextDecoder` reads Windows-1252 as Latin-1.
 */
import { isUtf8 } from 'node:buffer';
import {
  getBOMEncoding,
  legacyHookDecode,
  normalizeEncoding,
  TextDecoder,
} from '@exodus/bytes/encoding-lite.js';
import { invalid } from '../../contracts/errors.ts';

/** Reads a whole file as editors save it, in UTF-8 or UTF-16, and refuses any other. `source` names it in the error. */
export function decodeText(bytes: Uint8Array, source: string): string {
  try {
    const text = new TextDecoder(unicodeEncodingOf(bytes), { fatal: true }).decode(bytes);
    if (!text.includes('\0')) return text;
  } catch {
    // Reported below, with the remedy.
  }
  throw invalid(`${source} is not UTF-8 text. Save it again as UTF-8.`);
}

/**
 * Like `decodeText`, but bytes that are not valid become U+FFFD, which does no harm in a comment. The caller must
 * refuse that character anywhere else. The file is known to be text, so one zero byte is enough to show UTF-16.
 */
export function decodeLeniently(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, bytes[1] === 0 ? 'utf-16le' : bytes[0] === 0 ? 'utf-16be' : 'utf-8');
}

/** Turns a stream in any encoding into UTF-8, and refuses bytes that are not valid in that encoding. */
export async function* transcode(chunks: AsyncIterable<Uint8Array>, encoding: string): AsyncIterable<Buffer> {
  // The tables of the Chinese, Japanese and Korean encodings are large, and only a data file may need them.
  const full = await import('@exodus/bytes/encoding.js');
  const decoder = new full.TextDecoder(encoding, { fatal: true });
  const decode = (chunk?: Uint8Array): Buffer => {
    try {
      return Buffer.from(decoder.decode(chunk, { stream: chunk !== undefined }));
    } catch {
      throw invalid(`The file is cut short, or is not valid ${encoding}.`);
    }
  };
  for await (const chunk of chunks) yield decode(chunk);
  yield decode();
}

/** The standard name of an encoding, such as `windows-1252` for `latin1`, or nothing if it cannot be decoded. */
export function encodingNamed(label: string): string | undefined {
  const name = normalizeEncoding(label);
  return name === null || name === 'replacement' ? undefined : name;
}

/** The encoding that a file shows: by its byte-order mark, or by starting with four ASCII characters in UTF-16. */
export function unicodeEncodingOf(head: Uint8Array): 'utf-8' | 'utf-16le' | 'utf-16be' | undefined {
  const start = Buffer.from(head.subarray(0, 8)).toString('hex');
  // The mark of UTF-32, which is not read, starts with that of UTF-16.
  if (start.startsWith('fffe0000')) return undefined;
  if (/^([2-7].00|0[9ad]00){4}/.test(start)) return 'utf-16le';
  if (/^(00[2-7].|000[9ad]){4}/.test(start)) return 'utf-16be';
  return getBOMEncoding(head) ?? undefined;
}

/**
 * Whether whole lines are Western text as Excel saves it: accents stand one or two at a time among ASCII letters, and
 * none of them is valid UTF-8. This is a guess, which the caller must tell the user of.
 */
export function looksLikeWindows1252(lines: Buffer): boolean {
  if (isUtf8(lines)) return false;
  const runs = lines.toString('latin1').match(/[\x80-\xff]+/g) ?? [];
  const lone = runs.filter((run) => run.length === 1).length;
  const isPlausible = (run: string): boolean =>
    run.length <= 3 && !/[\x81\x8d\x8f\x90\x9d\xfe\xff]/.test(run) && !isUtf8(Buffer.from(run, 'latin1'));
  return lone * 2 >= runs.length && runs.every(isPlausible);
}

/** The length of a leading UTF-8 byte-order mark, for readers that parse bytes without making a string of them. */
export function byteOrderMarkLength(bytes: Uint8Array): number {
  return getBOMEncoding(bytes) === 'utf-8' ? 3 : 0;
}
