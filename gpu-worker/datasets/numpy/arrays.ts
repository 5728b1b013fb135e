/** NumPy's `.npy` and `.npz` files: their rows as records, and cutting them into shards. */

import { invalid, quote } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import {
  type ArrayField,
  type ArrayHeader,
  fieldBytes,
  headerLengthOf,
  readArrayHeader,
  rowsOfFortran,
  toTensor,
} from '../../tensor/npy.ts';
import { elementCount, formatShape, type Shape, type Tensor } from '../../tensor/tensor.ts';
import { instanceSize, sideBySide } from '../../tensor/values.ts';
import type { ArchiveMember } from '../archives/unpack.ts';
import { ByteCursor, type Chunks, checkSize } from '../byte-source.ts';
import { type Column, type Mapping, mapColumns } from '../columns.ts';
import { type Cut, type OpenFile, type SplitFile, type SplitOptions, spooledCut } from '../cut.ts';
import { binaryFraming, MORE } from '../frames.ts';
import { type ColumnMap, type InputLayout, PARTITION } from '../layout.ts';
import { RawJson, type Records, readEachFrame, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';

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
  const length = headerLengthOf(await cursor.peek(12), name);
  const header = readArrayHeader(await cursor.take(length), name);
  const { fortranShape, rows, rowBytes } = header;
  if (fortranShape === undefined) return { ...header, cursor };
  const what = `An array in Fortran order (${formatShape(fortranShape)}; save np.ascontiguousarray of it)`;
  checkSize(what, rows * rowBytes, FILE_LIMITS.heldBytes);
  return { ...header, cursor: new ByteCursor(toRowOrder(cursor, fortranShape, rowBytes)) };
}

async function* toRowOrder(cursor: ByteCursor, shape: Shape, rowBytes: number): Chunks {
  const [rows = 0] = shape;
  const bytes = await cursor.takeRest(FILE_LIMITS.heldBytes, 'The array');
  checkLength(bytes.length, rows * rowBytes);
  yield* rowsOfFortran(bytes, shape, rowBytes);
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
