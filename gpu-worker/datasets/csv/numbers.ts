import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Dialect } from '../layout.ts';

const PLAIN = /^[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?$/;
const DECIMAL_COMMA = /^[+-]?\d*,\d+([eE][+-]?\d+)?$/;
/** One and a bit, or a thousand and more. */
const EITHER = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
const GROUPED = /^([+-]?[1-9]\d{0,2}([., '’])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?$/;
const NON_FINITE = /^([+-]?)(?:(nan)|inf|infinity)$/i;

interface Spelling {
  /** As `Number` reads it. */
  readonly text: string;
  /** The decimal mark that this spelling proves. */
  readonly mark?: '.' | ',';
}

function tidy(cell: string): string {
  return cell.normalize('NFKC').trim().replace('−', '-');
}

function readSpelling(text: string): Spelling | 'either' | undefined {
  if (EITHER.test(text)) return 'either';
  if (PLAIN.test(text)) return { text, mark: text.includes('.') ? '.' : undefined };
  if (DECIMAL_COMMA.test(text)) return { text: text.replace(',', '.'), mark: ',' };
  const [, whole, separator, mark, fraction] = GROUPED.exec(text) ?? [];
  if (whole !== undefined) {
    const proved = mark ?? { '.': ',', ',': '.' }[separator as string];
    return {
      text: `${whole.replaceAll(separator as string, '')}.${fraction ?? ''}`,
      mark: proved as '.' | ',',
    };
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
export function numberText(cell: string, { decimal, delimiter }: Dialect): string {
  const pointIsDecimal = decimal === '.' || (decimal === undefined && delimiter !== ';');
  if (pointIsDecimal && PLAIN.test(cell)) return cell;

  const text = tidy(cell);
  const spelling = readSpelling(text);
  if (spelling === undefined) {
    if (/^(true|false)$/i.test(text)) return text.length === 4 ? '1' : '0';
    throw new TensorlaneError('invalid', `${quote(cell)} is not a number`);
  }
  if (spelling !== 'either') return spelling.text;
  const mark = text.at(-4) as string;
  if (mark === decimal || (mark === '.' && pointIsDecimal)) return text.replace(',', '.');
  if (decimal !== undefined) return text.replace(mark, '');
  throw new TensorlaneError(
    'invalid',
    `${quote(cell)} could be ${text.replace(',', '.')} or ${text.replace(mark, '')}; ` +
      'set batch.decimal to "." or "," in model.yaml',
  );
}
