/** Guessing how a table was saved: its delimiter, quoting, title, header and decimal mark. */

import { invalid } from '../../../contracts/errors.ts';
import { everyInput } from '../../tensor/signature.ts';
import { takesColumns } from '../../tensor/table.ts';
import { instanceSize } from '../../tensor/values.ts';
import { type Column, isIdColumn, isLabelColumn, namesAnInput, type Table } from '../columns.ts';
import type { SplitOptions } from '../cut.ts';
import { LF, lineContent } from '../frames.ts';
import type { Dialect } from '../layout.ts';
import { decimalMarkOf, isMissingNumber, looksNumeric } from './cells.ts';
import { rowFraming, splitCells } from './syntax.ts';

export interface SniffedTable extends Table {
  readonly dialect: Dialect;
  /** Where the first record starts. */
  readonly start: number;
  readonly sample: readonly (readonly string[])[];
  /** Whether a row of empty cells lies among its first records. */
  readonly hasEmptyRows: boolean;
  readonly notes: readonly string[];
}

interface Row {
  readonly start: number;
  readonly end: number;
  readonly text: string;
  readonly cells: readonly string[];
}

/** Between the cells of the text tables that Hive and Athena write. */
export const HIVE_DELIMITER = '\x01';

const SAMPLE_ROWS = 200;
const SAMPLE_CELLS = 8000;
const MIN_SAMPLE_ROWS = 12;

/** Works out from a table's first rows how it was saved. `whole` says that `head` is all of the file. */
export function sniffTable(head: Buffer, whole: boolean, name: string, options: SplitOptions): SniffedTable {
  const settings = options.servable.config.batch ?? {};
  const [sepLine = '', declared] = /^"?sep=(.)"?[,;\t ]*\r?\n/i.exec(head.toString('latin1', 0, 200)) ?? [];
  const syntaxOf = (delimiter: string): Dialect => {
    const backslashes = settings.escape ? settings.escape === 'backslash' : escapesQuotes(head, delimiter);
    return { delimiter, backslashes: backslashes || undefined };
  };
  const read = (delimiter: string): Row[] => sampleRows(head, sepLine.length, whole, syntaxOf(delimiter));
  const delimiter = declared ?? settings.delimiter ?? chooseDelimiter(read, name, options);
  const rows = read(delimiter);
  if (rows.length === 0) throw invalid('The file has no rows.');

  const { first, named, doubt } = findFirstRow(rows, options);
  const top = rows[first] as Row;
  const body = rows.slice(named ? first + 1 : first).map(({ cells }) => cells);
  const fullWidth = named ? top.cells.length : usualWidth(body);
  let width = fullWidth;
  const isEmpty = (cells: readonly string[]): boolean => !cells[width - 1]?.trim();
  while (width > 1 && isEmpty(top.cells) && body.every(isEmpty)) width--;

  const all = Array.from({ length: fullWidth }, (_, column) => ({
    name: named ? (top.cells[column] as string).trim() : `column_${column + 1}`,
    holds: contentOf(body, column),
  }));
  // Blank columns at the right edge come of a delimiter that ends each row, unless the model needs them as gaps.
  if (!named && fillsEveryInput(all, options)) width = fullWidth;
  const columns = all.slice(0, width);
  const padded = width > 1 && top.text.split(delimiter).length === top.text.split(`${delimiter} `).length;
  const notes = doubt ? [doubt] : [];
  if (first > 0) notes.push(`Passed over ${first} row(s) above the table.`);
  const skipped = rows
    .slice(first + 1)
    .map((row, above) => head.subarray((rows[first + above] as Row).end, row.start));
  if (width === 1 && skipped.some(({ length }) => length > 0)) {
    notes.push(
      'Empty lines get no result and no record number. In a table of one column, write an empty cell as "".',
    );
  }
  // A repeated header is skipped, except in a table of one column, where a value may well equal the column's name.
  const dialect = { ...syntaxOf(delimiter), padded, headerLine: named && width > 1 ? top.text : undefined };
  const hasEmptyRows = skipped.some((bytes) => bytes.includes(delimiter));
  return { dialect, columns, named, start: named ? top.end : top.start, sample: body, hasEmptyRows, notes };
}

