import { parquetSchema, type SchemaElement } from 'hyparquet';
import { ByteWriter, ParquetWriter } from 'hyparquet-writer';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { ByteCursor } from '../byte-cursor.ts';
import type { Chunks } from '../byte-source.ts';
import { ARROW_SCHEMA_KEY, extendArrowSchema } from '../parquet/arrow-schema.ts';
import {
  type GroupHeader,
  leadingNames,
  leadingSchema,
  type ParquetLayout,
  type RowGroup,
  type WriterSchema,
} from './parquet.ts';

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
          throw new TensorlaneError(
            'invalid',
            "The outputs' ranks differ between records, which Parquet cannot hold. Use JSON Lines.",
          );
        }
        const group: RowGroup = { columns: [], num_rows: BigInt(rows), total_byte_size: 0n };
        for (const { values, storedBytes, plainBytes, ...chunk } of chunks) {
          const sizes = {
            num_values: BigInt(values),
            total_compressed_size: BigInt(storedBytes),
            total_uncompressed_size: BigInt(plainBytes),
          };
          group.columns.push({
            file_offset: BigInt(offset),
            meta_data: { ...chunk, ...sizes, data_page_offset: BigInt(offset) },
          });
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
    file.kvMetadata = [
      { key: ARROW_SCHEMA_KEY, value: extendArrowSchema(layout.carriedArrowSchema, children) },
    ];
  }
  file.finish();
  yield bytes.getBytes().subarray(magicBytes);
}
