/** Matching a table's columns to a model's inputs, whatever format the table came in. */

import { invalid, quote, quoteAll } from '../../contracts/errors.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { featureSignature, formatSpecs, type Signature, type TensorSpec } from '../tensor/signature.ts';
import { isFeature, isUnused, takesColumns } from '../tensor/table.ts';
import { instanceSize } from '../tensor/values.ts';
import type { SplitOptions } from './cut.ts';
import { mapJsonColumns } from './json-rows.ts';
import { type ColumnMap, PARTITION, type Partitions } from './layout.ts';

export interface Column {
  readonly name: string;
  /** A `list` holds a whole instance in each cell. */
  readonly holds: 'number' | 'text' | 'list';
}

export interface Table {
  readonly columns: readonly Column[];
  /** False when the names were made up for a table with no header. */
  readonly named: boolean;
}

export interface Mapping {
  readonly columns: ColumnMap;
  readonly notes: readonly string[];
  readonly raw: boolean;
}

type Feed = ColumnMap['feeds'][number];

const REMEDY = 'Name the columns after the inputs, or list them under batch.columns in model.yaml.';

/** A name with its case, spacing and punctuation taken out. */
export function foldName(name: string): string {
  return name
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, '');
}

/** An output never takes the name of a carried or partition column, such as the true `y` beside the predicted one. */
export function distinctName(name: string, carried: readonly string[]): string {
  return carried.some((other) => foldName(other) === foldName(name))
    ? distinctName(`${name}_predicted`, carried)
    : name;
}

export const isIdColumn = (name: string): boolean => foldName(name) === 'id';

/** Ids, and the row index that pandas writes, are never matched by position. */
export function isLabelColumn(name: string): boolean {
  return /^(id|unnamed\d+|indexlevel\d+|)$/.test(foldName(name));
}

/** The names of the columns that feed an input. */
export function sourcesOf({ name }: TensorSpec, config: ModelConfig): string[] {
  return [config.batch?.columns?.[name] ?? name].flat();
}

/** The value of a partition column: null for a missing one, and nothing if there is no such column. */
export function findPartition(column: string, partitions: Partitions = {}): string | null | undefined {
  return Object.entries(partitions).findLast(([name]) => foldName(name) === foldName(column))?.[1];
}

/** The inputs that have no default, in the model or in its config. */
export function requiredInputs({ inputs }: Signature, { defaults }: ModelConfig): TensorSpec[] {
  return inputs.filter(
    (spec) => !spec.defaultValue && !isUnused(spec) && defaults?.[spec.name] === undefined,
  );
}

/** A note on the columns that a file lacks altogether, since a misspelt name would pass for a column of gaps. */
export function absenceNotes(absent: readonly string[], { partitions }: SplitOptions): string[] {
  const defaulted = absent.filter((column) => findPartition(column, partitions) === undefined);
  if (defaulted.length === 0) return [];
  const names = quoteAll(defaulted, 12);
  return [`The data has no column ${names}, so its default was used. Check the names of the columns.`];
}

/** Whether these names include one of the inputs. */
export function namesAnInput(
  names: readonly string[],
  inputs: readonly TensorSpec[],
  config: ModelConfig,
): boolean {
  const wanted = inputs.flatMap((spec) => sourcesOf(spec, config)).map(foldName);
  return names.some((name) => wanted.includes(foldName(name)));
}

