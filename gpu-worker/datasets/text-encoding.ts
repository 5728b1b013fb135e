import { isUtf8 } from 'node:buffer';
import { TensorlaneError } from '../../contracts/errors.ts';
import { ByteCursor } from './byte-cursor.ts';
import type { Chunks } from './byte-source.ts';
import { HEAD_BYTES, type OpenFile } from './cut.ts';
import { CR, LF, markLength } from './frames.ts';

export interface TextFile extends OpenFile {
  /** Whether it came in a form that says a spreadsheet will open the results. */
  readonly marked: boolean;
  readonly notes: readonly string[];
}

/** The encoding that a byte-order mark, or the zero bytes of ASCII text in UTF-16, give away. */
export function wideEncodingOf(head: Buffer): string | undefined {
  const start = head.toString('hex', 0, 8);
  if (/^(fffe0000|0000feff)/.test(start)) {
    throw new TensorlaneError('invalid', 'The file is in UTF-32. Save it as UTF-8.');
  }
  if (/^fffe|^([2-7].00|0[9ad]00){4}/.test(start)) return 'utf-16le';
  if (/^feff|^(00[2-7].|000[9ad]){4}/.test(start)) return 'utf-16be';
  return undefined;
}

/** Gives UTF-8 whose lines end in a line feed, with the cursor past any byte-order mark. */
export async function openText(file: OpenFile, stated: string | undefined): Promise<TextFile> {
  const head = await file.cursor.peek(HEAD_BYTES);
  const wide = wideEncodingOf(head);
  const hasMark = markLength(head) > 0;
  const guessed = !wide && !hasMark && !stated && looksWestern(head) ? 'windows-1252' : undefined;
  const encoding = hasMark ? undefined : (wide ?? stated ?? guessed);
  const notes = guessed
    ? [
        'The file is not UTF-8, and was read as Windows-1252. If that is wrong, set batch.encoding in model.yaml.',
      ]
    : [];

  let text = file;
  if (hasMark) await file.cursor.take(3);
  if (encoding && new TextDecoder(encoding).encoding !== 'utf-8') {
    text = { name: file.name, cursor: new ByteCursor(transcode(file.cursor, encoding)) };
  }
  const start = await text.cursor.peek(HEAD_BYTES);
  if (endsLinesWithCarriageReturns(start)) {
    text = { name: file.name, cursor: new ByteCursor(withLineFeeds(text.cursor)) };
  }
  return { ...text, marked: hasMark || encoding !== undefined, notes };
}

/** Western text has its accents one or two at a time among ASCII letters, and none of them is valid UTF-8. */
function looksWestern(head: Buffer): boolean {
  const lines = head.length < HEAD_BYTES ? head : head.subarray(0, head.lastIndexOf(LF) + 1);
  if (isUtf8(lines)) return false;
  const runs = lines.toString('latin1').match(/[\x80-\xff]+/g) ?? [];
  const lone = runs.filter((run) => run.length === 1).length;
  const isPlausible = (run: string): boolean =>
    run.length <= 3 && !/[\x81\x8d\x8f\x90\x9d\xfe\xff]/.test(run) && !isUtf8(Buffer.from(run, 'latin1'));
  return lone * 2 >= runs.length && runs.every(isPlausible);
}

function endsLinesWithCarriageReturns(head: Buffer): boolean {
  const carriageReturn = head.indexOf(CR);
  return carriageReturn >= 0 && !head.includes('\r\n') && !head.subarray(0, carriageReturn).includes(LF);
}

async function* transcode(chunks: Chunks, encoding: string): Chunks {
  const decoder = new TextDecoder(encoding, { fatal: true });
  const decode = (chunk?: Uint8Array): Buffer => {
    try {
      return Buffer.from(decoder.decode(chunk, { stream: chunk !== undefined }));
    } catch (cause) {
      throw new TensorlaneError('invalid', `The file is cut short, or is not valid ${encoding}.`, { cause });
    }
  };
  for await (const chunk of chunks) yield decode(chunk);
  yield decode();
}

async function* withLineFeeds(chunks: Chunks): Chunks {
  for await (const chunk of chunks) yield chunk.map((byte) => (byte === CR ? LF : byte));
}

/** Refuses a record that would otherwise reach the model, or the results, garbled. */
export function checkUtf8(bytes: Uint8Array): void {
  if (isUtf8(bytes)) return;
  throw new TensorlaneError(
    'invalid',
    'The text is not UTF-8. Save the file as UTF-8, or set batch.encoding in model.yaml.',
  );
}
