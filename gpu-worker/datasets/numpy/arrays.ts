/** NumPy's `.npy` and `.npz` files: their headers, their rows as records, and cutting them into shards. */

import { invalid, quote, type TensorlaneError } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import type { NumericDType } from '../../tensor/dtype.ts';
import { elementCount, formatShape, fromBytes, type Shape, type Tensor } from '../../tensor/tensor.ts';
import { instanceSize, sideBySide } from '../../tensor/values.ts';
import type { ArchiveMember } from '../archives/unpack.ts';
import { ByteCursor, type Chunks, checkSize } from '../byte-source.ts';
import { type Column, type Mapping, mapColumns } from '../columns.ts';
import { type Cut, type OpenFile, type SplitFile, type SplitOptions, spooledCut } from '../cut.ts';
import { binaryFraming, MORE } from '../frames.ts';
import { type ArrayField, type ColumnMap, type InputLayout, PARTITION } from '../layout.ts';
import { RawJson, type Records, readEachFrame, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';

interface ArrayHeader {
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
async function readArrayHeader(cursor: ByteCursor, name: string): Promise<ArrayHeader> {
  const refuse = (why: string): TensorlaneError => invalid(`The array ${quote(name)} ${why}.`);
  const start = await cursor.peek(12);
  if (start.length < 12 || !isNumpy(start)) throw refuse('is not in .npy format');
  const lengthBytes = start[6] === 1 ? 2 : 4;
  const length = start.readUIntLE(8, lengthBytes);
  checkSize(`The header of ${quote(name)}`, length, FILE_LIMITS.npyHeaderBytes);
  const header = await cursor.take(8 + lengthBytes + length);
  const text = header.toString(start[6] === 3 ? 'utf8' : 'latin1', 8 + lengthBytes);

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

export function readNumpy(reading: ShardReading, fields: readonly ArrayField[], map: ColumnMap): Records {
  const assembler = new RowAssembler(map, reading);
  const offsets = [0];
  for (const field of fields) offsets.push((offsets.at(-1) as number) + fieldBytes(field));
  const rowBytes = offsets.at(-1) as number;
  const framing = binaryFraming((buffer, start) =>
    start + rowBytes <= buffer.length ? start + rowBytes : MORE,
  );

  return readEachFrame(reading, framing, (row, record) => {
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

interface OpenArray extends ArrayHeader {
  /** Reads its rows, in C order. */
  readonly cursor: ByteCursor;
}

type NumpyLayout = Omit<Mapping, 'columns'> & { readonly input: InputLayout & { format: 'numpy' } };

/** The name of the one column of a `.npy` array that has no fields. */
const PLAIN_NAME = 'array';

export async function splitNpy({ cursor, source }: OpenFile, options: SplitOptions): Promise<SplitFile> {
  const array = asModelTakesIt(await openArray(cursor, PLAIN_NAME), options);
  const [first] = array.fields;
  const isTable =
    first?.name === PLAIN_NAME &&
    first.shape.length === 1 &&
    (options.signature.raw ?? options.signature).inputs.length > 1;
  // For a model with several inputs, a matrix is a table with no header.
  const fields =
    isTable && (first.shape[0] as number) <= 10_000
      ? Array.from({ length: first.shape[0] as number }, (_, column) => ({
          ...first,
          name: `column_${column + 1}`,
          shape: [],
        }))
      : array.fields;
  if (source === undefined || array.fortranShape)
    return { ...layoutOf(fields, options), cuts: cutArrays([array], options) };

  const start = cursor.position;
  const { rows, rowBytes } = array;
  await cursor.close();
  checkLength(source.size - start, rows * rowBytes);
  function* cutRanges(): Iterable<Cut> {
    for (let row = 0, step = rowsInShard(rowBytes, options); row < rows; row += step) {
      const [from, to] = [start + row * rowBytes, start + Math.min(rows, row + step) * rowBytes];
      yield { shard: { start: from, end: to, bytes: to - from, firstRecord: row, firstLine: 1 } };
    }
  }
  return { ...layoutOf(fields, options), cuts: cutRanges() };
}

/** The arrays of an `.npz` file are the columns of a table. */
export async function splitNpz(members: readonly ArchiveMember[], options: SplitOptions): Promise<SplitFile> {
  const arrays: OpenArray[] = [];
  for (const member of members) {
    if (member.fault) throw invalid(`${quote(member.name)}: ${member.fault}`);
    arrays.push(await openArray(new ByteCursor(member.read()), member.name.replace(/\.npy$/, '')));
  }
  const { names, feeds } = layoutOf(fieldsOf(arrays), options).input.columns;
  const fedName = names[feeds[0]?.columns[0] ?? 0];
  const { rows } = arrays.find(({ fields }) => fields.some(({ name }) => name === fedName)) as OpenArray;

  // An array of another length, such as a list of class names, is no column.
  const kept = arrays.filter((array) => array.rows === rows);
  const others = arrays.filter((array) => array.rows !== rows);
  const described = others
    .map((array) => `${quote(array.fields[0]?.name ?? '')} has ${array.rows} rows`)
    .join(', ');
  const fed = feeds.flatMap(({ columns }) => columns.map((column) => names[column]));
  if (others.some(({ fields }) => fields.some(({ name }) => fed.includes(name)))) {
    throw invalid(`The arrays differ in length: ${described}, but ${quote(fedName ?? '')} has ${rows}.`);
  }
  for (const { cursor } of others) await cursor.close();
  const layout = layoutOf(fieldsOf(kept), options);
  const notes = others.length > 0 ? [`Left out, since the inputs have ${rows} rows: ${described}.`] : [];
  return { ...layout, cuts: cutArrays(kept, options), notes: [...layout.notes, ...notes] };
}

const fieldsOf = (arrays: readonly OpenArray[]): ArrayField[] => arrays.flatMap(({ fields }) => fields);

function layoutOf(fields: readonly ArrayField[], options: SplitOptions): NumpyLayout {
  const columns = fields.map(({ name, type, shape }): Column => {
    const isText = /[SUVMm]/.test(type[1] as string);
    return { name, holds: shape.length > 0 ? 'list' : isText ? 'text' : 'number' };
  });
  const mapping = mapColumns({ columns, named: true }, options);
  // The padding of an aligned structure has no name.
  const carried = mapping.columns.carried.filter((column) => fields[column]?.name !== '');
  return { ...mapping, input: { format: 'numpy', fields, columns: { ...mapping.columns, carried } } };
}

/** An array that is exactly one instance, such as one image, has no axis of records. */
function asModelTakesIt(array: OpenArray, { signature }: SplitOptions): OpenArray {
  const [spec, another] = (signature.raw ?? signature).inputs;
  const [field, otherField] = array.fields;
  if (!spec || another || !field || otherField || array.rows < 2) return array;
  const shape = [array.rows, ...field.shape];
  if (instanceSize(spec) !== elementCount(shape) || shape.length >= (spec.shape?.length ?? 0)) return array;
  return { ...array, rows: 1, rowBytes: array.rows * array.rowBytes, fields: [{ ...field, shape }] };
}

async function openArray(cursor: ByteCursor, name: string): Promise<OpenArray> {
  const header = await readArrayHeader(cursor, name);
  const { fortranShape, rows, rowBytes } = header;
  if (fortranShape === undefined) return { ...header, cursor };
  const what = `An array in Fortran order (${formatShape(fortranShape)}; save np.ascontiguousarray of it)`;
  checkSize(what, rows * rowBytes, FILE_LIMITS.heldBytes);
  return { ...header, cursor: new ByteCursor(toRowOrder(cursor, fortranShape, rowBytes)) };
}

/** Transposes an array from Fortran order, in which pandas gives its values and `np.save` keeps them. */
async function* toRowOrder(cursor: ByteCursor, [rows = 0, ...rowShape]: Shape, rowBytes: number): Chunks {
  const bytes = await cursor.takeRest(FILE_LIMITS.heldBytes, 'The array');
  checkLength(bytes.length, rows * rowBytes);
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

function rowsInShard(rowBytes: number, { shardBytes, shardRecords = Infinity }: SplitOptions): number {
  return Math.min(shardRecords, Math.ceil(shardBytes / rowBytes));
}

/** Spools the arrays side by side, as if they were the fields of one structured array. */
async function* cutArrays(arrays: readonly OpenArray[], options: SplitOptions): AsyncIterable<Cut> {
  const rows = arrays[0]?.rows ?? 0;
  const rowBytes = arrays.reduce((sum, array) => sum + array.rowBytes, 0);
  try {
    for (let first = 0, step = rowsInShard(rowBytes, options); first < rows; first += step) {
      const count = Math.min(step, rows - first);
      checkSize('A shard of these arrays', count * rowBytes, FILE_LIMITS.heldBytes);
      const blocks: Buffer[] = [];
      for (const array of arrays) {
        const block = await array.cursor.take(count * array.rowBytes);
        checkLength(block.length, count * array.rowBytes);
        blocks.push(block);
      }
      const spool = Buffer.allocUnsafe(count * rowBytes);
      for (let row = 0, at = 0; row < count; row++) {
        for (const [index, array] of arrays.entries()) {
          at += (blocks[index] as Buffer).copy(spool, at, row * array.rowBytes, (row + 1) * array.rowBytes);
        }
      }
      yield spooledCut(spool, first);
    }
    for (const { cursor } of arrays) checkLength((await cursor.peek(1)).length, 0);
  } finally {
    for (const { cursor } of arrays) await cursor.close();
  }
}

function checkLength(actual: number, expected: number): void {
  if (actual < expected) throw invalid('The array is cut short: it has fewer rows than its header says.');
  if (actual > expected) {
    throw invalid('More follows the array. Save one array in each .npy file, or several with np.savez.');
  }
}
