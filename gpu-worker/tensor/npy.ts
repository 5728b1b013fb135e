/** NumPy's `.npy` format: its header, and its elements as tensors. */
import { isUtf8 } from 'node:buffer';
import { invalid, quote, TensorlaneError } from '../../contracts/errors.ts';
import { FILE_LIMITS } from '../../contracts/limits.ts';
import type { NumericDType } from './dtype.ts';
import {
  bytesOf,
  elementCount,
  fromBytes,
  type NumericTensor,
  numbersOf,
  type Shape,
  type Tensor,
} from './tensor.ts';

/** One array of a NumPy file, as it lies within each row. Jobs store it, so no field may change. */
export interface ArrayField {
  readonly name: string;
  /** NumPy's name for the element type, such as `<f4`. */
  readonly type: string;
  readonly shape: readonly number[];
}

export interface ArrayHeader {
  readonly rows: number;
  /** One for a plain array, and one for each member of a structured one. */
  readonly fields: readonly ArrayField[];
  readonly rowBytes: number;
  /** The whole array's shape, when its first axis varies fastest. */
  readonly fortranShape?: Shape;
}

const TYPE = /^[<>|=](?:f[248]|[iu][1248]|b1|[SUV]\d{1,8}|[Mm]8(?:\[\w+\])?)$/;

/** Dates and durations are counts of their unit. */
const KINDS: Readonly<Record<string, string>> = { f: 'float', i: 'int', u: 'uint', M: 'int', m: 'int' };

export function isNumpy(head: Buffer): boolean {
  return head.toString('latin1', 0, 6) === '\x93NUMPY';
}

function elementBytesOf(type: string): number {
  return Number.parseInt(type.slice(2), 10) * (type[1] === 'U' ? 4 : 1);
}

export function fieldBytes({ type, shape }: ArrayField): number {
  return elementBytesOf(type) * elementCount(shape);
}

/** The length of a whole header, from its first 12 bytes. */
export function headerLengthOf(start: Buffer, name: string): number {
  if (start.length < 12 || !isNumpy(start)) throw invalid(`The array ${quote(name)} is not in .npy format.`);
  const length = start.readUIntLE(8, textOffsetOf(start) - 8);
  checkSize(`The header of ${quote(name)}`, length, FILE_LIMITS.npyHeaderBytes);
  return textOffsetOf(start) + length;
}

function textOffsetOf(header: Buffer): number {
  return header[6] === 1 ? 10 : 12;
}

function checkSize(what: string, bytes: number, maxBytes: number): void {
  if (bytes > maxBytes)
    throw new TensorlaneError('too-large', `${what} is over the limit of ${maxBytes / 2 ** 20} MiB.`);
}

/** Reads a header, which is a Python dictionary as text. Nothing in it is ever run or unpickled. */
export function readArrayHeader(header: Buffer, name: string): ArrayHeader {
  const refuse = (why: string): TensorlaneError => invalid(`The array ${quote(name)} ${why}.`);
  const text = header.toString(header[6] === 3 ? 'utf8' : 'latin1', textOffsetOf(header));
  const shapeText = /'shape':\s*\(([\d\s,L]*)\)/.exec(text)?.[1];
  const [, plain, members] = /'descr':\s*(?:'([^']*)'|\[(.*)\])/s.exec(text) ?? [];
  if (shapeText === undefined || (plain ?? members) === undefined) throw refuse('has a damaged header');
  const shape = sizesIn(shapeText);
  const [rows = 1, ...rowShape] = shape;

  const fields: ArrayField[] = plain === undefined ? [] : [{ name, type: plain, shape: rowShape }];
  const member = /\('([^']*)',\s*'([^']*)'(?:,\s*\(([\d\s,]*)\))?\),?\s*/gy;
  for (const [, field = '', type = '', sizes = ''] of members?.matchAll(member) ?? []) {
    fields.push({ name: field, type, shape: sizesIn(sizes) });
  }
  if (members !== undefined && (members.replace(member, '') !== '' || rowShape.length > 0)) {
    throw refuse(
      'has nested fields, or fields and several axes. Save each input as its own array with np.savez',
    );
  }
  for (const { type } of fields) {
    if (type[1] === 'O')
      throw refuse('holds pickled Python objects. Convert it first, with astype(np.float32) or astype(str)');
    if (!TYPE.test(type)) throw refuse(`has the type ${quote(type)}, which no model input takes`);
  }
  const rowBytes = fields.reduce((sum, field) => sum + fieldBytes(field), 0);
  if (rowBytes === 0) throw refuse('has no values in its rows');
  checkSize(`One row of ${quote(name)}`, rowBytes, FILE_LIMITS.recordBytes);
  const isFortran = /'fortran_order':\s*True/.test(text) && rowShape.length > 0;
  return { rows, fields, rowBytes, fortranShape: isFortran ? shape : undefined };
}

