import { FILE_LIMITS } from '../../contracts/limits.ts';
import { byteOrderMarkLength } from '../platform/decode-text.ts';
import { type ByteCursor, overLimit } from './byte-source.ts';

/** What `Framing.end` gives when the buffer ends before the frame does. */
export const MORE = -1;
/** What `Framing.end` gives when the records have ended, though the file may not have. */
export const STOP = -2;

/** How a format divides into frames: runs of bytes that follow one another with no gaps, each at most one record. */
export interface Framing {
  /** Where the frame at `start` ends. The answer must not depend on how much lies beyond that end. */
  end(buffer: Buffer, start: number, atEndOfFile: boolean): number;
  /** False for blank lines, separators and the like. */
  isRecord(frame: Buffer): boolean;
  lineBreaks(frame: Buffer): number;
}

export const LF = 0x0a;
export const CR = 0x0d;
const WINDOW_BYTES = 2 ** 17;

/** The cursor's frames, a few at a time. */
export async function* readFrames(cursor: ByteCursor, framing: Framing): AsyncIterable<Buffer[]> {
  for (let wanted = WINDOW_BYTES; ; ) {
    const buffer = await cursor.peek(wanted);
    const atEndOfFile = buffer.length < wanted;
    const frames: Buffer[] = [];
    let start = 0;
    let end = 0;
    while (start < buffer.length && frames.length < 1024) {
      end = framing.end(buffer, start, atEndOfFile);
      if (end < 0) break;
      frames.push(buffer.subarray(start, end));
      start = end;
    }
    await cursor.take(start);
    if (frames.length > 0) yield frames;
    if (end === STOP || (atEndOfFile && start === buffer.length)) return;
    if (frames.length > 0) {
      // A window that was widened for one long record would be copied again for every few short ones.
      wanted = Math.max(WINDOW_BYTES, Math.min(wanted, 2 * (frames.at(-1) as Buffer).length));
      continue;
    }
    if (atEndOfFile) throw new Error('A framing must settle the last bytes of a file.');
    if (wanted >= FILE_LIMITS.recordBytes)
      throw overLimit('One record of this file', FILE_LIMITS.recordBytes);
    wanted = Math.min(wanted * 2, FILE_LIMITS.recordBytes);
  }
}

export const lineFraming: Framing = {
  end(buffer: Buffer, start: number, atEndOfFile: boolean): number {
    const lineFeed = buffer.indexOf(LF, start);
    return lineFeed >= 0 ? lineFeed + 1 : atEndOfFile ? buffer.length : MORE;
  },
  isRecord: (frame: Buffer): boolean => skipSpace(frame, byteOrderMarkLength(frame)) < frame.length,
  lineBreaks: (): number => 1,
};

/** The framing of a binary format, in which every frame is a record and there are no lines. */
export function binaryFraming(end: Framing['end']): Framing {
  return { end, isRecord: () => true, lineBreaks: () => 0 };
}

export function countLineBreaks(bytes: Buffer): number {
  let count = 0;
  for (let at = bytes.indexOf(LF); at >= 0; at = bytes.indexOf(LF, at + 1)) count++;
  return count;
}

export function isSpace(byte: number | undefined): boolean {
  return byte === 0x20 || byte === LF || byte === CR || byte === 0x09;
}

export function skipSpace(bytes: Uint8Array, start: number): number {
  let at = start;
  while (isSpace(bytes[at])) at++;
  return at;
}

/** A line without its ending and its byte-order mark, which files joined end to end have in the middle too. */
export function lineContent(frame: Buffer): Buffer {
  let end = frame.length;
  while (frame[end - 1] === LF || frame[end - 1] === CR) end--;
  return frame.subarray(byteOrderMarkLength(frame), end);
}