/** Columns go to inputs by name. Where no name matches, they go by position. The rest are carried. */
export function mapColumns(table: Table, options: SplitOptions): Mapping {
  const { signature: offered, partitions } = options;
  const { config } = options.servable;
  if (offered.takes === 'json')
    return { columns: mapJsonColumns(table.columns, config), notes: [], raw: false };
  const names = table.columns.map(({ name }) => name);
  const features = namesAnInput(names, offered.inputs, config) ? undefined : featureSignature(offered);
  const signature = features ?? signatureForTable(table, offered, config);
  const required = requiredInputs(signature, config);

  let feeds = signature.inputs.flatMap((spec) => feedByName(spec, names, options) ?? []);
  const inFile = signature.inputs.filter((spec) =>
    sourcesOf(spec, config).some((column) => findPartition(column, partitions) === undefined),
  );
  const notes: string[] = [];
  if (feeds.length === 0 && signature.inputs.length > 0 && (inFile.length > 0 || !table.named)) {
    feeds =
      feedsByPosition(table, inFile) ??
      feedsByPosition(table, signature.inputs) ??
      feedsByPosition(table, required) ??
      [];
    if (feeds.length === 0) {
      const found = table.named
        ? `the columns ${quoteAll(names, 12)}`
        : `no header and ${names.length} column(s)`;
      throw invalid(
        `The file has ${found}, which match the model's inputs neither by name nor in number: ` +
          `it takes ${formatSpecs(signature.inputs)}. ${REMEDY}`,
      );
    }
    const [spec] = signature.inputs as [TensorSpec];
    const isPlain =
      !(table.named && takesColumns(signature)) &&
      feeds.length === 1 &&
      feeds[0]?.columns.length === names.length &&
      (names.length === 1 || instanceSize(spec) !== 1);
    const described = feeds.map((feed) => describe(feed, names)).join(', ');
    // A table model's features have the order of its training data, so no order had to be assumed.
    if (!isPlain && (table.named || !takesColumns(signature)))
      notes.push(`Columns were matched by position: ${described}.`);
  }
  // A column that the model never reads, such as an id, is of more use in the results.
  const unused = new Set(signature.inputs.filter(isUnused).map(({ name }) => name));
  feeds = feeds.filter(({ input }) => !unused.has(input));
  const unfed = inFile.filter(
    (spec) => !unused.has(spec.name) && !feeds.some(({ input }) => input === spec.name),
  );
  const missing = unfed.filter((spec) => required.includes(spec));
  if (missing.length > 0) {
    throw invalid(
      `The file has no column for input ${formatSpecs(missing)}. Its columns are ${quoteAll(names, 12)}. ${REMEDY}`,
    );
  }
  const absent = unfed.map(({ name }) => name);
  notes.push(...absenceNotes(absent, options));
  const taken = new Set(feeds.flatMap(({ columns }) => columns));
  for (const { name } of signature.optionalInputs ?? []) {
    // An optional input is often a weight of the model, so only its exact name counts.
    const column = names.indexOf(name);
    if (column >= 0 && !taken.has(column)) feeds.push({ input: name, columns: [column] });
  }
  const fed = new Set(feeds.flatMap(({ columns }) => columns));
  const carried = [...names.keys()].filter((column) => !fed.has(column));
  return {
    columns: { names, feeds, carried, asFeatures: signature === features },
    notes,
    raw: signature === offered.raw,
  };
}

/** Chooses `signature.raw` for a table that holds numbers for the model itself, and not images or texts to prepare. */
function signatureForTable({ columns }: Table, signature: Signature, config: ModelConfig): Signature {
  const names = columns.map(({ name }) => name);
  if (signature.raw === undefined) return signature;
  const texts = columns.filter(({ name, holds }) => holds === 'text' && !isLabelColumn(name));
  if (texts.some(({ name }) => namesAnInput([name], signature.inputs, config))) return signature;
  return texts.length === 0 || namesAnInput(names, signature.raw.inputs, config) ? signature.raw : signature;
}

function feedByName(
  spec: TensorSpec,
  names: readonly string[],
  { servable, signature, partitions }: SplitOptions,
): Feed | undefined {
  const listed = servable.config.batch?.columns?.[spec.name];
  if (listed !== undefined) {
    const columns = [listed].flat().map((name) => {
      const column = findColumn(name, names);
      if (column !== undefined) return column;
      if (findPartition(name, partitions) !== undefined) return PARTITION;
      throw invalid(
        `batch.columns in model.yaml names the column ${quote(name)}, but the file has ${quoteAll(names, 12)}.`,
      );
    });
    return columns.every((column) => column === PARTITION) ? undefined : { input: spec.name, columns };
  }
  const column = findColumn(spec.name, names);
  if (isFeature(spec) && spec.shape?.length === 1) {
    // An absent feature must not be fed from another whose name is like its own, as `price%` is like `price$`.
    const isTaken = signature.inputs.some((other) => other !== spec && other.name === names[column ?? -1]);
    return column === undefined || isTaken ? undefined : { input: spec.name, columns: [column] };
  }
  const columns = column === undefined ? numberedColumns(names).get(foldName(spec.name)) : [column];
  if (columns === undefined) return undefined;
  const size = instanceSize(spec);
  if (column === undefined && size !== undefined && size !== columns.length) {
    throw invalid(
      `Input ${formatSpecs([spec])} takes ${size} value(s), but ${columns.length} column(s) are named after it. ${REMEDY}`,
    );
  }
  return { input: spec.name, columns };
}

