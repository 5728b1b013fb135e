/** The cells of a Parquet file as JSON text, for a model that takes any JSON. Only the schema tells text from bytes. */
import type { SchemaTree } from 'hyparquet';
import { objectText, toJsonText } from '../../tensor/json/instances.ts';
import { asBuffer } from '../byte-source.ts';
import { floatText } from '../json-rows.ts';
import { RawJson } from '../records.ts';
import { readStored } from './schema.ts';

/** Gives any cell of these rows. The `physical` columns were read as they are stored. */
export function jsonCells(
  [...columns]: readonly ArrayLike<unknown>[],
  nodes: readonly SchemaTree[],
  physical: ReadonlySet<number>,
): (column: number, row: number) => string {
  return (column, row) => {
    const node = nodes[column] as SchemaTree;
    const cell = columns[column]?.[row];
    return textOf(physical.has(column) ? readStored(cell, node) : cell, node);
  };
}

function textOf(value: unknown, { element, children }: SchemaTree): string {
  const kind = element.converted_type ?? element.logical_type?.type ?? element.type;
  if (value === null || value === undefined || kind === 'VARIANT') return toJsonText(value);
  if (value instanceof RawJson) return value.text;
  if (value instanceof Uint8Array && kind === 'UTF8') return JSON.stringify(asBuffer(value).toString());
  if (children.length === 0)
    return kind === 'FLOAT' || kind === 'DOUBLE' ? floatText(value) : toJsonText(value);
  if (Array.isArray(value))
    return `[${value.map((item) => textOf(item, children[0]?.children[0] as SchemaTree)).join(',')}]`;
  return objectText(
    children.map((child) => [child.element.name, textOf(Reflect.get(value, child.element.name), child)]),
  );
}
