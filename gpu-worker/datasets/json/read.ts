/** JSON in data files: where each value ends, and reading values as records. */
import { invalid } from '../../../contracts/errors.ts';
import { byteOrderMarkLength } from '../../platform/decode-text.ts';
import { keysAhead } from '../../protocols/tf-serving/predict-body.ts';
import { InstanceDecoder, type InstanceOptions } from '../../tensor/json/instance-decoder.ts';
import { instanceInputs, takeValue } from '../../tensor/json/instances.ts';
import { CLOSE_LIST, COMMA, JsonReader, OPEN_LIST, OPEN_OBJECT, QUOTE } from '../../tensor/json/reader.ts';
import { withInputsNamed } from '../../tensor/signature.ts';
import { isIdColumn } from '../columns.ts';
import { countLineBreaks, type Framing, isSpace, MORE, readFrames, STOP } from '../frames.ts';
import { isIdName } from '../json-rows.ts';
import {
  attempt,
  fail,
  type InputRecord,
  RawJson,
  type Records,
  readEachFrame,
  type ShardReading,
} from '../records.ts';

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

/** The text of each item of a list. */
export function itemsOf(text: Buffer = Buffer.from('[]')): Buffer[] {
  const reader = new JsonReader(text);
  const items: Buffer[] = [];
  reader.eachItem(() => items.push(takeValue(reader)));
  return items;
}

/** Records are decoded into shared blocks of typed memory, which go to the model without a copy. */
const BLOCK_ROWS = 256;
const BLOCK_ELEMENTS = 2 ** 20;
const BLOCK_TEXT_BYTES = 2 ** 23;

/** Reads one JSON instance from each frame. Keys that are no input are carried. */
export async function* readJson(reading: ShardReading, framing: Framing): Records {
  const { signature, servable } = reading;
  const { defaults, batch, extraKeys } = servable.config;
  // Where the graph does not show which features it parses, any key may be one.
  const carriesAll =
    extraKeys !== 'ignore' && (!signature.parsesExamples || Boolean(signature.features?.length));
  const isCarried = (key: string): boolean => carriesAll || isIdColumn(key);
  let carried: [string, RawJson][] | undefined;
  const options: InstanceOptions = {
    defaults,
    batch,
    extraKeys,
    readExtraKey(key: string, reader: JsonReader): boolean {
      if (!isCarried(key)) return false;
      carried ??= [];
      carried.push([key, readRaw(reader)]);
      return true;
    },
  };
  let decoder = new InstanceDecoder(signature, options);

  let block: InputRecord[] = [];
  let textBytes = 0;
  const takeBlock = (): InputRecord[] => {
    const inputs = decoder.rows > 0 ? decoder.take() : undefined;
    const records = block;
    for (const record of records) if (record.failure === undefined) record.inputs = inputs;
    block = [];
    textBytes = 0;
    return records;
  };

  for await (const frames of readFrames(reading.cursor, framing)) {
    for (const frame of frames) {
      const { line } = reading;
      reading.line += framing.lineBreaks(frame);
      if (!framing.isRecord(frame)) continue;

      const record: InputRecord = { line, row: 0, carried: undefined, inputs: undefined };
      try {
        const reader = readerOf(frame);
        const sent = signature.optionalInputs
          ? withInputsNamed(signature, keysAhead(reader, 'inputs'))
          : signature;
        if (sent !== decoder.signature) {
          yield takeBlock();
          decoder = new InstanceDecoder(sent, options);
        }
        carried = undefined;
        if (decoder.add(reader, true) !== undefined) {
          yield takeBlock();
          carried = undefined;
          decoder.add(reader, true);
        }
        record.row = decoder.rows - 1;
        record.carried = carried;
      } catch (error) {
        fail(record, error);
        record.carried = findCarried(frame, (key) => isCarried(key) && !decoder.takes(key));
      }
      block.push(record);
      textBytes += frame.length;
      if (block.length >= BLOCK_ROWS || decoder.elements >= BLOCK_ELEMENTS || textBytes >= BLOCK_TEXT_BYTES) {
        yield takeBlock();
      }
    }
  }
  yield takeBlock();
}

/** For a model that takes any JSON, each value is an instance as it stands. Its ids are carried as well. */
export function readWholeValues(reading: ShardReading, framing: Framing): Records {
  return readEachFrame(reading, framing, (frame, record) => {
    const reader = readerOf(frame);
    if (reader.peek() === OPEN_OBJECT) record.carried = findCarried(frame, isIdName);
    const text = takeValue(reader);
    reader.expectEnd();
    record.inputs = instanceInputs([Buffer.from(text)]);
  });
}

/** A line that was copied out of a list may still end in its comma. */
function readerOf(frame: Buffer): JsonReader {
  let end = frame.length;
  while (isSpace(frame[end - 1])) end--;
  return new JsonReader(frame, byteOrderMarkLength(frame), frame[end - 1] === COMMA ? end - 1 : end);
}

function readRaw(reader: JsonReader): RawJson {
  const text = takeValue(reader).toString();
  // A JSON string cannot hold a raw line break, so removing them all changes only the layout.
  return new RawJson(text.replace(/[\r\n]\s*/g, ''));
}

/** Finds the carried values of a record that failed, including those that come after the bad value. */
function findCarried(frame: Buffer, isCarried: (key: string) => boolean): [string, RawJson][] {
  const reader = readerOf(frame);
  const found: [string, RawJson][] = [];
  // The record's own failure says what is wrong with it.
  attempt(() =>
    reader.eachKey((key) => (isCarried(key) ? found.push([key, readRaw(reader)]) : reader.jumpValue())),
  );
  return found;
}
