/** Records for a model that takes any JSON. A row of a table becomes an object, with a member for each column. */
import { invalid, quote, quoteAll } from '../../contracts/errors.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { INSTANCE_INPUT, instanceInputs, objectText, toJsonText } from '../tensor/json/instances.ts';
import type { NamedTensors } from '../tensor/tensor.ts';
import { isMissingNumber, readCell } from './csv/cells.ts';
import type { ColumnMap, Dialect } from './layout.ts';
import { attempt, type ShardReading } from './records.ts';

/** `id`, `user_id` and `userId`. Such a value goes to the model like any other, and to the results as well. */
const ID_NAME = /(^|[^a-zA-Z])(id|Id|ID)$|[a-z](Id|ID)$/;
/** A postal code or an account number would lose its zeros as a number. */
const LEADING_ZERO = /^\s*[+-]?0\d/;

export function isIdName(name: string): boolean {
  return ID_NAME.test(name);
}

/** All the columns go to the model, unless `batch.columns` lists some. Ids and the columns left out are carried. */
export function mapJsonColumns(
  columns: readonly { readonly name: string; readonly holds: string }[],
  config: ModelConfig,
): ColumnMap {
  const names = columns.map(({ name }) => name);
  const fed = [listedColumns(config) ?? names].flat().map((name) => {
    if (!names.includes(name))
      throw invalid(
        `batch.columns in model.yaml names the column ${quote(name)}, but the file has ${quoteAll(names, 12)}.`,
      );
    if (names.indexOf(name) !== names.lastIndexOf(name))
      throw invalid(`Two columns are named ${quote(name)}. Rename one.`);
    return names.indexOf(name);
  });
  return {
    names,
    feeds: [{ input: INSTANCE_INPUT.name, columns: fed }],
    carried: [...names.keys()].filter((column) => !fed.includes(column) || isIdName(names[column] as string)),
    numeric: fed.filter((column) => columns[column]?.holds === 'number'),
  };
}

function listedColumns({ batch }: ModelConfig): string | readonly string[] | undefined {
  return batch?.columns?.[INSTANCE_INPUT.name];
}

/** One row as an instance. `textOf` gives a cell as JSON. A column that is named alone is the whole instance. */
export function rowInputs(
  { names, feeds }: ColumnMap,
  { servable, partitions = {} }: ShardReading,
  textOf: (column: number) => string,
): NamedTensors {
  const listed = listedColumns(servable.config);
  const cells = (feeds[0]?.columns ?? []).map((column) => [names[column] as string, textOf(column)] as const);
  // Of two members with one name the later counts, so a column of the file goes over a folder's.
  const folders = Object.entries(listed ? {} : partitions).map(
    ([name, value]) => [name, toJsonText(value)] as const,
  );
  const text = typeof listed === 'string' ? (cells[0]?.[1] as string) : objectText([...folders, ...cells]);
  return instanceInputs([Buffer.from(text)]);
}

/** A cell of a CSV file as JSON: null if it is empty, a number in a column of numbers, and otherwise its text. */
export function cellText(cell: string, isNumeric: boolean, dialect: Dialect): string {
  if (cell === '' || (isNumeric && isMissingNumber(cell))) return 'null';
  if (!isNumeric || LEADING_ZERO.test(cell)) return JSON.stringify(cell);
  if (/^\s*(true|false)\s*$/i.test(cell)) return cell.trim().toLowerCase();
  if (/^-?\d+$/.test(cell)) return cell;
  const number = attempt(() => readCell(cell, 'float64', dialect));
  return number === undefined ? JSON.stringify(cell) : floatText(number);
}

/** A value of a column of floats, which Python must not take for an int where it is whole. */
export function floatText(value: unknown): string {
  return toJsonText(value).replace(/^-?\d+$/, '$&.0');
}
