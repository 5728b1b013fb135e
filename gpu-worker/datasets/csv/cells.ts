/** What the text of one cell stands for: a value, a missing value or a list. */
import { invalid, quote } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { type DType, isFloat } from '../../tensor/dtype.ts';
import { JsonReader } from '../../tensor/json/reader.ts';
import { readTensor } from '../../tensor/json/tensor-builder.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import { flattenLists, type Values } from '../../tensor/values.ts';
import type { Dialect } from '../layout.ts';
import { isBadData } from '../records.ts';

const BOOLEANS: ReadonlyMap<string, boolean> = new Map([
  ...['true', 't', 'yes', 'y', '1'].map((word) => [word, true] as const),
  ...['false', 'f', 'no', 'n', '0'].map((word) => [word, false] as const),
]);

/** How R, Excel, pandas, Python, databases and Hive write a missing number. In text, `NA` may be Namibia. */
const NO_NUMBER = /^\s*(na|#?n\/a|<na>|none|null|\\N)?\s*$/i;

/** A bracket, a comma, quoted text, or a bare value, which NumPy 2 prints as `np.float64(1.5)`. */
const LIST_TOKEN = /[[\],]|"(?:[^"\\]|\\.)*"|'[^'\\]*'|[^\s[\],]+/g;
const PYTHON_NUMBERS: Dialect = { delimiter: ',', decimal: '.' };

