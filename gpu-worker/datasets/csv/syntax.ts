import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { CR, countLineBreaks, type Framing, isSpace, LF, lineContent, lineFraming, MORE } from '../frames.ts';
import type { Dialect } from '../layout.ts';

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const SPACE = 0x20;
/** Stands for the end of a quoted cell that is never properly closed. */
const STRAY = -3;

/**
 * Rows as RFC 4180 has them. A quote that opens a cell and is never properly closed would swallow the rows after
 * it, so its row is taken to end with its first line, and fails alone.
 */
export function rowFraming(dialect: Dialect): Framing {
  const delimiter = dialect.delimiter.charCodeAt(0);
  const header = dialect.headerLine === undefined ? undefined : Buffer.from(dialect.headerLine);

  const opensCell = (buffer: Buffer, start: number, quote: number): boolean => {
    let at = quote;
    while (at > start && buffer[at - 1] === SPACE && delimiter !== SPACE) at--;
    return at === start || buffer[at - 1] === delimiter;
  };

  /** Just past the quote that closes the cell. */
  const endOfQuoted = (buffer: Buffer, open: number, atEndOfFile: boolean): number => {
    for (let at = buffer.indexOf(QUOTE, open + 1); at >= 0; at = buffer.indexOf(QUOTE, at + 1)) {
      if (dialect.backslashes && followsBackslash(buffer, at)) continue;
      if (!dialect.backslashes && buffer[at + 1] === QUOTE) {
        at++;
        continue;
      }
      let next = at + 1;
      while (buffer[next] === SPACE && delimiter !== SPACE) next++;
      const byte = buffer[next];
      if (byte === undefined) return atEndOfFile ? at + 1 : MORE;
      return byte === delimiter || byte === LF || byte === CR ? at + 1 : STRAY;
    }
    return atEndOfFile ? STRAY : MORE;
  };

  /**
   * Whether a line has as many delimiters as the next one. If so it is a whole row, and its open quote is a stray one.
   */
  const isWholeRow = (buffer: Buffer, start: number, end: number): boolean => {
    const count = (from: number, to: number): number =>
      buffer.subarray(from, to).reduce((sum, byte) => sum + Number(byte === delimiter), 0);
    const nextEnd = buffer.subarray(0, end + FILE_LIMITS.quotedLinesBytes).indexOf(LF, end);
    return count(start, end) > 0 && count(start, end) === count(end, Math.max(end, nextEnd));
  };

  return {
    end(buffer: Buffer, start: number, atEndOfFile: boolean): number {
      const firstLineEnd = lineFraming.end(buffer, start, atEndOfFile);
      for (let at = start, lineEnd = firstLineEnd; ; ) {
        if (lineEnd === MORE) return MORE;
        const offset = buffer.subarray(at, lineEnd).indexOf(QUOTE);
        if (offset < 0) return lineEnd;
        const open = at + offset;
        at = opensCell(buffer, start, open) ? endOfQuoted(buffer, open, atEndOfFile) : open + 1;
        const further = (at === MORE ? buffer.length : at) - firstLineEnd;
        if (at === STRAY || further > FILE_LIMITS.quoteSearchBytes) return firstLineEnd;
        if (further > FILE_LIMITS.quotedLinesBytes && isWholeRow(buffer, start, firstLineEnd))
          return firstLineEnd;
        if (at === MORE) return MORE;
        if (at >= lineEnd) lineEnd = lineFraming.end(buffer, at, atEndOfFile);
      }
    },
    isRecord(frame: Buffer): boolean {
      const row = lineContent(frame);
      // CSV libraries write the empty cell of a one-column table so, to tell it from a blank line.
      if (row.length === 2 && row[0] === QUOTE && row[1] === QUOTE) return true;
      if (header?.equals(row)) return false;
      if (dialect.keepsEmptyRows && row.includes(delimiter)) return true;
      return !row.every((byte) => byte === delimiter || byte === QUOTE || isSpace(byte));
    },
    lineBreaks: countLineBreaks,
  };
}

/** Whether a byte is escaped: the backslashes before it do not all escape one another. */
function followsBackslash(buffer: Buffer, at: number): boolean {
  let start = at;
  while (buffer[start - 1] === BACKSLASH) start--;
  return (at - start) % 2 === 1;
}

/** A row's cells, or nothing if a quote is not properly closed. */
export function splitCells(row: string, { delimiter, padded, backslashes }: Dialect): string[] | undefined {
  const spaced = delimiter === ' ';
  const text = spaced ? row.trim() : row;
  if (!spaced && !padded && !text.includes('"')) return text.split(delimiter);

  const cells: string[] = [];
  for (let start = 0; start <= text.length; ) {
    let at = start;
    while (text[at] === ' ') at++;
    if (text[at] !== '"') {
      const next = text.indexOf(delimiter, at);
      const end = next < 0 ? text.length : next;
      cells.push(text.slice(padded || spaced ? at : start, end));
      start = end + 1;
      continue;
    }
    const close = closingQuote(text, at, backslashes);
    if (close < 0) return undefined;
    const quoted = text.slice(at + 1, close);
    cells.push(backslashes ? quoted.replace(/\\(["\\])/g, '$1') : quoted.replaceAll('""', '"'));
    at = close + 1;
    while (text[at] === ' ' && !spaced) at++;
    if (at < text.length && text[at] !== delimiter) return undefined;
    start = at + 1;
  }
  return cells;
}

function closingQuote(text: string, open: number, backslashes = false): number {
  if (backslashes) {
    for (let at = open + 1; at < text.length; at += text[at] === '\\' ? 2 : 1)
      if (text[at] === '"') return at;
    return -1;
  }
  let close = text.indexOf('"', open + 1);
  while (close >= 0 && text[close + 1] === '"') close = text.indexOf('"', close + 2);
  return close;
}
