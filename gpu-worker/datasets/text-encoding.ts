import { isUtf8 } from 'node:buffer';
import { TensorlaneError } from '../../contracts/errors.ts';
import {
  byteOrderMarkLength,
  encodingNamed,
  looksLikeWindows1252,
  transcode,
  unicodeEncodingOf,
} from '../platform/decode-text.ts';
import { ByteCursor } from './byte-cursor.ts';
import type { Chunks } from './byte-source.ts';
import { HEAD_BYTES, type OpenFile } from './cut.ts';
import { CR, LF } from './frames.ts';

const WINDOWS_1252_NOTE =
  'The file is not UTF-8, and was read as Windows-1252. If that is wrong, set batch.encoding in model.yaml.';

export interface TextFile extends OpenFile {
  /** Whether it had a byte-order mark or another encoding, which suggests that a spreadsheet will open the results. */
  readonly fromSpreadsheet: boolean;
  readonly notes: readonly string[];
}

/** Gives UTF-8 whose lines end in a line feed, with the cursor past any byte-order mark. */
export async function openText(file: OpenFile, stated: string | undefined): Promise<TextFile> {
  const head = await file.cursor.peek(HEAD_BYTES);
  const wholeLines = head.length < HEAD_BYTES ? head : head.subarray(0, head.lastIndexOf(LF) + 1);
  const known = unicodeEncodingOf(head) ?? stated;
  const isGuessed = !known && looksLikeWindows1252(wholeLines);
  const encoding = isGuessed ? 'windows-1252' : known;

  let text = file;
  await file.cursor.take(byteOrderMarkLength(head));
  if (encoding && encodingNamed(encoding) !== 'utf-8') {
    text = { name: file.name, cursor: new ByteCursor(transcode(file.cursor, encoding)) };
  }
  if (endsLinesWithCarriageReturns(await text.cursor.peek(HEAD_BYTES))) {
    text = { name: file.name, cursor: new ByteCursor(withLineFeeds(text.cursor)) };
  }
  return { ...text, fromSpreadsheet: encoding !== undefined, notes: isGuessed ? [WINDOWS_1252_NOTE] : [] };
}

function endsLinesWithCarriageReturns(head: Buffer): boolean {
  const carriageReturn = head.indexOf(CR);
  return carriageReturn >= 0 && !head.includes('\r\n') && !head.subarray(0, carriageReturn).includes(LF);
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
