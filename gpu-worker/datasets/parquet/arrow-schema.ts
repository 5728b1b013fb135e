/**
 * Parquet has no type for a duration, a time zone or a category. pandas, Polars and pyarrow keep those in an Arrow
 * schema in the footer, which must describe every column of its file.
 */

import { Message } from 'apache-arrow/ipc/metadata/message';
import { Field, Schema } from 'apache-arrow/schema';
import * as types from 'apache-arrow/type';
import type { FileMetaData, SchemaTree } from 'hyparquet';
import { attempt } from '../records.ts';

export const ARROW_SCHEMA_KEY = 'ARROW:schema';

/** A message follows a marker and its length, of 4 bytes each. */
const PREFIX_BYTES = 8;

/** By the Parquet types that results add. */
const TYPES: Readonly<Record<string, new () => types.DataType>> = {
  FLOAT: types.Float32,
  DOUBLE: types.Float64,
  INT_8: types.Int8,
  INT_16: types.Int16,
  INT32: types.Int32,
  INT64: types.Int64,
  UINT_8: types.Uint8,
  UINT_16: types.Uint16,
  UINT_32: types.Uint32,
  UINT_64: types.Uint64,
  BOOLEAN: types.Bool,
  UTF8: types.Utf8,
  BYTE_ARRAY: types.Binary,
};

/** The part of a file's Arrow schema that describes these columns, if it has one that agrees with its `names`. */
export function arrowSchemaOf(
  { key_value_metadata: metadata }: FileMetaData,
  names: readonly string[],
  columns: readonly number[],
): string | undefined {
  const stored = metadata?.find(({ key }) => key === ARROW_SCHEMA_KEY)?.value;
  if (stored === undefined || columns.length === 0) return undefined;
  // If it cannot be read, the columns are whole without it, under their Parquet types.
  return attempt(() => {
    const fields = decode(stored);
    const agrees = fields.length === names.length && fields.every(({ name }, at) => name === names[at]);
    return agrees ? encode(columns.map((column) => fields[column] as Field)) : undefined;
  });
}

/** The Arrow schema of a results file, whose first columns `carried` describes. */
export function extendArrowSchema(carried: string, columns: readonly SchemaTree[]): string {
  const fields = decode(carried);
  return encode([...fields, ...columns.slice(fields.length).map(toField)]);
}

function toField({ element: { name, type, converted_type }, children: [list] }: SchemaTree): Field {
  const item = list?.children[0];
  if (item !== undefined) return new Field(name, new types.List(toField(item)), false);
  const Type = TYPES[converted_type ?? type ?? ''] as new () => types.DataType;
  return new Field(name, new Type(), false);
}

function decode(base64: string): Field[] {
  const bytes = new Uint8Array(Buffer.from(base64, 'base64').subarray(PREFIX_BYTES));
  return (Message.decode(bytes).header() as Schema).fields;
}

function encode(fields: Field[]): string {
  const message = Message.encode(Message.from(new Schema(fields)));
  const bytes = Buffer.alloc(PREFIX_BYTES + Math.ceil(message.length / 8) * 8);
  bytes.writeInt32LE(-1);
  bytes.writeInt32LE(bytes.length - PREFIX_BYTES, 4);
  bytes.set(message, PREFIX_BYTES);
  return bytes.toString('base64');
}
