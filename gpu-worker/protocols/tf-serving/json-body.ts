import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { END, JsonReader, OPEN_OBJECT, QUOTE } from '../../tensor/json/reader.ts';

/** Calls `readMember` for each key of a request body. `expected` shows such a body, for messages. */
export function readBody(
  body: Buffer,
  expected: string,
  readMember: (key: string, reader: JsonReader) => void,
): void {
  const hasByteOrderMark = body[0] === 0xef && body[1] === 0xbb && body[2] === 0xbf;
  const reader = new JsonReader(body, hasByteOrderMark ? 3 : 0);
  if (reader.peek() !== OPEN_OBJECT) throw invalid(`${describeStart(reader)}. Send ${expected}.`);
  reader.eachKey((key) => readMember(key, reader));
  // TensorFlow Serving ignores what follows. So do we, unless it is a second request that would go unanswered.
  if (reader.peek() === OPEN_OBJECT) {
    throw invalid(
      `The body holds several JSON objects, and a request is one. Send ${expected}, or run a batch job.`,
    );
  }
}

export function readSignatureName(reader: JsonReader): string | undefined {
  if (reader.peek() === QUOTE) return reader.readString();
  if (reader.takeNull()) return undefined;
  throw invalid(`"signature_name" must be a string, but is ${reader.describeValue()}.`);
}

/** Says which item of a list an error is about. */
export function inItem(list: string, index: number, cause: unknown): unknown {
  if (!(cause instanceof TensorlaneError)) return cause;
  return new TensorlaneError(cause.kind, `${list}[${index}]: ${cause.message}`, { cause });
}

function describeStart(reader: JsonReader): string {
  const { bytes } = reader;
  if (reader.peek() === END) return 'JSON Parse error: The document is empty';
  if (bytes[0] === 0x1f && bytes[1] === 0x8b)
    return 'The body is gzip, but has no "Content-Encoding: gzip" header';
  if (bytes.subarray(0, 4).includes(0))
    return 'JSON Parse error: the body is UTF-16 or binary, and must be UTF-8';
  const start = quote(bytes.toString('utf8', reader.position, reader.position + 20));
  return `JSON Parse error: expected an object, but the body starts with ${start}`;
}
