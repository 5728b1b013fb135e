/** A Parquet file's footer, the schema in it, and what that says stored values mean. */

import {
  type FileMetaData,
  parquetMetadata,
  parquetSchema,
  type SchemaElement,
  type SchemaTree,
} from 'hyparquet';
import { invalid } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { asBuffer, checkSize, DecodeErrors, readBytes, type SizedSource } from '../byte-source.ts';
import { RawJson } from '../records.ts';
import { type ColumnDecoder, convert, DEFAULT_PARSERS, isMapLike } from './hyparquet.ts';

/** The footer's length, and `PAR1`. */
const TRAILER_BYTES = 8;

export async function readFooter(source: SizedSource): Promise<FileMetaData> {
  const trailer = await readBytes(source, Math.max(0, source.size - TRAILER_BYTES), source.size);
  const length = trailer.toString('latin1', 4) === 'PAR1' ? trailer.readUInt32LE() + TRAILER_BYTES : Infinity;
  if (length > source.size) throw invalid('The Parquet file is cut short: it has no footer.');
  checkSize('The Parquet footer', length, FILE_LIMITS.parquetPageBytes);
  const footer = await readBytes(source, source.size - length, source.size);
  try {
    return checked(parquetMetadata(new Uint8Array(footer).buffer, { geoparquet: false }));
  } catch (error) {
    throw new DecodeErrors('The Parquet footer').explain(error);
  }
}

/** Checks what the splitter relies on, since hyparquet passes on whatever it finds in a footer. */
function checked(footer: FileMetaData): FileMetaData {
  const isNamed = footer.schema.every(({ name }, index) => index === 0 || typeof name === 'string');
  if (!isNamed || parquetSchema(footer).children.length === 0) throw new Error('a column is missing');
  // A job's plan keeps the schema as JSON, and no field of a sound one has 64 bits.
  if (holdsBigInt(footer.schema)) throw new Error("a column's description is malformed");
  const counts = footer.row_groups.map(({ num_rows }) => num_rows);
  if (![footer.num_rows, ...counts].every((rows) => typeof rows === 'bigint' && rows >= 0n)) {
    throw new Error('a count of rows is missing');
  }
  return footer;
}

function holdsBigInt(value: unknown): boolean {
  if (typeof value === 'object' && value !== null) return Object.values(value).some(holdsBigInt);
  return typeof value === 'bigint';
}

/**
 * A column with its lists and maps in the form of today's specification, by its rules for older files. The older forms
 * store the same levels, so one can stand for all. Each leaf keeps the `path` that it has in the file.
 */
export function inStandardForm(node: SchemaTree): SchemaTree {
  const { element, children } = node;
  if (element.repetition_type === 'REPEATED')
    return listOf(node, { name: element.name, repetition_type: 'REQUIRED' }, asElement(node));

  const kind = element.converted_type ?? element.logical_type?.type;
  const [repeated] = children;
  if (kind === 'LIST' && repeated !== undefined) {
    const [only, another] = repeated.children;
    const isItselfTheElement =
      only === undefined ||
      another !== undefined ||
      only.element.repetition_type === 'REPEATED' ||
      ['array', `${element.name}_tuple`].includes(repeated.element.name);
    return listOf(node, element, isItselfTheElement ? asElement(repeated) : only);
  }
  if ((kind === 'MAP' || kind === 'MAP_KEY_VALUE') && repeated?.children.length === 2) {
    const pair = repeated.children.map((child, index) =>
      renamed(inStandardForm(child), index === 0 ? 'key' : 'value'),
    );
    const entries = { name: 'key_value', repetition_type: 'REPEATED', num_children: 2 } as const;
    const map = { ...element, converted_type: 'MAP' } as const;
    return { ...node, element: map, children: [{ ...repeated, element: entries, children: pair }] };
  }
  return { ...node, children: children.map(inStandardForm) };
}

