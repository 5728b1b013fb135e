import { parquetSchema, type RowGroup, type SchemaTree } from 'hyparquet';
import { readBytes } from '../byte-source.ts';
import { type Column, mapColumns } from '../columns.ts';
import {
  type Cut,
  type OpenFile,
  type SplitFile,
  type SplitOptions,
  spooledCut,
  withRandomAccess,
} from '../cut.ts';
import { arrowSchemaOf } from './arrow-schema.ts';
import { inStandardForm, readFooter, schemaElementsOf } from './schema.ts';

/** A shard that starts inside a row group must read that group's pages from their start. */
const MAX_SHARDS_IN_GROUP = 16;

export async function splitParquet(file: OpenFile, options: SplitOptions): Promise<SplitFile> {
  const source = await withRandomAccess(file, 'A Parquet file');
  const footer = await readFooter(source);
  const children = parquetSchema(footer).children.map(inStandardForm);
  const { columns, notes, raw } = mapColumns({ columns: children.map(toColumn), named: true }, options);
  const carriedSchema = columns.carried.flatMap((column) => schemaElementsOf(children[column] as SchemaTree));
  const carriedArrowSchema = arrowSchemaOf(footer, columns.names, columns.carried);

  async function* cutHeld(): AsyncIterable<Cut> {
    const { shard, spool } = spooledCut(await readBytes(source, 0, source.size));
    yield { shard: { ...shard, end: Number(footer.num_rows) }, spool };
  }
  const cuts = file.source ? cutRowGroups(footer.row_groups, options) : cutHeld();
  return { input: { format: 'parquet', columns, carriedSchema, carriedArrowSchema }, cuts, notes, raw };
}

function toColumn({ element, children }: SchemaTree): Column {
  const { name, type, converted_type, logical_type } = element;
  const isSparkVector = children.map((child) => child.element.name).join() === 'type,size,indices,values';
  const isList = converted_type === 'LIST' || isSparkVector;
  const meaning = converted_type ?? logical_type?.type ?? type ?? '';
  const isNumber = children.length === 0 && /^(U?INT(?!96|ERVAL)|FLOAT|DOUBLE|DECIMAL|BOOLEAN)/.test(meaning);
  return { name, holds: isList ? 'list' : isNumber ? 'number' : 'text' };
}

/** Joins small row groups, and divides large ones. */
function* cutRowGroups(groups: readonly RowGroup[], options: SplitOptions): Iterable<Cut> {
  const { shardBytes, shardRecords = Infinity } = options;
  let [start, end, bytes] = [0, 0, 0];
  const cut = (): Cut => {
    const shard = { start, end, bytes: Math.ceil(bytes), firstRecord: start, firstLine: 1 };
    [start, bytes] = [end, 0];
    return { shard };
  };
  for (const group of groups) {
    const rows = Number(group.num_rows);
    let size = 0;
    for (const { meta_data } of group.columns) size += Number(meta_data?.total_compressed_size ?? 0);
    const wanted = Math.ceil(Math.max(size / shardBytes, rows / shardRecords)) || 1;
    const pieces = Math.min(MAX_SHARDS_IN_GROUP, rows, wanted);
    const groupStart = end;
    for (let piece = 1; piece <= pieces; piece++) {
      end = groupStart + Math.ceil((rows * piece) / pieces);
      bytes += size / pieces;
      if (pieces > 1 || bytes >= shardBytes || end - start >= shardRecords) yield cut();
    }
  }
  if (end > start) yield cut();
}