function findColumn(wanted: string, names: readonly string[]): number | undefined {
  for (const fold of [(name: string): string => name.trim(), foldName]) {
    const key = fold(wanted);
    const found = [...names.keys()].filter((column) => fold(names[column] as string) === key);
    if (found.length === 1) return found[0];
    if (found.length > 1) {
      const which = found.map((column) => column + 1).join(' and ');
      throw invalid(`Columns ${which} are both named ${quote(wanted)}. Rename one.`);
    }
  }
  return undefined;
}

/** Finds runs of columns such as `pixel1` to `pixel784`, by their stem and in the order of their numbers. */
function numberedColumns(names: readonly string[]): Map<string, number[]> {
  const numbered = names.flatMap((name, column) => {
    const [, stem, digits] = /^(.*\D|)(\d+)$/.exec(foldName(name.slice(0, 200))) ?? [];
    return stem === undefined ? [] : [{ stem, column, number: Number(digits) }];
  });
  const runs = new Map(numbered.map(({ stem }) => [stem, [] as number[]]));
  for (const { stem, column } of numbered.sort((a, b) => a.number - b.number)) runs.get(stem)?.push(column);
  return runs;
}

/** Tries ever fewer columns, and takes the first set that is exactly as many as the inputs need. */
function feedsByPosition({ columns, named }: Table, inputs: readonly TensorSpec[]): Feed[] | undefined {
  const names = columns.map(({ name }) => name);
  const holding = (among: readonly number[], ...kinds: Column['holds'][]): number[] =>
    among.filter((column) => kinds.includes((columns[column] as Column).holds));
  const all = [...names.keys()].filter((column) => !isLabelColumn(names[column] as string));
  // Text in brackets is only text to a table model, whose columns hold one value each.
  if (takesColumns({ inputs }) && all.length === inputs.length)
    return inputs.map(({ name }, at) => ({ input: name, columns: [all[at] as number] }));
  const texts = inputs.filter(({ dtype }) => dtype === 'string').length;
  const suitable =
    texts === 0 ? holding(all, 'number', 'list') : texts === inputs.length ? holding(all, 'text') : all;
  const runs = named ? [...numberedColumns(names).values()].filter((run) => run.length > 1) : [];
  const [onlyInput] = inputs.length === 1 ? inputs : [];
  const lists = holding(all, 'list');

  if (onlyInput && instanceSize(onlyInput) === undefined) {
    const chosen = lists.length > 0 ? lists : runs.length === 1 ? (runs[0] as number[]) : suitable;
    return chosen.length === 0 || lists.length > 1 ? undefined : [{ input: onlyInput.name, columns: chosen }];
  }
  for (const candidates of [all, suitable, lists, ...(onlyInput && runs.length === 1 ? runs : [])]) {
    const left = [...candidates];
    const feeds = inputs.map((spec) => {
      const size = columns[left[0] ?? -1]?.holds === 'list' ? 1 : (instanceSize(spec) ?? 1);
      return { input: spec.name, columns: left.length < size ? [] : left.splice(0, size) };
    });
    if (left.length === 0 && feeds.length > 0 && feeds.every((feed) => feed.columns.length > 0)) return feeds;
  }
  // An elementwise graph declares one value for each instance, yet takes whole rows. Two columns are not taken for
  // such a row, since they may be an id and a value, or one number with a decimal comma.
  const isRow = !named && all.length > 2 && holding(all, 'number').length === all.length;
  if (!onlyInput || !isRow || instanceSize(onlyInput) !== 1) return undefined;
  return [{ input: onlyInput.name, columns: all }];
}

function describe({ input, columns }: Feed, names: readonly string[]): string {
  const shown = columns.map((column) => quote(names[column] as string));
  const listed = shown.length > 4 ? `${shown[0]} to ${shown.at(-1)}` : shown.join(' + ');
  return `${quote(input)} takes ${listed}`;
}
