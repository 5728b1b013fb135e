import { invalid } from '../../../contracts/errors.ts';
import {
  CLOSE_LIST,
  COMMA,
  type JsonReader,
  OPEN_LIST,
  OPEN_OBJECT,
  QUOTE,
} from '../../tensor/json/reader.ts';
import { countLineBreaks, type Framing, isSpace, MORE, STOP } from '../frames.ts';

const CLOSE_OBJECT = 0x7d;
const BACKSLASH = 0x5c;

const isGap = (byte: number | undefined): boolean => byte === COMMA || isSpace(byte);

/** The values of a list, up to its closing bracket, or values that simply follow one another. */
export const valueFraming: Framing = {
  end(buffer: Buffer, start: number, atEndOfFile: boolean): number {
    if (buffer[start] === CLOSE_LIST) return STOP;
    let end = start;
    while (isGap(buffer[end])) end++;
    if (end === start) end = endOfValue(buffer, start);
    if (end !== MORE || !atEndOfFile) return end;
    if (!opensValue(buffer[start])) return buffer.length;
    throw invalid(
      'The JSON ends in the middle of a value: the file is cut short, or a bracket or quote is not closed.',
    );
  },
  isRecord: (frame: Buffer): boolean => !isGap(frame[0]),
  lineBreaks: countLineBreaks,
};

function opensValue(byte: number | undefined): boolean {
  return byte === QUOTE || byte === OPEN_LIST || byte === OPEN_OBJECT;
}

/** Matches brackets and quotes only. Whether what lies between them is JSON is for the record's reader to say. */
export function endOfValue(buffer: Uint8Array, start: number): number {
  const { length } = buffer;
  let at = start;
  if (!opensValue(buffer[at])) {
    do at++;
    while (at < length && !isGap(buffer[at]) && buffer[at] !== CLOSE_LIST && buffer[at] !== CLOSE_OBJECT);
    return at < length ? at : MORE;
  }
  for (let depth = 0; at < length; ) {
    const byte = buffer[at++];
    if (byte === QUOTE) {
      while (at < length && buffer[at] !== QUOTE) at += buffer[at] === BACKSLASH ? 2 : 1;
      if (at++ >= length) break;
    } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) depth++;
    else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) depth--;
    if (depth === 0) return at;
  }
  return MORE;
}

/** The text of the next value, which is checked to be JSON. */
export function takeValue(reader: JsonReader): Buffer {
  reader.peek();
  const start = reader.position;
  reader.skipValue();
  return reader.bytes.subarray(start, reader.position);
}
