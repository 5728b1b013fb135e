import { isUtf8 } from 'node:buffer';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import { formatShape, type Tensor } from '../../tensor/tensor.ts';
import { asBuffer } from '../byte-source.ts';
import { looksNumeric } from '../csv/numbers.ts';
import type { CsvStyle } from '../layout.ts';
import type { InputRecord } from '../records.ts';
import type { Prediction, ResultWriter } from './result-writer.ts';

/** What a spreadsheet takes for the start of a formula, in ASCII and in full width. */
const FORMULA = /^\s*[=+\-@＝＋－＠]|^[\t\r]/;

export function csvHeader(style: CsvStyle): string {
  const names = style.header.map((name) => textCell(name, style));
  return `${style.byteOrderMark ? '\ufeff' : ''}${names.join(style.delimiter)}\n`;
}

function textCell(text: string, style: CsvStyle): string {
  const isFormula = style.escapeFormulas && FORMULA.test(text) && !looksNumeric(text);
  const cell = isFormula ? `'${text}` : text;
  // A spreadsheet in another locale splits at another delimiter, which must not start a cell of its own.
  const isSplittable = cell.includes(style.delimiter) || /["\r\n]|[,;\t]\s*[=+\-@]/.test(cell);
  return isSplittable ? `"${cell.replaceAll('"', '""')}"` : cell;
}

export class CsvWriter implements ResultWriter {
  length = 0;
  private readonly style: CsvStyle;
  private readonly json = new JsonWriter();
  private rows: string[] = [];

  constructor(style: CsvStyle) {
    this.style = style;
  }

  add(number: number, { carried = [] }: InputRecord, { outputs, row }: Prediction): void {
    const { style } = this;
    const cells = style.numbered
      ? [String(number)]
      : carried.map(([, value]) => textCell(String(value), style));
    for (const output of style.outputs)
      cells.push(...this.cellsOf(output, outputs.get(output.name) as Tensor, row));
    const line = `${cells.join(style.delimiter)}\n`;
    this.rows.push(line);
    this.length += line.length;
  }

  take(): Uint8Array[] {
    const text = this.rows.join('');
    this.rows = [];
    this.length = 0;
    return [Buffer.from(text)];
  }

  private cellsOf({ name, width, open }: CsvStyle['outputs'][number], tensor: Tensor, row: number): string[] {
    const { style } = this;
    const count = tensor.data.length / (tensor.shape[0] as number);
    const base64 = name.endsWith('_bytes');
    const asJson = (): string => Buffer.concat(this.json.row(tensor, row, { base64 }).take()).toString();
    if (count !== width || open) {
      if (width === 1) return [textCell(asJson(), style)];
      throw new TensorlaneError(
        'invalid',
        `Output ${quote(name)} has shape ${formatShape(tensor.shape.slice(1))}, but the model declares ${width} values, ` +
          'and the results have a column for each. Use JSON Lines for this model.',
      );
    }
    if (tensor.dtype === 'string') {
      const elements = tensor.data.slice(row * count, (row + 1) * count).map(asBuffer);
      return elements.map((bytes) =>
        textCell(bytes.toString(base64 || !isUtf8(bytes) ? 'base64' : 'utf8'), style),
      );
    }
    const numbers = asJson()
      .replace(/[[\]]|\.0(?!\d)/g, '')
      .split(',');
    if (style.decimal === '.') return numbers;
    return numbers.map((text) => textCell(text.replace('.', ','), style));
  }
}