function sizesIn(text: string): number[] {
  return (text.match(/\d+/g) ?? []).map(Number);
}

export function toTensor(bytes: Buffer, { type, shape }: ArrayField): Tensor {
  const [order, kind = ''] = type;
  const size = elementBytesOf(type);
  const swapped = order === '>' && size > 1 && kind !== 'S' && kind !== 'V';
  const little = swapped ? swapBytes(bytes, kind === 'U' ? 4 : size) : bytes;
  if (kind === 'b') return fromBytes('bool', shape, little);
  if (kind in KINDS) return fromBytes(`${KINDS[kind]}${size * 8}` as NumericDType, shape, little);

  const data = Array.from({ length: elementCount(shape) }, (_, index) => {
    const element = little.subarray(index * size, (index + 1) * size);
    if (kind === 'U') return fromUtf32(element);
    return kind === 'S' ? element.subarray(0, element.findLastIndex((byte) => byte !== 0) + 1) : element;
  });
  return { dtype: 'string', shape, data };
}

function swapBytes(bytes: Buffer, size: number): Buffer {
  const copy = Buffer.from(bytes);
  return size === 2 ? copy.swap16() : size === 4 ? copy.swap32() : copy.swap64();
}

/** NumPy pads text to its array's width with zeros. */
function fromUtf32(bytes: Buffer): Buffer {
  let end = bytes.length;
  while (end > 0 && bytes.readUInt32LE(end - 4) === 0) end -= 4;
  let text = '';
  for (let at = 0; at < end; at += 4) {
    const code = bytes.readUInt32LE(at);
    if (code > 0x10ffff) throw invalid('The text is not valid Unicode.');
    text += String.fromCodePoint(code);
  }
  return Buffer.from(text);
}

/** Transposes an array from Fortran order, in which pandas gives its values and `np.save` keeps them. */
export function* rowsOfFortran(
  bytes: Buffer,
  [rows = 0, ...rowShape]: Shape,
  rowBytes: number,
): Iterable<Buffer> {
  const size = rowBytes / elementCount(rowShape);
  let offsets = [0];
  let stride = rows * size;
  for (const length of rowShape) {
    offsets = offsets.flatMap((offset) => Array.from({ length }, (_, index) => offset + index * stride));
    stride *= length;
  }
  for (let row = 0; row < rows; row++) {
    const ordered = Buffer.allocUnsafe(rowBytes);
    let at = 0;
    for (const offset of offsets) {
      for (let byte = 0; byte < size; byte++) ordered[at++] = bytes[offset + row * size + byte] as number;
    }
    yield ordered;
  }
}

/** A tensor as the pieces of a `.npy` file. Strings become NumPy's text, and bfloat16 becomes float32. */
export function writeArray(tensor: Tensor): Uint8Array[] {
  const [type, data] = tensor.dtype === 'string' ? toUtf32(tensor.data) : toElements(tensor);
  const shape = tensor.shape.map((size) => `${size},`).join(' ');
  const text = `{'descr': '${type}', 'fortran_order': False, 'shape': (${shape})}`;
  const header = Buffer.alloc(Math.ceil((11 + text.length) / 64) * 64, ' ');
  header.write(`\x93NUMPY\x01\x00  ${text}`, 'latin1');
  header.writeUInt16LE(header.length - 10, 8);
  header.write('\n', header.length - 1);
  return [header, data];
}

function toElements(tensor: NumericTensor): [type: string, data: Uint8Array] {
  const { dtype, data } = tensor;
  if (dtype === 'bfloat16') return ['<f4', new Uint8Array(numbersOf(tensor).buffer)];
  return [`<${dtype[0]}${data.BYTES_PER_ELEMENT}`, bytesOf(tensor)];
}

function toUtf32(elements: readonly Uint8Array[]): [type: string, data: Uint8Array] {
  if (!elements.every((bytes) => isUtf8(bytes)))
    throw invalid('The answer holds bytes that are not text. Ask for JSON.');
  const texts = elements.map((bytes) =>
    Array.from(Buffer.from(bytes).toString(), (each) => each.codePointAt(0) ?? 0),
  );
  const width = texts.reduce((most, { length }) => Math.max(most, length), 1);
  checkSize(
    'The answer, with every text as wide as the longest,',
    texts.length * width * 4,
    FILE_LIMITS.recordBytes,
  );
  const codes = new Uint32Array(texts.length * width);
  for (const [index, text] of texts.entries()) codes.set(text, index * width);
  return [`<U${width}`, new Uint8Array(codes.buffer)];
}