/**
 * Describes maps as lists of entries, which have the same levels. hyparquet would turn every key of a map into text.
 */
export function withMapsAsLists(given: SchemaTree): SchemaTree {
  const node = { ...given, children: given.children.map(withMapsAsLists) };
  return isMapLike(given) ? listNode(node, node.element, asElement(node.children[0] as SchemaTree)) : node;
}

/** A leaf without its logical type. hyparquet-writer cannot write INT96, which is stored as any 12 bytes are. */
export function asStored({ converted_type, logical_type, ...leaf }: SchemaElement): SchemaElement {
  return leaf.type === 'INT96' ? { ...leaf, type: 'FIXED_LEN_BYTE_ARRAY', type_length: 12 } : leaf;
}

export function schemaElementsOf({ element, children }: SchemaTree): SchemaElement[] {
  return [element, ...children.flatMap(schemaElementsOf)];
}

function listOf(node: SchemaTree, element: SchemaElement, item: SchemaTree): SchemaTree {
  return listNode(node, element, renamed(inStandardForm(item), 'element'));
}

function listNode(node: SchemaTree, element: SchemaElement, item: SchemaTree): SchemaTree {
  const list = { name: 'list', repetition_type: 'REPEATED', num_children: 1 } as const;
  return {
    ...node,
    element: { ...element, converted_type: 'LIST', num_children: 1 },
    children: [{ ...node, element: list, children: [item] }],
  };
}

function asElement(repeated: SchemaTree): SchemaTree {
  return { ...repeated, element: { ...repeated.element, repetition_type: 'REQUIRED' } };
}

function renamed(node: SchemaTree, name: string): SchemaTree {
  return { ...node, element: { ...node.element, name } };
}

/** The digits of Arrow's widest decimal. */
const MAX_DECIMAL_SCALE = 76;

/**
 * What a stored value means, for JSON. Carried columns are read as they were stored, which Parquet results keep. The
 * column must have standard lists, and no maps.
 */
export function readStored(stored: unknown, { element, children }: SchemaTree): unknown {
  if (stored === null || stored === undefined) return null;
  if (Array.isArray(stored))
    return stored.map((item) => readStored(item, children[0]?.children[0] as SchemaTree));
  if (children.length > 0) {
    const fields = stored as Record<string, unknown>;
    return Object.fromEntries(
      children.map((child) => [child.element.name, readStored(fields[child.element.name], child)]),
    );
  }
  const { converted_type, logical_type, scale = 0 } = element;
  if (converted_type === 'DECIMAL' && scale <= MAX_DECIMAL_SCALE) return exactDecimal(stored, scale);
  if (converted_type === 'UTF8') return stored;
  if (converted_type?.startsWith('UINT') || (logical_type?.type === 'INTEGER' && !logical_type.isSigned))
    return typeof stored === 'bigint' ? BigInt.asUintN(64, stored) : (stored as number) >>> 0;
  const bytes = stored instanceof Uint8Array ? asBuffer(stored) : undefined;
  const isInt96 = bytes && element.type === 'INT96';
  const value = isInt96 ? (BigInt(bytes.readInt32LE(8)) << 64n) | bytes.readBigInt64LE() : stored;
  try {
    return convert([value], { element, parsers: DEFAULT_PARSERS, utf8: false } as ColumnDecoder)[0];
  } catch {
    // hyparquet has no reading for a few types, such as INTERVAL.
    return stored;
  }
}

/** A stored `DECIMAL`, with every digit. Databases export their ids so, and a float would round them. */
function exactDecimal(stored: unknown, scale: number): RawJson {
  const unscaled =
    stored instanceof Uint8Array
      ? BigInt.asIntN(stored.length * 8, BigInt(`0x0${asBuffer(stored).toString('hex')}`))
      : BigInt(stored as number | bigint);
  const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, '0');
  const text = scale > 0 ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits;
  return new RawJson(unscaled < 0n ? `-${text}` : text);
}
