import { invalid, quote } from '../../../contracts/errors.ts';
import type { ModelConfig } from '../../config/model-config.ts';
import { InstanceDecoder } from '../../tensor/json/instance-decoder.ts';
import { takeValue } from '../../tensor/json/instances.ts';
import { CLOSE_LIST, JsonReader, OPEN_LIST, OPEN_OBJECT, QUOTE } from '../../tensor/json/reader.ts';
import type { Signature } from '../../tensor/signature.ts';
import { readBytes } from '../byte-source.ts';
import { absenceNotes, sourcesOf } from '../columns.ts';
import {
  type Cut,
  cutFrames,
  cutLines,
  cutWhole,
  HEAD_BYTES,
  type OpenFile,
  type SplitFile,
  type SplitOptions,
} from '../cut.ts';
import { countLineBreaks, LF, skipSpace } from '../frames.ts';
import { splitBatchFile } from '../openai/batch-file.ts';
import { attempt } from '../records.ts';
import { namedSignature } from '../tensorflow/requests.ts';
import { openPandasTable } from './pandas.ts';
import { endOfValue, itemsOf, valueFraming } from './read.ts';

const SIGNATURE_NAME = /"signature_name"\s*:\s*("(?:[^"\\]|\\.)*")/;
const LINES_NAME = /\.(jsonl|ndjson|jsons|jsonlines)$/i;
const TAIL_BYTES = 4096;