function fillsEveryInput(columns: readonly Column[], { signature: { inputs } }: SplitOptions): boolean {
  const takesText = inputs.some(({ dtype }) => dtype === 'string');
  const needed = inputs.reduce((sum, spec) => sum + (instanceSize(spec) ?? Number.NaN), 0);
  const usable = columns.filter(({ holds }) => takesText || holds !== 'text');
  return usable.length === needed && usable.every(({ holds }) => holds !== 'list');
}

/** Adds the decimal mark that the columns which feed numbers show. A carried price may be written another way. */
export function withDecimalMark(table: SniffedTable, fed: readonly number[], options: SplitOptions): Dialect {
  const numeric = fed.filter((column) => table.columns[column]?.holds === 'number');
  const cells = table.sample.flatMap((row) => numeric.map((column) => row[column] ?? ''));
  return { ...table.dialect, decimal: options.servable.config.batch?.decimal ?? decimalMarkOf(cells) };
}

/** Whether more of the lines that hold `\"` are sound if that is a quote inside a cell than if it ends one. */
function escapesQuotes(head: Buffer, delimiter: string): boolean {
  let balance = 0;
  for (let at = head.indexOf('\\"'), lines = 0; at >= 0 && lines < SAMPLE_ROWS; lines++) {
    const end = head.indexOf(LF, at) + 1 || head.length;
    const line = lineContent(head.subarray(head.lastIndexOf(LF, at) + 1, end)).toString();
    if (splitCells(line, { delimiter, backslashes: true })) balance++;
    if (splitCells(line, { delimiter })) balance--;
    at = head.indexOf('\\"', end);
  }
  return balance > 0;
}

