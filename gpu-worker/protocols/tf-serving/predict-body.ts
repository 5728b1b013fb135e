/** Reads the body of a predict request: TensorFlow Serving's JSON, or an image, a text or a form. */

import { isUtf8 } from 'node:buffer';
import { invalid, kindOf, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { isForm } from '../../../contracts/http/bodies.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import type { ServingConfig } from '../../config/model-config.ts';
import { byteOrderMarkLength } from '../../platform/decode-text.ts';
import { type Choices, chooseSignature, defaultSignature } from '../../servable/call.ts';
import { defaultOf, defaultRemedy } from '../../tensor/defaults.ts';
import { DATA_URL, imageTypeOf, undecodedFormatOf } from '../../tensor/images/image-type.ts';
import { InstanceDecoder } from '../../tensor/json/instance-decoder.ts';
import { bytesInstance, instanceInputs, takeValue } from '../../tensor/json/instances.ts';
import { END, JsonReader, JsonSyntaxError, OPEN_LIST, OPEN_OBJECT, QUOTE } from '../../tensor/json/reader.ts';
import { readPlainRows } from '../../tensor/json/table-rows.ts';
import { IMAGE_REMEDY, readColumn, TEXT_REMEDY } from '../../tensor/json/tensor-builder.ts';
import {
  formatSpecs,
  isSharedInput,
  type Signature,
  type TensorSpec,
  withInputsNamed,
} from '../../tensor/signature.ts';
import { takesColumns } from '../../tensor/table.ts';
import { concatRows, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import type { HttpRequest } from '../../transport/http/exchange.ts';
import { readForm } from '../../transport/http/form.ts';
import { withGuidance } from './guidance.ts';

const EXPECTED = '{"instances": [...]} or {"inputs": ...}';
const SIGNATURE_KEY = Buffer.from('"signature_name"');

interface Tensors {
  readonly signature: Signature;
  /** One set of inputs, or with `ragged_instances: group`, one for each stretch of instances of one shape. */
  readonly groups: readonly NamedTensors[];
}

export interface PredictBody extends Tensors {
  readonly format: 'instances' | 'inputs';
  readonly outputFilter?: readonly string[];
}

/** Reads the JSON of a predict request into tensors, in one pass unless the signature is named after them. */
export function readPredictBody(body: Buffer, servable: Choices): PredictBody {
  let format: PredictBody['format'] | undefined;
  let start = 0;
  let signatureName: string | undefined;
  let outputFilter: string[] | undefined;
  let tensors: Tensors | undefined;

  readBody(body, EXPECTED, (key, reader) => {
    if (key === 'instances' || key === 'inputs') {
      if (format !== undefined)
        throw invalid(`The body has ${quote(key)} after ${quote(format)}. Send only one.`);
      format = key;
      start = reader.position;
      if (body.includes(SIGNATURE_KEY, start)) reader.jumpValue();
      else tensors = readTensors(reader, key, servable, signatureName);
    } else if (key === 'signature_name') {
      signatureName = readSignatureName(reader);
      tensors = undefined;
    } else if (key === 'output_filter') {
      outputFilter = readNames(reader);
    } else {
      reader.skipValue();
    }
  });

  if (format === undefined) {
    const signature = chooseSignature(servable, signatureName);
    throw withGuidance(invalid("Missing 'inputs' or 'instances' key."), servable, signature);
  }
  const { signature, groups } =
    tensors ?? readTensors(new JsonReader(body, start), format, servable, signatureName);
  return { signature, groups, format, outputFilter };
}

function readTensors(
  reader: JsonReader,
  format: PredictBody['format'],
  servable: Choices,
  name?: string,
): Tensors {
  const start = reader.position;
  const read = (signature: Signature): Tensors => {
    reader.position = start;
    const { config } = servable;
    const sent = signature.optionalInputs ? withInputsNamed(signature, keysAhead(reader, format)) : signature;
    const groups =
      format === 'instances' ? readRows(reader, sent, config) : [readColumns(reader, sent, config)];
    return { signature, groups };
  };

  const signature = chooseSignature(servable, name);
  try {
    return read(signature);
  } catch (error) {
    if (kindOf(error) !== 'invalid' || error instanceof JsonSyntaxError) throw error;
    if (signature.raw === undefined) throw withGuidance(error, servable, signature);
    // A model that prepares images or text for its callers also takes its own tensors.
    try {
      return read(signature.raw);
    } catch (rawError) {
      reader.position = start;
      reader.jumpValue();
      const text = reader.bytes.toString('utf8', start, Math.min(reader.position, start + 4096));
      throw isMeantFor(signature.raw, signature, text)
        ? withGuidance(rawError, servable, signature.raw)
        : withGuidance(error, servable, signature);
    }
  }
}

/** The keys that have a value, in the object of inputs or in any instance. */
export function keysAhead({ bytes, position }: JsonReader, format: PredictBody['format']): Set<string> {
  const reader = new JsonReader(bytes, position);
  const keys = new Set<string>();
  const readObject = (): void => {
    if (reader.peek() !== OPEN_OBJECT) {
      reader.jumpValue();
      return;
    }
    reader.eachKey((key) => {
      if (reader.takeNull()) return;
      keys.add(key);
      reader.jumpValue();
    });
  };
  if (format === 'instances' && reader.peek() === OPEN_LIST) reader.eachItem(readObject);
  else readObject();
  return keys;
}

/** Whether JSON that starts so is for the model's own inputs: it names one, or gives the only one no strings. */
function isMeantFor(raw: Signature, prepared: Signature, text: string): boolean {
  const own = raw.inputs.filter(({ name }) => !prepared.inputs.some((input) => input.name === name));
  if (own.some(({ name }) => text.includes(JSON.stringify(name)))) return true;
  return raw.inputs.length === 1 && !text.replace(/"[^"]*"\s*:/g, '').includes('"');
}

/** For a model that takes any JSON, `inputs` can only be another name for `instances`. */
function readInstances(reader: JsonReader, key: PredictBody['format']): NamedTensors {
  if (reader.peek() !== OPEN_LIST)
    throw invalid(`"${key}" must be a list, but is ${reader.describeValue()}.`);
  const texts: Buffer[] = [];
  reader.eachItem(() => {
    if (texts.push(takeValue(reader)) <= LIMITS.stringElements) return;
    throw new TensorlaneError(
      'too-large',
      `"${key}" has more than ${LIMITS.stringElements} items. Send them in several requests, or as a batch job.`,
    );
  });
  if (texts.length === 0) throw invalid(`"${key}" is empty. Send at least one.`);
  return instanceInputs(texts);
}

function readRows(reader: JsonReader, signature: Signature, config: ServingConfig): NamedTensors[] {
  if (signature.takes === 'json') return [readInstances(reader, 'instances')];
  if (reader.peek() !== OPEN_LIST)
    throw invalid(`"instances" must be a list, but is ${reader.describeValue()}.`);
  const plain = readPlainRows(reader, signature, config);
  if (plain !== undefined) return [plain];
  const decoder = new InstanceDecoder(signature, config);
  const groups: NamedTensors[] = [];
  reader.eachItem((index) => {
    try {
      const mismatch = decoder.add(reader);
      if (mismatch === undefined) return;
      if (config.raggedInstances !== 'group') throw invalid(mismatch);
      if (groups.push(decoder.take()) === LIMITS.raggedGroups) {
        throw invalid(
          `the shape has changed ${LIMITS.raggedGroups} times. Sort the instances by shape, or send fewer.`,
        );
      }
      decoder.add(reader);
    } catch (error) {
      throw error instanceof JsonSyntaxError ? error : inItem('instances', index, error);
    }
  });
  if (decoder.rows === 0) throw invalid('"instances" is empty. Send at least one.');
  groups.push(decoder.take());
  return groups;
}

/** As in TensorFlow Serving, keys that are no input are passed over here. */
export function readColumns(reader: JsonReader, signature: Signature, config: ServingConfig): NamedTensors {
  if (signature.takes === 'json') return readInstances(reader, 'inputs');
  const specs = signature.inputs;
  const inputs = new Map<string, Tensor>();
  const unknown: string[] = [];
  const [only, second] = specs;
  const read = (spec: TensorSpec): Tensor => readColumn(reader, spec, defaultOf(config.defaults, spec));
  if (
    reader.peek() === OPEN_OBJECT &&
    (reader.firstKey() !== 'b64' || specs.some(({ name }) => name === 'b64'))
  ) {
    reader.eachKey((key) => {
      const spec = specs.find(({ name }) => name === key);
      if (spec === undefined) {
        if (unknown.length < 10) unknown.push(key);
        reader.skipValue();
      } else if (!reader.takeNull()) {
        inputs.set(key, read(spec));
      }
    });
  } else if (only !== undefined && second === undefined) {
    inputs.set(only.name, read(only));
  } else if (takesColumns(signature) && reader.peek() === OPEN_LIST) {
    return readRows(reader, signature, { ...config, raggedInstances: undefined })[0] as NamedTensors;
  } else {
    throw invalid(`"inputs" must be an object with a key for each input, but is ${reader.describeValue()}.`);
  }

  const rows = [...inputs.values()].find(({ shape }) => shape.length > 0)?.shape[0];
  for (const spec of specs) {
    const tensor = inputs.get(spec.name) ?? defaultColumn(signature, spec, config, rows);
    if (tensor === undefined) {
      const others = unknown.length > 0 ? `, and it has no input ${quoteAll(unknown)}` : '';
      throw invalid(
        `input ${quote(spec.name)} is missing or null${others}. Send it, or ${defaultRemedy(spec)}.`,
      );
    }
    inputs.set(spec.name, tensor);
  }
  return inputs;
}

function defaultColumn(
  signature: Signature,
  spec: TensorSpec,
  { defaults }: ServingConfig,
  rows?: number,
): Tensor | undefined {
  const shared = isSharedInput(signature, spec);
  const value = defaultOf(defaults, spec)?.instance();
  if (value === undefined) return shared ? spec.defaultValue : undefined;
  if (shared) return value;
  return rows ? concatRows(new Array(rows).fill({ ...value, shape: [1, ...value.shape] })) : undefined;
}

function readNames(reader: JsonReader): string[] {
  const names = reader.readValue();
  if (Array.isArray(names) && names.every((name) => typeof name === 'string')) return names;
  throw invalid('"output_filter" must be a list of output names.');
}

/** Calls `readMember` for each key of a request body. `expected` shows such a body, for messages. */
export function readBody(
  body: Buffer,
  expected: string,
  readMember: (key: string, reader: JsonReader) => void,
): void {
  const reader = new JsonReader(body, byteOrderMarkLength(body));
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

const DESCRIPTIONS = { image: 'an image', text: 'plain text', form: 'a form', file: 'a file' } as const;

/** Reads a body that is an image or a text as one instance, and a form as several. Returns nothing for JSON. */
export function readRawBody(
  { body, headers, query }: HttpRequest,
  servable: Choices,
): PredictBody | Promise<PredictBody> | undefined {
  const type = headers['content-type'] ?? '';
  const kind = kindOfBody(body, type, servable);
  if (kind === undefined) return undefined;

  const parameters = query ? new URLSearchParams(query) : undefined;
  const signature = chooseSignature(servable, parameters?.get('signature_name') ?? undefined);
  const [input, second] = signature.inputs;
  if (input?.dtype !== 'string' || second !== undefined) {
    throw invalid(
      `The body is ${DESCRIPTIONS[kind]}, but ${servable.name} version ${servable.version} takes ` +
        `${formatSpecs(signature.inputs)}, as {"instances": [...]}. ${kind === 'text' ? TEXT_REMEDY : IMAGE_REMEDY}`,
    );
  }
  const bodyOf = (files: Uint8Array[]): PredictBody => {
    const { takes } = signature;
    const data =
      takes === 'json'
        ? files.map(bytesInstance)
        : takes === 'text'
          ? files.map(withoutByteOrderMark)
          : files;
    const isScalar = input.shape?.length === 0 && data.length === 1;
    const shape = isScalar ? [] : [data.length, ...(input.shape?.slice(1).map(() => 1) ?? [])];
    return {
      signature,
      groups: [new Map<string, Tensor>().set(input.name, { dtype: 'string', shape, data })],
      format: isScalar ? 'inputs' : 'instances',
      outputFilter: parameters?.getAll('output_filter'),
    };
  };
  return kind === 'form' ? readForm(body, type).then(bodyOf) : bodyOf([body]);
}

/** An editor's mark belongs to the file, and a tokenizer would read it as text. */
function withoutByteOrderMark(file: Uint8Array): Uint8Array {
  return file.subarray(byteOrderMarkLength(file));
}

/** For a model that takes any JSON, or sound. Under a type that clients send by default, what starts like JSON is a request. */
function kindForAnyFile(body: Buffer, type: string): 'form' | 'file' | undefined {
  if (body[0] === OPEN_OBJECT && type === 'application/json') return undefined;
  if (isForm(type)) return 'form';
  if (imageTypeOf(body) !== undefined) return 'file';
  const isVague = /^($|text\/plain|application\/(x-www-form-urlencoded|octet-stream))/.test(type);
  const startsLikeJson = /^\uFEFF?\s*(\{\s*["'}]|\[\s*["[{])/.test(body.toString('utf8', 0, 256));
  return type.includes('json') || (isVague && startsLikeJson) ? undefined : 'file';
}

/** The content type alone says little: `fetch` sends JSON as text/plain, and curl sends anything as a form. */
function kindOfBody(body: Buffer, type: string, servable: Choices): keyof typeof DESCRIPTIONS | undefined {
  if (body.length === 0) return undefined;
  const usual = defaultSignature(servable)?.takes;
  if (usual === 'json' || usual === 'audio') return kindForAnyFile(body, type);
  if (body[0] === 0x7b) return undefined;
  if (!isForm(type) && imageTypeOf(body) !== undefined) return 'image';
  const start = body.toString('utf8', 0, 256);
  if (/^\uFEFF?\s*\{/.test(start)) return undefined;
  if (isForm(type)) return 'form';
  if (type.startsWith('image/')) return 'image';

  const takes = [...servable.signatures.values()].map((signature) => signature.takes);
  if (takes.includes('image') && (DATA_URL.test(start) || undecodedFormatOf(body))) return 'image';
  // A JSON list of sentences must be refused, not taken for one sentence.
  if (type.includes('json') || /^\uFEFF?\s*\[\s*["[{]/.test(start)) return undefined;
  return (type.startsWith('text/plain') || takes.includes('text')) && isUtf8(body) ? 'text' : undefined;
}