/** Tells JSON Lines, OpenAI's batch format, a list, a request body and values that follow one another apart, and cuts the file. */
export async function splitJson(file: OpenFile, options: SplitOptions): Promise<SplitFile> {
  const head = await file.cursor.peek(HEAD_BYTES);
  const start = skipSpace(head, 0);
  const isNamedLines = LINES_NAME.test(file.name);
  if (!isNamedLines) refuseDecoration(head, start);
  const batchFile = options.signature.takes === 'json' ? undefined : splitBatchFile(file, head, options);
  if (batchFile !== undefined) return batchFile;
  const end = endOfValue(head, start);
  const isAlone =
    end < 0 ? head.length === HEAD_BYTES || !isOneLine(head, start) : skipSpace(head, end) === head.length;
  // For a model that takes any JSON, a line is an instance whatever its keys are called.
  const body =
    isNamedLines && options.signature.takes === 'json' ? undefined : findBody(head, options.signature);
  if (body?.key === 'inputs' && isAlone)
    return { input: { format: 'request' }, cuts: cutWhole(file, 'The request') };

  const mayBeTable =
    head[start] === OPEN_OBJECT &&
    isAlone &&
    body === undefined &&
    !isNamedLines &&
    options.signature.takes !== 'json';
  const table = mayBeTable ? await openPandasTable(file, head, options) : undefined;
  if (table !== undefined) return splitJson(table, options);

  /** What the records at `from` show: whether they feed the model's own inputs, and which keys they lack. */
  const inspect = (from: number, signature: Signature): Pick<SplitFile, 'raw' | 'notes'> => {
    const raw = feedsRaw(head, from, signature, options);
    const absent = absentKeys(head, from, (raw && signature.raw) || signature, options.servable.config);
    return { raw, notes: absenceNotes(absent, options) };
  };

  const isList =
    head[start] === OPEN_LIST && isAlone && !isOneInstance(head, start, end, isNamedLines, options.signature);
  if (body?.key === 'instances' || isList) {
    const opening = await file.cursor.take((body?.at ?? start) + 1);
    const signature = body && (await signatureNameOf(opening, head, file));
    const named = namedSignature(signature, options);
    const cuts = cutList(file, options, 1 + countLineBreaks(opening), body && { signature });
    const { raw, notes } = inspect(opening.length, named);
    return { input: { format: 'json' }, cuts, signature: named.name, raw, notes };
  }

  const { raw, notes } = inspect(start, options.signature);
  const isIndented =
    end < 0
      ? /^[[{]\s*\n/.test(head.toString('latin1', start, start + 8))
      : head.subarray(start, end).includes(LF) && isJson(head, start, end);
  if (isIndented) return { input: { format: 'json' }, cuts: cutValues(file, options), raw, notes };
  return { input: { format: 'jsonl' }, cuts: cutLines(file, options), raw, notes };
}

/** The keys that have a default, and that none of the records in the head of the file has. */
function absentKeys(head: Buffer, start: number, { inputs }: Signature, config: ModelConfig): string[] {
  // A key that is not ASCII may be written with escapes, so its absence cannot be seen here.
  const has = (key: string): boolean => head.includes(JSON.stringify(key), start) || /[^ -~]/.test(key);
  if (head[skipSpace(head, start)] !== OPEN_OBJECT) return [];
  return inputs
    .filter(({ name }) => config.defaults?.[name] !== undefined && !has(name))
    .flatMap((spec) => sourcesOf(spec, config).filter((key) => !has(key)));
}

/** Refuses a leading comment or Markdown fence. What follows is mostly one document, whose lines are not records. */
function refuseDecoration(head: Buffer, start: number): void {
  const mark = /^(```|\/[/*]|#)/.exec(head.toString('latin1', start, start + 3))?.[0];
  if (mark === undefined) return;
  const what = mark === '```' ? 'a Markdown fence' : 'a comment';
  throw invalid(`The file starts with ${what} (${mark}), which is not JSON. Remove it.`);
}

/** Whether an unclosed first value is a broken line of JSON Lines, as it is if a like value starts the next line. */
function isOneLine(head: Buffer, start: number): boolean {
  const lineFeed = head.indexOf(LF, start);
  return lineFeed > start + 2 && head[lineFeed + 1] === head[start] && head[start + 1] !== head[start];
}

function isJson(head: Buffer, start: number, end: number): boolean {
  return attempt(() => takeValue(new JsonReader(head, start, end))) !== undefined;
}

/** Where the value of a request body's `instances` or `inputs` starts. */
function findBody(head: Buffer, { inputs }: Signature): { key: string; at: number } | undefined {
  const reader = new JsonReader(head);
  let body: { key: string; at: number } | undefined;
  // The file may be no object, or the head may end within it.
  attempt(() =>
    reader.eachKey((key) => {
      const isBody = key === 'inputs' || (key === 'instances' && reader.peek() === OPEN_LIST);
      if (isBody && !inputs.some(({ name }) => name === key)) body ??= { key, at: reader.position };
      reader.jumpValue();
    }),
  );
  return body;
}

/** `[1, 2, 5]` alone is three instances, unless that is what one instance looks like. */
function isOneInstance(
  head: Buffer,
  start: number,
  end: number,
  isNamedLines: boolean,
  signature: Signature,
): boolean {
  if (signature.takes === 'json') return isNamedLines;
  const [input, another] = (signature.raw ?? signature).inputs;
  const opening = /^[[\s]*/.exec(head.toString('latin1', start, start + 4096))?.[0] ?? '';
  if (head[start + opening.length] === OPEN_OBJECT || another !== undefined) return false;
  if (signature.raw && head[start + opening.length] === QUOTE) return false;
  const depth = opening.replace(/\s/g, '').length;
  const dimensions = input?.shape?.length ? input.shape.slice(1) : undefined;
  if (dimensions === undefined) return isNamedLines;
  if (depth !== dimensions.length) return isNamedLines && depth !== dimensions.length + 1;
  if (end < 0 || !isJson(head, start, end)) return true;
  return isNamedLines || dimensions[0] === -1 || dimensions[0] === itemsOf(head.subarray(start, end)).length;
}

/** Whether the first record is numbers for the model itself, and not an image or text to prepare. */
function feedsRaw(head: Buffer, start: number, signature: Signature, { servable }: SplitOptions): boolean {
  if (signature.raw === undefined) return false;
  const takes = (side: Signature): boolean => {
    try {
      new InstanceDecoder(side, { ...servable.config, extraKeys: 'ignore' }).add(new JsonReader(head, start));
      return true;
    } catch {
      return false;
    }
  };
  if (endOfValue(head, skipSpace(head, start)) < 0) return !head.includes('"b64"');
  return !takes(signature) && takes(signature.raw);
}

/** `signature_name` may come before the instances or after them. */
async function signatureNameOf(opening: Buffer, head: Buffer, file: OpenFile): Promise<string | undefined> {
  const { source } = file;
  const whole = head.length < HEAD_BYTES ? head : undefined;
  const tail = whole ?? (source && (await readBytes(source, source.size - TAIL_BYTES, source.size)));
  return signatureIn(opening) ?? (tail && signatureIn(tail.subarray(tail.lastIndexOf(CLOSE_LIST))));
}

function signatureIn(text: Buffer): string | undefined {
  const quoted = SIGNATURE_NAME.exec(text.toString())?.[1];
  return (quoted && new JsonReader(Buffer.from(quoted)).readString()) || undefined;
}

async function* cutList(
  file: OpenFile,
  options: SplitOptions,
  line: number,
  body: { signature: string | undefined } | undefined,
): AsyncIterable<Cut> {
  yield* cutFrames(file, valueFraming, options, line);
  const rest = await file.cursor.peek(HEAD_BYTES);
  // What follows the list must complete what came before it.
  const completed = Buffer.concat([Buffer.from(body ? '{"instances":[' : '['), rest]);
  const end = endOfValue(completed, 0);
  if (end < 0) throw invalid('The JSON ends before its closing bracket: the file is cut short.');
  if (skipSpace(completed, end) < completed.length) {
    throw invalid(
      `More follows the ${body ? 'request body' : 'list'}: ${quote(completed.toString('utf8', end, end + 60).trim(), 40)}. ` +
        'Give one list or body for the whole file, or one instance on each line of a .jsonl file.',
    );
  }
  if (body && (signatureIn(rest) ?? body.signature) !== body.signature) {
    throw invalid('In a large piped or compressed body, put "signature_name" before "instances".');
  }
}

async function* cutValues(file: OpenFile, options: SplitOptions): AsyncIterable<Cut> {
  yield* cutFrames(file, valueFraming, options);
  if ((await file.cursor.peek(1)).length > 0) {
    throw invalid(`The JSON has a "]" that closes nothing, at byte ${file.cursor.position}.`);
  }
}
