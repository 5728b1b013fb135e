/** Carried columns are read as they were stored, which Parquet results keep. This says what they mean, for JSON. */
import type { SchemaTree } from 'hyparquet';
import { convert, DEFAULT_PARSERS } from 'hyparquet/src/convert.js';
import type { ColumnDecoder } from 'hyparquet/src/types.js';
import { asBuffer } from '../byte-source.ts';
import { RawJson } from '../records.ts';

/** The digits of Arrow's widest decimal. */
const MAX_DECIMAL_SCALE = 76;

/** What a stored value means. Its column has standard lists, and no maps. */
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
  const value =
    bytes && element.type === 'INT96'
      ? (BigInt(bytes.readInt32LE(8)) << 64n) | bytes.readBigInt64LE()
      : stored;
  try {
    return convert([value], { element, parsers: DEFAULT_PARSERS, utf8: false } as ColumnDecoder)[0];
  } catch {
    // The library has no reading for a few types, such as INTERVAL.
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
