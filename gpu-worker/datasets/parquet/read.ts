import { flatten, parquetSchema, type RowGroup, type SchemaTree } from 'hyparquet';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { flattenLists, ValueError, type Values } from '../../tensor/values.ts';
import {
  ByteCursor,
  bufferSource,
  type Chunks,
  DecodeErrors,
  readBytes,
  type SizedSource,
} from '../byte-source.ts';
import { rowInputs } from '../json-rows.ts';
import type { ColumnMap } from '../layout.ts';
import { fail, type InputRecord, type Records, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';
import { ColumnPages } from './column-pages.ts';
import { type AsyncPages, assembleColumn, DEFAULT_PARSERS, getTreePath, isFlatColumn } from './hyparquet.ts';
import { jsonCells } from './json-cells.ts';
import { inStandardForm, readFooter, readStored, withMapsAsLists } from './schema.ts';

/** About how many values are assembled into rows at a time. */
const STEP_VALUES = 2 ** 15;
/** A row group up to this size is fetched in one request. A larger one is fetched in windows that total this. */
const FETCH_BYTES = 2 ** 25;

export async function* readParquet(reading: ShardReading, map: ColumnMap): Records {
  const { shard, source: given } = reading;
  const errors = new DecodeErrors('The Parquet file');
  const source: SizedSource = {
    name: given.name,
    size: given.size ?? 0,
    read: (start, end) => errors.watch(given.read(start, end)),
  };
  const assembler = new RowAssembler(map, reading);
  try {
    const footer = await readFooter(source);
    const schema = parquetSchema(footer);
    const nodes = schema.children.map((node) => withMapsAsLists(inStandardForm(node)));
    const isVariant = (column: number): boolean => nodes[column]?.element.logical_type?.type === 'VARIANT';
    const physical = new Set(
      map.carried.filter((column) => reading.output === 'parquet' || !isVariant(column)),
    );
    let groupStart = 0;
    for (const group of footer.row_groups) {
      const rows = Number(group.num_rows);
      const range = [Math.max(0, shard.start - groupStart), Math.min(rows, shard.end - groupStart)] as const;
      groupStart += rows;
      if (range[0] >= range[1]) continue;
      for await (const columns of readRowGroup(source, schema, nodes, group, range, physical)) {
        const instances =
          reading.signature.takes === 'json' ? jsonCells(columns, nodes, physical) : undefined;
        for (const column of reading.output === 'parquet' ? [] : physical) {
          const node = nodes[column] as SchemaTree;
          columns[column] = Array.from(columns[column] ?? [], (stored) => readStored(stored, node));
        }
        const length = columns[0]?.length ?? 0;
        yield Array.from({ length }, (_, row): InputRecord => {
          const cell = (column: number): unknown => columns[column]?.[row];
          if (instances === undefined) return toRecord(cell, assembler);
          const inputs = rowInputs(map, reading, (column) => instances(column, row));
          return { row: 0, carried: assembler.carried(cell), inputs };
        });
      }
    }
  } catch (error) {
    throw errors.explain(error);
  }
}

function toRecord(cell: (column: number) => unknown, assembler: RowAssembler): InputRecord {
  const record: InputRecord = { row: 0, carried: assembler.carried(cell) };
  try {
    record.inputs = assembler.inputs((columns) =>
      valuesOf(columns.length === 1 ? cell(columns[0] as number) : columns.map(cell)),
    );
  } catch (error) {
    fail(record, error);
  }
  return record;
}

function valuesOf(cell: unknown): Values | undefined {
  if (cell === null || cell === undefined) return undefined;
  // Hugging Face data sets store an image as its bytes beside its path.
  if (typeof cell === 'object' && 'bytes' in cell && 'path' in cell) return valuesOf(cell.bytes);
  if (typeof cell === 'object' && 'indices' in cell && 'size' in cell && 'values' in cell)
    return valuesOf(denseVector(cell));
  return flattenLists(cell);
}

/** Spark ML stores a vector as all its values, or as its size and the values that are not 0. */
function denseVector(vector: Record<'size' | 'indices' | 'values', unknown>): unknown {
  const { values } = vector;
  if (!Array.isArray(vector.indices) || !Array.isArray(values)) return values;
  const [size, indices] = [Number(vector.size), vector.indices.map(Number)];
  const fits = (index: number): boolean => index >= 0 && index < size;
  const isAllowed = size >= 0 && size <= FILE_LIMITS.recordBytes / 8;
  if (!isAllowed || indices.length !== values.length || !indices.every(fits))
    throw new ValueError(0, `its sparse vector of size ${size} is too large, or its indices do not fit it`);
  const dense = Array.from({ length: size }, (): unknown => 0);
  for (const [at, index] of indices.entries()) dense[index] = values[at];
  return dense;
}

/** Each step gives some rows of every top-level column. */
async function* readRowGroup(
  source: SizedSource,
  schema: SchemaTree,
  nodes: readonly SchemaTree[],
  group: RowGroup,
  [start, end]: readonly [number, number],
  physical: ReadonlySet<number>,
): AsyncIterable<ArrayLike<unknown>[]> {
  const chunks = group.columns.map(({ meta_data: metadata }) => {
    if (metadata === undefined) throw new Error('a column is encrypted or has no metadata');
    const from = Number(metadata.dictionary_page_offset || metadata.data_page_offset);
    return { metadata, from, to: Math.min(source.size, from + Number(metadata.total_compressed_size)) };
  });
  const first = chunks.reduce((least, { from }) => Math.min(least, from), source.size);
  const last = chunks.reduce((most, { to }) => Math.max(most, to), 0);
  const held =
    last - first <= FETCH_BYTES ? bufferSource('', await readBytes(source, first, last)) : undefined;
  const values = chunks.reduce((sum, { metadata }) => sum + Number(metadata.num_values), 1);
  const stepBytes = (FETCH_BYTES * Number(group.num_rows)) / Math.max(1, Number(group.total_byte_size));
  const step = Math.ceil(Math.min(1024, stepBytes, (STEP_VALUES * Number(group.num_rows)) / values));
  if (!(step >= 1)) throw new Error('a row group has no size');

  const leaves = schema.children.map(() => new Map<string, ColumnPages>());
  for (const { metadata, from, to } of chunks) {
    const path = getTreePath(schema, metadata.path_in_schema);
    const column = schema.children.indexOf(path[1] as SchemaTree);
    const bytes =
      held?.read(from - first, to - first) ??
      inWindows(source, from, to, Math.ceil((FETCH_BYTES * (to - from)) / (last - first)));
    const pages = new ColumnPages(new ByteCursor(bytes), metadata, path, physical.has(column));
    leaves[column]?.set(metadata.path_in_schema.join('.'), pages);
    await pages.skip(start, step);
  }

  for (let row = start; row < end; row += step) {
    const rows = Math.min(step, end - row);
    const columns: ArrayLike<unknown>[] = [];
    for (const [column, node] of nodes.entries()) {
      const taken = new Map<string, AsyncPages>();
      for (const [path, pages] of leaves[column] ?? []) taken.set(path, await pages.take(rows));
      const flat = isFlatColumn([schema, node]) ? taken.get(node.element.name) : undefined;
      const element = physical.has(column) ? { ...node.element, logical_type: undefined } : node.element;
      columns.push(
        flat ? flatten(flat.data) : assembleColumn({ ...node, element }, taken, DEFAULT_PARSERS, 0, rows),
      );
    }
    yield columns;
  }
}

/**
 * Fetches a column chunk in separate requests, since the hundreds of columns of a wide table cannot each keep one open.
 */
async function* inWindows(source: SizedSource, start: number, end: number, windowBytes: number): Chunks {
  const step = Math.max(windowBytes, 2 ** 16);
  for (let at = start; at < end; at += step) yield await readBytes(source, at, Math.min(at + step, end));
}
