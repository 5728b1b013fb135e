/** NumPy's `.npy` format: its header, and its rows as records. */
import { invalid, quote, type TensorlaneError } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import type { NumericDType } from '../../tensor/dtype.ts';
import { elementCount, fromBytes, type Shape, type Tensor } from '../../tensor/tensor.ts';
import { sideBySide } from '../../tensor/values.ts';
import { type ByteCursor, overLimit } from '../byte-source.ts';
import { type Framing, MORE } from '../frames.ts';
import { type ArrayField, type ColumnMap, PARTITION } from '../layout.ts';
import { RawJson, type Records, readEachFrame, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';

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

function fieldBytes({ type, shape }: ArrayField): number {
  return elementBytesOf(type) * elementCount(shape);
}

/** Reads a `.npy` header, which is a Python dictionary as text. Nothing in it is ever run or unpickled. */
export async function readArrayHeader(cursor: ByteCursor, name: string): Promise<ArrayHeader> {
  const refuse = (why: string): TensorlaneError => invalid(`The array ${quote(name)} ${why}.`);
  const start = await cursor.peek(12);
  if (start.length < 12 || !isNumpy(start)) throw refuse('is not in .npy format');
  const lengthBytes = start[6] === 1 ? 2 : 4;
  const length = start.readUIntLE(8, lengthBytes);
  if (length > FILE_LIMITS.npyHeaderBytes)
    throw overLimit(`The header of ${quote(name)}`, FILE_LIMITS.npyHeaderBytes);
  const text = (await cursor.take(8 + lengthBytes + length)).toString(
    start[6] === 3 ? 'utf8' : 'latin1',
    8 + lengthBytes,
  );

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
  if (rowBytes > FILE_LIMITS.recordBytes)
    throw overLimit(`One row of ${quote(name)}`, FILE_LIMITS.recordBytes);
  const isFortran = /'fortran_order':\s*True/.test(text) && rowShape.length > 0;
  return { rows, fields, rowBytes, fortranShape: isFortran ? shape : undefined };
}

function sizesIn(text: string): number[] {
  return (text.match(/\d+/g) ?? []).map(Number);
}

export async function* readNumpy(
  reading: ShardReading,
  fields: readonly ArrayField[],
  map: ColumnMap,
): Records {
  const assembler = new RowAssembler(map, reading);
  const offsets = [0];
  for (const field of fields) offsets.push((offsets.at(-1) as number) + fieldBytes(field));
  const rowBytes = offsets.at(-1) as number;
  const framing: Framing = {
    end: (buffer, start) => (start + rowBytes <= buffer.length ? start + rowBytes : MORE),
    isRecord: () => true,
    lineBreaks: () => 0,
  };

  yield* readEachFrame(reading, framing, (row, record) => {
    const read = (column: number): Tensor =>
      toTensor(row.subarray(offsets[column], offsets[column + 1]), fields[column] as ArrayField);
    record.line = undefined;
    record.carried = assembler.carried((column) => RawJson.of(read(column)));
    record.inputs = assembler.inputs((columns) =>
      sideBySide(columns.map((column) => (column === PARTITION ? undefined : read(column)))),
    );
  });
}

function toTensor(bytes: Buffer, { type, shape }: ArrayField): Tensor {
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
