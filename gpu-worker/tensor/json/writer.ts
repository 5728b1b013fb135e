import { isUtf8 } from 'node:buffer';
import { invalid, quote } from '../../../contracts/errors.ts';
import { fromHalfBits, isHalf } from '../dtype.ts';
import { rowOf } from '../ragged.ts';
import { formatShape, type NamedTensors, type Shape, type Tensor } from '../tensor.ts';
import { MAX_NUMBER_BYTES, printFloat32, printInteger } from './decimal.ts';
import { BACKSLASH, CLOSE_LIST, COMMA, OPEN_LIST, QUOTE } from './reader.ts';

const FIRST_CHUNK_BYTES = 512;
const LARGEST_CHUNK_BYTES = 2 ** 20;
/** With its sign and its comma. */
const USUAL_FLOAT_BYTES = 14;
const PLAIN_TEXT_BYTES = 256;
const PLAIN_NAME = /^\w*$/;
const [NAN, INFINITY] = [Buffer.from('NaN'), Buffer.from('Infinity')];
/** In JSON text, a word that strict JSON lacks, or else a quote or an escape, which tell whether it is in a string. */
const NON_FINITE_OR_QUOTE = /NaN|-?Infinity|\\.|"/g;

export interface ElementFormat {
  /** Writes every string as `{"b64": ...}`. Bytes that are not UTF-8 are written so in any case. */
  readonly base64?: boolean;
  /** Writes every string, which is JSON text, as the value that it spells. */
  readonly json?: boolean;
}

export interface WrittenJson {
  readonly pieces: readonly Uint8Array[];
  readonly bytes: number;
  /** How many of its values are NaN or infinite. */
  readonly nonFinite: number;
}

/** Writes JSON as bytes, and tensors straight from their typed memory. */
export class JsonWriter {
  /** How many NaN and infinite values it has written. */
  nonFinite = 0;
  private readonly strict: boolean;
  private full: Uint8Array[] = [];
  private fullBytes = 0;
  private chunk: Buffer = Buffer.allocUnsafe(FIRST_CHUNK_BYTES);
  private at = 0;

  /** With `strictJson`, NaN and the infinities are quoted, which `JSON.parse` accepts. */
  constructor({ strictJson = false }: { readonly strictJson?: boolean } = {}) {
    this.strict = strictJson;
  }

  /** Bytes written since the last `take`. */
  get length(): number {
    return this.fullBytes + this.at;
  }

  /** Writes text that is JSON already. */
  raw(text: string): this {
    this.reserve(text.length < 256 ? text.length * 3 : Buffer.byteLength(text));
    const { chunk, at } = this;
    let copied = 0;
    // A short text is cheaper to copy here than to hand to the encoder.
    if (text.length < 16) {
      for (; copied < text.length && text.charCodeAt(copied) < 0x80; copied++)
        chunk[at + copied] = text.charCodeAt(copied);
    }
    this.at += copied === text.length ? copied : chunk.write(text, at);
    return this;
  }

  /** Writes UTF-8 that is JSON already. */
  bytes(text: Uint8Array): this {
    this.reserve(text.length);
    this.chunk.set(text, this.at);
    this.at += text.length;
    return this;
  }

  /** Writes a small value, as `JSON.stringify` does. */
  value(value: unknown): this {
    return this.raw(JSON.stringify(value));
  }

  /** Writes an object's key, and its colon. */
  key(name: string): this {
    return PLAIN_NAME.test(name) ? this.raw('"').raw(name).raw('":') : this.value(name).raw(':');
  }

  /** Writes nested lists, or the bare element of a scalar. */
  tensor(tensor: Tensor, format: ElementFormat = {}): this {
    if (tensor.rowShapes === undefined) {
      this.nested(tensor, tensor.shape, 0, 0, format);
      return this;
    }
    for (const row of tensor.rowShapes.keys()) this.raw(row === 0 ? '[' : ',').row(tensor, row, format);
    return this.raw(']');
  }

  /** Writes one list of all the elements. */
  flat(tensor: Tensor, format: ElementFormat = {}): this {
    this.nested(tensor, [tensor.data.length], 0, 0, format);
    return this;
  }