const PLAIN = /^[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?$/;
const DECIMAL_COMMA = /^[+-]?\d*,\d+([eE][+-]?\d+)?$/;
/** A number such as `1,234`, whose mark may be a decimal mark or a thousands separator. */
const AMBIGUOUS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
const GROUPED = /^([+-]?[1-9]\d{0,2}([., '’])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?$/;
const NON_FINITE = /^([+-]?)(?:(nan)|inf|infinity)$/i;

interface Spelling {
  /** As `Number` reads it. */
  readonly text: string;
  /** The decimal mark that this spelling proves. */
  readonly mark?: '.' | ',';
}

export function isMissingNumber(cell: string): boolean {
  return NO_NUMBER.test(cell);
}

/** Gives null for a missing number. */
export function readCell(cell: string, dtype: DType, dialect: Dialect): unknown {
  if (dtype === 'string') return cell;
  if (isMissingNumber(cell)) return null;
  if (dtype === 'bool') return BOOLEANS.get(cell.trim().toLowerCase()) ?? cell;
  const text = numberText(cell, dialect);
  const number = Number(text);
  if (!Number.isFinite(number) && /\d/.test(text)) throw invalid(`${quote(cell)} is too large`);
  const digits =
    isFloat(dtype) || Number.isSafeInteger(number) ? undefined : /^([+-]?\d{1,25})(\.0*)?$/.exec(text)?.[1];
  return digits === undefined ? number : BigInt(digits);
}

/** A list as JSON has it, which is the quickest to read, or as Python, NumPy or Athena prints it. */
export function readList(cell: string, { dtype, name }: TensorSpec): Values {
  try {
    const reader = new JsonReader(Buffer.from(cell));
    const tensor = readTensor(reader, dtype, name);
    reader.expectEnd();
    return tensor;
  } catch (error) {
    if (!isBadData(error)) throw error;
    return flattenLists(readPrintedList(cell, dtype));
  }
}

function readPrintedList(cell: string, dtype: DType): unknown {
  const outermost: unknown[] = [];
  const open = [outermost];
  const hasCommas = cell.replace(/'[^']*'|"[^"]*"/g, '').includes(',');
  let previous = '[';
  for (const [token] of cell.matchAll(LIST_TOKEN)) {
    const list = open.at(-1);
    const awaitsItem = previous === '[' || previous === ',';
    // Commas between some items and spaces between others may be decimal commas.
    const isMisplaced = token === ',' ? awaitsItem : token !== ']' && hasCommas && !awaitsItem;
    if (list === undefined || isMisplaced || open.length > LIMITS.jsonDepth) throw notAList(cell);
    if (token === ']') open.pop();
    else if (token === '[') open.push(list[list.push([]) - 1] as unknown[]);
    else if (token !== ',') list.push(readItem(token, dtype));
    previous = token;
  }
  if (open.length !== 1 || outermost.length !== 1) throw notAList(cell);
  return outermost[0];
}

function readItem(token: string, dtype: DType): unknown {
  if (token === '...') {
    throw invalid(
      'NumPy left values out of this array, and printed "..." for them. ' +
        'Save the table as Parquet, or call tolist() on each array first',
    );
  }
  const bare = /^np\.\w+\((.*)\)$/.exec(token)?.[1] ?? token;
  if (dtype !== 'string') return readCell(bare, dtype, PYTHON_NUMBERS);
  if (/^(None|null|nan)$/.test(bare)) return null;
  if (/^('.*'|"[^\\]*")$/s.test(bare)) return bare.slice(1, -1);
  throw invalid(`${quote(token, 40)} is not plain text in quotes. Write the list as JSON`);
}

function notAList(cell: string): Error {
  return invalid(`${quote(cell, 40)} is not a list such as [1, 2.5] or [1. 2.5]`);
}

function tidy(cell: string): string {
  return cell.normalize('NFKC').trim().replace('−', '-');
}

function readSpelling(text: string): Spelling | 'ambiguous' | undefined {
  if (AMBIGUOUS.test(text)) return 'ambiguous';
  if (PLAIN.test(text)) return { text, mark: text.includes('.') ? '.' : undefined };
  if (DECIMAL_COMMA.test(text)) return { text: text.replace(',', '.'), mark: ',' };
  const [, whole, separator, mark, fraction] = GROUPED.exec(text) ?? [];
  if (whole !== undefined) {
    const proved = mark ?? { '.': ',', ',': '.' }[separator as string];
    const digits = whole.replaceAll(separator as string, '');
    return { text: `${digits}.${fraction ?? ''}`, mark: proved as '.' | ',' };
  }
  const [word, sign, nan] = NON_FINITE.exec(text) ?? [];
  return word === undefined ? undefined : { text: nan ? 'NaN' : `${sign}Infinity` };
}

export function looksNumeric(cell: string): boolean {
  return readSpelling(tidy(cell)) !== undefined;
}

/** The decimal mark that most of these cells prove, if any does. */
export function decimalMarkOf(cells: Iterable<string>): '.' | ',' | undefined {
  const votes = { '.': 0, ',': 0 };
  for (const cell of cells) {
    const spelling = readSpelling(tidy(cell));
    if (typeof spelling === 'object' && spelling.mark) votes[spelling.mark]++;
  }
  return votes['.'] === votes[','] ? undefined : votes['.'] > votes[','] ? '.' : ',';
}

/** A cell's number, spelled as `Number` reads it. */
function numberText(cell: string, { decimal, delimiter }: Dialect): string {
  const pointIsDecimal = decimal === '.' || (decimal === undefined && delimiter !== ';');
  if (pointIsDecimal && PLAIN.test(cell)) return cell;

  const text = tidy(cell);
  const spelling = readSpelling(text);
  if (spelling === undefined) {
    if (/^(true|false)$/i.test(text)) return text.length === 4 ? '1' : '0';
    throw invalid(`${quote(cell)} is not a number`);
  }
  if (spelling !== 'ambiguous') return spelling.text;
  const mark = text.at(-4) as string;
  if (mark === decimal || (mark === '.' && pointIsDecimal)) return text.replace(',', '.');
  if (decimal !== undefined) return text.replace(mark, '');
  throw invalid(
    `${quote(cell)} could be ${text.replace(',', '.')} or ${text.replace(mark, '')}; ` +
      'set batch.decimal to "." or "," in model.yaml',
  );
}
