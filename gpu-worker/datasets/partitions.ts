/** Spark, Athena and pandas leave a partition column out of their files, and name a folder `column=value`. */

import { unescape as percentDecode } from 'node:querystring';
import { invalid, quote } from '../../contracts/errors.ts';
import { readDefault } from '../tensor/defaults.ts';
import { everyInput, formatSpecs, type TensorSpec } from '../tensor/signature.ts';
import { flattenLists, ValueError } from '../tensor/values.ts';
import { findPartition, sourcesOf } from './columns.ts';
import type { Partitions } from './layout.ts';
import type { TargetModel } from './records.ts';

const HIVE_NULL = '__HIVE_DEFAULT_PARTITION__';

export function partitionsOf(path: string): Partitions | undefined {
  const columns: [string, string | null][] = [];
  for (const folder of path.split('/').slice(0, -1)) {
    const [, name, value = ''] = /^([^=]+)=(.*)$/.exec(folder) ?? [];
    if (name) columns.push([percentDecode(name), value === HIVE_NULL ? null : percentDecode(value)]);
  }
  return columns.length > 0 ? Object.fromEntries(columns) : undefined;
}

/**
 * The model, with the partitions' values as its defaults for this file. As defaults, they fill whatever the file leaves
 * out in every format, and they match an input only by name.
 */
export function withPartitions(model: TargetModel, partitions?: Partitions): TargetModel['servable'] {
  const { servable, signature } = model;
  if (partitions === undefined) return servable;
  const { name, config, signatures, batched } = servable;
  const defaults = { ...config.defaults };
  for (const spec of everyInput(signature)) {
    const values = sourcesOf(spec, config).map((column) => partitionValue(column, spec, partitions));
    if (values.every((value) => value === null)) continue;
    const { shape, data } = flattenLists(config.defaults?.[spec.name] ?? null);
    const filled = values.map((value, place) => value ?? data[shape.length && place] ?? null);
    defaults[spec.name] = filled.length === 1 ? filled[0] : filled;
  }
  return { name, config: { ...config, defaults }, signatures, batched };
}

function partitionValue(column: string, spec: TensorSpec, partitions: Partitions): string | null {
  const value = findPartition(column, partitions) ?? null;
  const read = value === null ? undefined : readDefault(value, spec);
  if (!(read instanceof ValueError)) return value;
  throw invalid(
    `The folder ${quote(`${column}=${value}`)} does not fit input ${formatSpecs([spec])}: ${read.message}. ` +
      'Rename the folder.',
  );
}