  /** Writes one item of the first dimension. */
  row(tensor: Tensor, row: number, format: ElementFormat = {}): this {
    if (tensor.rowShapes !== undefined) return this.row(rowOf(tensor, row), 0, format);
    this.nested(tensor, tensor.shape, 1, row * (tensor.data.length / (tensor.shape[0] as number)), format);
    return this;
  }

  /** Writes the element at a row-major index. */
  element(tensor: Tensor, index: number, format: ElementFormat = {}): this {
    const { dtype } = tensor;
    const value = tensor.data[index];
    if (typeof value === 'number') {
      if (dtype === 'float32') this.float32(value);
      else if (isHalf(dtype)) this.float32(fromHalfBits(dtype, value));
      else if (dtype === 'float64') this.float64(value);
      else if (dtype === 'bool') this.raw(value ? 'true' : 'false');
      else this.integer(value);
    } else if (typeof value === 'bigint') {
      if (value === BigInt.asIntN(32, value)) this.integer(Number(value));
      else this.raw(String(value));
    } else if (value !== undefined) {
      if (!format.json && !format.base64 && this.plainText(value)) return this;
      const bytes = Buffer.from(value.buffer, value.byteOffset, value.length);
      if (format.json) this.json(bytes);
      else if (format.base64 || !isUtf8(bytes)) this.raw(`{"b64":"${bytes.toString('base64')}"}`);
      else this.value(bytes.toString());
    }
    return this;
  }

  /** Hands over what was written, in pieces, and starts again. */
  take(): Uint8Array[] {
    const pieces = this.full;
    pieces.push(this.chunk.subarray(0, this.at));
    this.chunk = this.chunk.subarray(this.at);
    this.full = [];
    this.fullBytes = this.at = 0;
    return pieces;
  }

  /** Hands over a whole document. */
  finish(): WrittenJson {
    return { bytes: this.length, nonFinite: this.nonFinite, pieces: this.take() };
  }

  /** Returns the index after the last element written. */
  private nested(tensor: Tensor, shape: Shape, axis: number, start: number, format: ElementFormat): number {
    if (axis === shape.length) {
      this.element(tensor, start, format);
      return start + 1;
    }
    const size = shape[axis] as number;
    const floats =
      axis === shape.length - 1 && tensor.dtype === 'float32' ? (tensor.data as Float32Array) : undefined;
    let index = start;
    if (floats !== undefined) this.reserve(Math.min(LARGEST_CHUNK_BYTES, size * USUAL_FLOAT_BYTES));
    this.byte(OPEN_LIST);
    for (let item = 0; item < size; item++) {
      if (item > 0) this.byte(COMMA);
      if (floats === undefined) index = this.nested(tensor, shape, axis + 1, index, format);
      else this.float32(floats[index++] as number);
    }
    this.byte(CLOSE_LIST);
    return index;
  }

  /** Writes a short text, such as a class name, if it is ASCII that needs no escape. Tells whether it was. */
  private plainText(text: Uint8Array): boolean {
    if (text.length > PLAIN_TEXT_BYTES) return false;
    this.reserve(text.length + 2);
    const { chunk, at } = this;
    for (let index = 0; index < text.length; index++) {
      const byte = text[index] as number;
      if (byte < 0x20 || byte > 0x7e || byte === QUOTE || byte === BACKSLASH) return false;
      chunk[at + 1 + index] = byte;
    }
    chunk[at] = chunk[at + 1 + text.length] = QUOTE;
    this.at += text.length + 2;
    return true;
  }

  private json(text: Buffer): void {
    if (!text.includes(NAN) && !text.includes(INFINITY)) {
      this.bytes(text);
      return;
    }
    let inString = false;
    const respell = (token: string): string => {
      if (token === '"') inString = !inString;
      if (inString || token === '"') return token;
      this.nonFinite++;
      return this.strict ? `"${token}"` : token;
    };
    this.raw(text.toString().replace(NON_FINITE_OR_QUOTE, respell));
  }

  private float32(value: number): void {
    if (Number.isFinite(value)) {
      this.reserve(MAX_NUMBER_BYTES);
      this.at = printFloat32(this.chunk, this.at, value);
    } else {
      this.float64(value);
    }
  }

  private float64(value: number): void {
    const text = Object.is(value, -0) ? '-0' : String(value);
    if (Number.isFinite(value)) {
      this.raw(/[.e]/.test(text) ? text : `${text}.0`);
    } else {
      this.nonFinite++;
      this.raw(this.strict ? `"${text}"` : text);
    }
  }