function sampleRows(head: Buffer, from: number, whole: boolean, dialect: Dialect): Row[] {
  const framing = rowFraming(dialect);
  const rows: Row[] = [];
  let cellCount = 0;
  for (let start = from; start < head.length && rows.length < SAMPLE_ROWS; ) {
    const end = framing.end(head, start, whole);
    if (end < 0 || (cellCount > SAMPLE_CELLS && rows.length >= MIN_SAMPLE_ROWS)) break;
    const frame = head.subarray(start, end);
    if (framing.isRecord(frame)) {
      const text = lineContent(frame).toString();
      // NumPy's savetxt writes its header as a comment.
      const bare = rows.length === 0 && dialect.delimiter === ' ' ? text.replace(/^# /, '') : text;
      const cells = splitCells(bare, dialect) ?? [text];
      rows.push({ start, end, text, cells });
      cellCount += cells.length;
    }
    start = end;
  }
  return rows;
}

/** The width of most rows. In a tie the later row wins, since titles come first. */
function usualWidth(rows: readonly (readonly string[])[]): number {
  const counts = new Map<number, number>();
  let usual = 1;
  for (const { length } of rows) {
    counts.set(length, (counts.get(length) ?? 0) + 1);
    if ((counts.get(length) as number) >= (counts.get(usual) ?? 0)) usual = length;
  }
  return usual;
}

/** Commas come last among equals, since in `1,5;2,5` they are decimal marks. */
function chooseDelimiter(read: (delimiter: string) => Row[], name: string, options: SplitOptions): string {
  const fallback = /\.(tsv|tab)$/i.test(name) ? '\t' : ',';
  let best = { delimiter: fallback, score: 0 };
  for (const delimiter of [HIVE_DELIMITER, '\t', ';', '|', ',', ' ']) {
    const rows = read(delimiter).map(({ cells }) => cells);
    const header = rows.find((cells) => namesInputs(cells, options));
    const width = header?.length ?? usualWidth(rows);
    // One named column of numbers with decimal commas, which any other delimiter keeps whole.
    if (delimiter === ',' && header?.length === 1 && rows.some(isDecimalComma)) return ';';
    if (width < 2 || (delimiter === ' ' && (best.score > 0 || !rows.at(-1)?.every(looksNumeric)))) continue;
    const score = rows.filter(({ length }) => length === width).length / rows.length + (header ? 1 : 0);
    if (score > best.score && score >= 0.4) best = { delimiter, score };
  }
  return best.delimiter;
}

function isDecimalComma(cells: readonly string[]): boolean {
  return cells.length === 2 && looksNumeric(cells.join(','));
}

function namesInputs(cells: readonly string[], { signature, servable }: SplitOptions): boolean {
  return namesAnInput(cells, everyInput(signature), servable.config);
}

function contentOf(rows: readonly (readonly string[])[], column: number): Column['holds'] {
  const cells = rows.map((row) => row[column]?.trim() ?? '').filter((cell) => !isMissingNumber(cell));
  const mostly = (test: (cell: string) => boolean): boolean => cells.filter(test).length * 2 >= cells.length;
  if (mostly(isValue)) return 'number';
  return mostly((cell) => cell.startsWith('[') && cell.endsWith(']')) ? 'list' : 'text';
}

function isValue(cell: string): boolean {
  return looksNumeric(cell) || /^(true|false)$/i.test(cell);
}

/** Passes over titles, and says whether the table's first row is a header. */
function findFirstRow(rows: Row[], options: SplitOptions): { first: number; named: boolean; doubt?: string } {
  const stated = options.servable.config.batch?.header;
  const width = usualWidth(rows.map(({ cells }) => cells));
  const { inputs } = options.signature;
  const fitsFeatures = (cells: readonly string[]): boolean =>
    takesColumns({ inputs }) && cells.length === inputs.length;
  const isTitle = ({ cells }: Row): boolean => {
    // A table model's row may be all gaps but for one cell of text.
    if (fitsFeatures(cells)) return false;
    const filled = cells.filter((cell) => cell.trim() !== '');
    return width > 1 && !filled.some(isValue) && (filled.length === 1 || cells.length < width);
  };
  const belowTitles = rows.findIndex((row) => !isTitle(row));
  const untitled = Math.max(0, belowTitles);
  if (stated === false) return { first: untitled, named: false };

  const matches = rows.slice(0, 50).map(({ cells }) => countMatches(cells, options));
  const byName = matches.indexOf(Math.max(...matches));
  if (matches[byName] !== 0 && !isBelowData(rows, byName, width)) return { first: byName, named: true };
  if (stated) return { first: untitled, named: true };

  const [top = [], ...body] = rows.slice(untitled).map(({ cells }) => cells.map((cell) => cell.trim()));
  if (top.some(isIdColumn)) return { first: untitled, named: true };
  const counted = top.filter((cell, column) => column > 0 || !isLabelColumn(cell));
  if (counted.length > 1 && counted.every((cell, column) => cell === String(column))) {
    // pandas names columns 0, 1, 2..., and writes every float with a point.
    if (counted.length < top.length || counted.length > 64 || body[0]?.every((cell) => /[.,e]/.test(cell))) {
      return { first: untitled, named: true };
    }
    const doubt =
      'The first row (0, 1, ...) was read as data. If it is a header, set batch.header in model.yaml.';
    return { first: untitled, named: false, doubt };
  }
  if (fitsFeatures(top) && inputs.some(({ dtype }) => dtype !== 'string')) {
    const isName = (cell: string, column: number): boolean =>
      inputs[column]?.dtype !== 'string' && !isMissingNumber(cell) && !isValue(cell);
    const numbers = inputs.filter(({ dtype }) => dtype !== 'string').length;
    return { first: untitled, named: top.filter(isName).length === numbers };
  }
  const valued = top.filter((cell, column) => !isMissingNumber(cell) && contentOf(body, column) !== 'text');
  const named = valued.length > 0 && !valued.some((cell) => isValue(cell) || cell.startsWith('['));
  if (valued.length > 0) return { first: untitled, named };
  const doubt = 'The first row was read as data. If it is a header, set batch.header in model.yaml.';
  return { first: untitled, named: false, doubt };
}

/** Whether records come before this row. If so, it is no header, though a cell of it spells an input's name. */
function isBelowData(rows: readonly Row[], index: number, width: number): boolean {
  const kindsOf = ({ cells }: Row): string =>
    cells.map((cell) => (cell.trim() === '' ? '' : isValue(cell))).join();
  const row = rows[index] as Row;
  const usual = row.cells.some(isIdColumn) ? undefined : kindsOf(rows[index + 1] ?? row);
  const isMostlyValues = ({ cells }: Row): boolean =>
    cells.length === width && cells.filter(isValue).length * 2 > width;
  return rows.slice(0, index).some((above) => kindsOf(above) === usual || isMostlyValues(above));
}

function countMatches(cells: readonly string[], options: SplitOptions): number {
  return namesInputs(cells, options) ? cells.filter((cell) => namesInputs([cell], options)).length : 0;
}
