/**
 * Writing results as Parquet, and joining them into one file.
 *
 * A shard's results are row groups, each as the length of its `GroupHeader` (4 bytes), that header as JSON, and
 * its column chunks. A shard with no results has one group of no rows, for its schema.
 */

import { isUtf8 } from 'node:buffer';
import { parquetSchema, type SchemaElement, type SchemaTree } from 'hyparquet';
import { ByteWriter, ParquetWriter } from 'hyparquet-writer';
import { invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { type DType, isHalf } from '../../tensor/dtype.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import { numbersOf, type Shape, sliceRows, type Tensor } from '../../tensor/tensor.ts';
import { ByteCursor, type Chunks } from '../byte-source.ts';
import { distinctName } from '../columns.ts';
import type { Layout } from '../layout.ts';
import type { Carried, InputRecord, Prediction, ResultWriter } from '../records.ts';
import { ARROW_SCHEMA_KEY, extendArrowSchema } from './arrow-schema.ts';
import { asStored, readStored, withMapsAsLists } from './schema.ts';

type ParquetLayout = Layout & { readonly format: 'parquet' };

/** hyparquet-writer has its own copy of hyparquet's types. */
type WriterSchema = ParquetWriter['schema'];
type RowGroup = ParquetWriter['row_groups'][number];
type ColumnMetaData = NonNullable<RowGroup['columns'][number]['meta_data']>;

interface GroupHeader {
  readonly schema: SchemaElement[];
  readonly rows: number;
  readonly chunks: readonly Chunk[];
}

interface Chunk extends Pick<ColumnMetaData, 'type' | 'codec' | 'encodings' | 'path_in_schema'> {
  values: number;
  storedBytes: number;
  plainBytes: number;
}

/** Encoding holds the event loop, so pages are small, and many of them make a row group. */
const PAGE_VALUES = 2 ** 12;
const GROUP_BYTES = 2 ** 24;

const TYPES: Readonly<Record<DType, Omit<SchemaElement, 'name'>>> = {
  float16: { type: 'FLOAT' },
  bfloat16: { type: 'FLOAT' },
  float32: { type: 'FLOAT' },
  float64: { type: 'DOUBLE' },
  int8: { type: 'INT32', converted_type: 'INT_8' },
  int16: { type: 'INT32', converted_type: 'INT_16' },
  int32: { type: 'INT32' },
  int64: { type: 'INT64' },
  uint8: { type: 'INT32', converted_type: 'UINT_8' },
  uint16: { type: 'INT32', converted_type: 'UINT_16' },
  uint32: { type: 'INT32', converted_type: 'UINT_32' },
  uint64: { type: 'INT64', converted_type: 'UINT_64' },
  bool: { type: 'BOOLEAN' },
  string: { type: 'BYTE_ARRAY', converted_type: 'UTF8' },
};

export class ParquetResultWriter implements ResultWriter {
  private readonly names: readonly string[];
  /** The rank of each output, as the first result has it, since declared ranks are often missing or wrong. */
  private ranks?: readonly number[];
  private page: unknown[][];
  private pageValues = 0;
  private group: { chunk: Chunk; pages: Uint8Array[] }[] = [];
  private groupRows = 0;
  private ready: Uint8Array[] = [];
  private carriedColumns?: readonly SchemaTree[];

  constructor(
    private readonly layout: ParquetLayout,
    private readonly outputs: readonly TensorSpec[],
  ) {
    const leading = leadingNames(layout);
    const taken = [...leading, ...Object.keys(layout.partitions ?? {})];
    this.names = [...leading, ...outputs.map(({ name }) => distinctName(name, taken))];
    this.page = this.names.map(() => []);
  }

  /**
   * Asks for `take` as soon as a page is full. Encoding it there, and not in `add`, keeps an error off the last record.
   */
  get length(): number {
    return this.isPageFull() ? Infinity : 0;
  }

  add(number: number, { carried = [] }: InputRecord, { outputs, row }: Prediction): void {
    const tensors = this.outputs.map(({ name }) => sliceRows(outputs.get(name) as Tensor, row, row + 1));
    this.ranks ??= tensors.map(({ shape }) => shape.length - 1);
    const predicted = tensors.map((tensor, index) => {
      const { name } = this.outputs[index] as TensorSpec;
      if (tensor.shape.length - 1 === this.ranks?.[index])
        return nest(elementsOf(tensor, name), tensor.shape.slice(1));
      throw invalid(
        `Output ${quote(name)} has another rank than in the records before, which a Parquet column cannot hold.`,
      );
    });
    const leading = carried.length > 0 ? carried.map(([, value]) => value) : [BigInt(number)];
    const cells = [...leading, ...predicted];
    for (const [column, cell] of cells.entries()) this.page[column]?.push(cell);
    this.pageValues += cells.reduce<number>((sum, cell) => sum + weightOf(cell), 0);
  }

  describe(sample: Prediction | undefined): void {
    this.ranks = this.outputs.map(({ name, shape }) =>
      Math.max(0, (sample?.outputs.get(name)?.shape ?? shape ?? []).length - 1),
    );
    this.writeGroup();
  }

  readable({ carried = [] }: InputRecord): Carried {
    this.carriedColumns ??= parquetSchema({ schema: this.schema() }).children.map(withMapsAsLists);
    const columns = this.carriedColumns;
    return carried.map(([name, stored], column) => [name, readStored(stored, columns[column] as SchemaTree)]);
  }

  take(last: boolean): Uint8Array[] {
    if (last || this.isPageFull()) this.endPage();
    const bytes = this.group.reduce((sum, { chunk }) => sum + chunk.plainBytes, 0);
    if (this.groupRows > 0 && (last || bytes >= GROUP_BYTES)) this.writeGroup();
    return this.ready.splice(0);
  }

  private isPageFull(): boolean {
    return this.pageValues >= PAGE_VALUES + 16 * this.names.length;
  }

  private schema(): SchemaElement[] {
    const leading = leadingNames(this.layout).length;
    const predicted = this.outputs.flatMap((spec, index) =>
      outputSchema(this.names[leading + index] as string, spec, this.ranks?.[index] ?? 0),
    );
    return [{ name: 'schema', num_children: this.names.length }, ...leadingSchema(this.layout), ...predicted];
  }

  private endPage(): void {
    const rows = this.page[0]?.length ?? 0;
    if (rows === 0) return;
    // Values are written as they were stored. What they mean is put back by the footer's schema.
    const leaves = this.schema().filter(({ type }) => type !== undefined);
    const schema = this.schema().map((element) =>
      element.type ? asStored(element) : { ...element, logical_type: undefined },
    );
    const bytes = new ByteWriter();
    const writer = new ParquetWriter({ writer: bytes, schema: schema as WriterSchema, statistics: false });
    // With no dictionary, pages that were encoded apart can follow one another in one column chunk.
    const columnData = this.names.map((name, column) => ({
      name,
      data: this.page[column] as unknown[],
      encoding: 'PLAIN' as const,
      offsetIndex: false,
    }));
    try {
      writer.write({ columnData, rowGroupSize: rows });
    } catch (cause) {
      throw new TensorlaneError(
        'unsupported',
        `The records were read and scored, but Tensorlane cannot write their results as Parquet ` +
          `(${messageOf(cause)}). Leave out the carried column that has an unusual type, ` +
          'or take JSON Lines from "tensorlane predict" without -o.',
        { cause },
      );
    }

    for (const [leaf, { meta_data }] of (writer.row_groups[0] as RowGroup).columns.entries()) {
      const { codec, encodings, path_in_schema, ...sizes } = meta_data as ColumnMetaData;
      const type = leaves[leaf]?.type ?? sizes.type;
      this.group[leaf] ??= {
        chunk: { type, codec, encodings, path_in_schema, values: 0, storedBytes: 0, plainBytes: 0 },
        pages: [],
      };
      const { chunk, pages } = this.group[leaf];
      const start = Number(sizes.data_page_offset);
      pages.push(bytes.getBytes().slice(start, start + Number(sizes.total_compressed_size)));
      chunk.values += Number(sizes.num_values);
      chunk.storedBytes += Number(sizes.total_compressed_size);
      chunk.plainBytes += Number(sizes.total_uncompressed_size);
    }
    this.groupRows += rows;
    this.page = this.names.map(() => []);
    this.pageValues = 0;
  }

  private writeGroup(): void {
    const chunks = this.group.map(({ chunk }) => chunk);
    const header: GroupHeader = { schema: this.schema(), rows: this.groupRows, chunks };
    const text = Buffer.from(JSON.stringify(header));
    this.ready.push(Buffer.from(Uint32Array.of(text.length).buffer), text);
    for (const { pages } of this.group) this.ready.push(Buffer.concat(pages));
    this.group = [];
    this.groupRows = 0;
  }
}

function leadingNames({ columns: { carried, names } }: ParquetLayout): string[] {
  return carried.length > 0 ? carried.map((column) => names[column] as string) : ['record'];
}

function leadingSchema({ carriedSchema }: ParquetLayout): SchemaElement[] {
  return carriedSchema.length > 0
    ? carriedSchema.map(withOlderIntegerType)
    : [{ name: 'record', type: 'INT64', repetition_type: 'REQUIRED' }];
}

/** hyparquet-writer writes the newer annotation's width in a form that Arrow refuses. The older one says the same. */
function withOlderIntegerType(element: SchemaElement): SchemaElement {
  const { logical_type: type } = element;
  if (type?.type !== 'INTEGER') return element;
  const converted_type = `${type.isSigned ? '' : 'U'}INT_${type.bitWidth}` as SchemaElement['converted_type'];
  return { ...element, converted_type, logical_type: undefined };
}

function outputSchema(name: string, spec: TensorSpec, rank: number): SchemaElement[] {
  const repetition_type = 'REQUIRED';
  const isBinary = spec.name.endsWith('_bytes') && spec.dtype === 'string';
  if (rank === 0)
    return [{ name, repetition_type, ...(isBinary ? { type: 'BYTE_ARRAY' } : TYPES[spec.dtype]) }];
  return [
    { name, repetition_type, converted_type: 'LIST', num_children: 1 },
    { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
    ...outputSchema('element', spec, rank - 1),
  ];
}

/** A tensor's values as Parquet stores them: an unsigned integer is the signed one with the same bits. */
function elementsOf(tensor: Tensor, name: string): unknown[] {
  if (tensor.dtype === 'string') {
    if (name.endsWith('_bytes') || tensor.data.every((bytes) => isUtf8(bytes))) return [...tensor.data];
    throw invalid(`Output ${quote(name)} is not UTF-8 text. End its name in "_bytes" to store it as binary.`);
  }
  const { dtype, data } = tensor;
  if (dtype === 'bool') return Array.from(data as Uint8Array, Boolean);
  if (dtype === 'uint32') return Array.from(data as Uint32Array, (value) => value | 0);
  if (dtype === 'uint64') return Array.from(data as BigUint64Array, (value) => BigInt.asIntN(64, value));
  return Array.from<unknown>(isHalf(dtype) ? numbersOf(tensor) : data);
}

function nest(elements: unknown[], [length, ...inner]: Shape): unknown {
  if (length === undefined) return elements[0];
  if (inner.length === 0) return elements;
  const size = elements.length / length;
  return Array.from({ length }, (_, index) => nest(elements.slice(index * size, (index + 1) * size), inner));
}

/** About how long a cell takes to encode, counted in numbers. */
function weightOf(cell: unknown): number {
  if (cell instanceof Uint8Array) return 1 + cell.length / 32;
  if (Array.isArray(cell)) return 1 + cell.length * weightOf(cell[0]);
  if (typeof cell !== 'object' || cell === null) return 1;
  return Object.values(cell).reduce((sum: number, value) => sum + weightOf(value), 0);
}

/** Copies the shards' column chunks as they are, and writes one footer for them all. */
export async function* joinParquet(layout: ParquetLayout, parts: AsyncIterable<Chunks>): Chunks {
  const bytes = new ByteWriter();
  const empty = [{ name: 'schema', num_children: leadingNames(layout).length }, ...leadingSchema(layout)];
  const file = new ParquetWriter({ writer: bytes, schema: empty as WriterSchema, createdBy: 'tensorlane' });
  let offset = bytes.offset;
  const magicBytes = offset;
  yield bytes.getBytes().slice();

  for await (const part of parts) {
    const cursor = new ByteCursor(part);
    try {
      while ((await cursor.peek(1)).length > 0) {
        const text = await cursor.take((await cursor.take(4)).readUInt32LE());
        const { schema, rows, chunks }: GroupHeader = JSON.parse(text.toString());
        if (rows === 0) {
          if (file.row_groups.length === 0) file.schema = schema as WriterSchema;
          continue;
        }
        if (file.row_groups.length > 0 && JSON.stringify(schema) !== JSON.stringify(file.schema)) {
          throw invalid(
            "The outputs' ranks differ between records, which Parquet cannot hold. Use JSON Lines.",
          );
        }
        const group: RowGroup = { columns: [], num_rows: BigInt(rows), total_byte_size: 0n };
        for (const { values, storedBytes, plainBytes, ...chunk } of chunks) {
          const meta_data = {
            ...chunk,
            num_values: BigInt(values),
            total_compressed_size: BigInt(storedBytes),
            total_uncompressed_size: BigInt(plainBytes),
            data_page_offset: BigInt(offset),
          };
          group.columns.push({ file_offset: BigInt(offset), meta_data });
          group.total_byte_size += BigInt(plainBytes);
          offset += storedBytes;
          yield await cursor.take(storedBytes);
        }
        file.schema = schema as WriterSchema;
        file.row_groups.push(group);
        file.num_rows += group.num_rows;
      }
    } finally {
      await cursor.close();
    }
  }
  if (layout.carriedArrowSchema !== undefined) {
    const { children } = parquetSchema({ schema: file.schema as SchemaElement[] });
    const value = extendArrowSchema(layout.carriedArrowSchema, children);
    file.kvMetadata = [{ key: ARROW_SCHEMA_KEY, value }];
  }
  file.finish();
  yield bytes.getBytes().subarray(magicBytes);
}