  private integer(value: number): void {
    this.reserve(MAX_NUMBER_BYTES);
    this.at = printInteger(this.chunk, this.at, value);
  }

  private byte(byte: number): void {
    this.reserve(1);
    this.chunk[this.at++] = byte;
  }

  private reserve(bytes: number): void {
    if (this.at + bytes <= this.chunk.length) return;
    this.full.push(this.chunk.subarray(0, this.at));
    this.fullBytes += this.at;
    const usual = Math.min(LARGEST_CHUNK_BYTES, FIRST_CHUNK_BYTES + this.fullBytes * 3);
    this.chunk = Buffer.allocUnsafe(Math.max(bytes, usual));
    this.at = 0;
  }
}

/** Below this, handing the work to another thread costs about as much as doing it. */
const OFFLOAD_ELEMENTS = 16 * 1024;
const BASE64: ElementFormat = { base64: true };
const TEXT: ElementFormat = {};
const JSON_TEXT: ElementFormat = { json: true };

/** How an output's strings are written, outside the Open Inference Protocol. */
export function formatOf(name: string, tensor: Tensor): ElementFormat {
  if (tensor.dtype === 'string' && tensor.holds === 'json') return JSON_TEXT;
  return name.endsWith('_bytes') ? BASE64 : TEXT;
}

/** How many predictions the outputs hold. Refuses outputs that cannot be cut into rows. */
export function countPredictions(outputs: NamedTensors): number {
  let rows: number | undefined;
  for (const { shape } of outputs.values()) {
    if (shape.length > 0 && shape[0] === (rows ?? shape[0])) {
      rows = shape[0];
      continue;
    }
    const shapes = [...outputs].map(([name, tensor]) => `${quote(name)} ${formatShape(tensor.shape)}`);
    throw invalid(
      `The outputs cannot be cut into one prediction for each instance: ${shapes.join(', ')}. ` +
        'Send "inputs" in place of "instances", or choose outputs with "output_filter" (in model.yaml, "outputs").',
    );
  }
  return rows ?? 0;
}

/** Writes one element of TensorFlow Serving's `predictions`. */
export function writePrediction(writer: JsonWriter, outputs: NamedTensors, row: number): void {
  writeNamed(writer, outputs, (tensor, format) => writer.row(tensor, row, format));
}

/** Writes TensorFlow Serving's `outputs`. */
export function writeOutputs(writer: JsonWriter, outputs: NamedTensors): void {
  writeNamed(writer, outputs, (tensor, format) => writer.tensor(tensor, format));
}

/** A single output stands bare, and several go in an object. */
function writeNamed(
  writer: JsonWriter,
  outputs: NamedTensors,
  write: (tensor: Tensor, format: ElementFormat) => void,
): void {
  const bare = outputs.size === 1;
  let before = '{';
  for (const [name, tensor] of outputs) {
    if (!bare) writer.raw(before).key(name);
    write(tensor, formatOf(name, tensor));
    before = ',';
  }
  if (!bare) writer.raw(outputs.size === 0 ? '{}' : '}');
}

/** The answer to TensorFlow Serving's predict request, from the outputs of each of its groups. */
export function writePredictJson(
  format: 'instances' | 'inputs',
  answers: readonly NamedTensors[],
  strictJson: boolean | undefined,
): WrittenJson {
  const writer = new JsonWriter({ strictJson });
  if (format === 'inputs') {
    writeOutputs(writer.raw('{"outputs":'), answers[0] as NamedTensors);
    return writer.raw('}').finish();
  }

  let written = 0;
  writer.raw('{"predictions":[');
  for (const outputs of answers) {
    const rows = countPredictions(outputs);
    for (let row = 0; row < rows; row++)
      writePrediction(written++ > 0 ? writer.raw(',') : writer, outputs, row);
  }
  return writer.raw(']}').finish();
}

/** Whether tensors are better written on another thread. Strings cost more to hand over than to write. */
export function worthOffloading(groups: readonly NamedTensors[]): boolean {
  let elements = 0;
  for (const tensors of groups) {
    for (const { dtype, data } of tensors.values())
      elements += dtype === 'string' ? -data.length * 8 : data.length;
  }
  return elements >= OFFLOAD_ELEMENTS;
}
