import { isUtf8 } from 'node:buffer';
import { invalid, quote } from '../../../contracts/errors.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import { formatShape, type Tensor } from '../../tensor/tensor.ts';
import { instanceShape, instanceSize } from '../../tensor/values.ts';
import { asBuffer } from '../byte-source.ts';
import { distinctName } from '../columns.ts';
import type { SplitFile, SplitOptions } from '../cut.ts';
import type { CsvStyle } from '../layout.ts';
import {
  type InputRecord,
  type Prediction,
  type ResultWriter,
  signatureFor,
  wantedOutputs,
} from '../records.ts';
import { looksNumeric } from './cells.ts';
import { HIVE_DELIMITER } from './sniff.ts';

/** Spreadsheets stop at 16,384 columns. A wider output goes in one cell. */
const MAX_SPREAD_COLUMNS = 4096;

/** How the results of a table, or of the lines of a file named like one, are written. They follow the input's style. */
export function csvStyleOf(file: SplitFile, fileName: string, options: SplitOptions): CsvStyle {
  const { input, fromSpreadsheet = false } = file;
  const { config } = options.servable;
  const table = input.format === 'csv' ? input : undefined;
  const carried = table?.columns.carried.map((column) => table.columns.names[column] as string) ?? [];
  const numbered = carried.length === 0;
  const leading = numbered ? ['record'] : carried;
  const signature = signatureFor(file, options);
  const outputs = wantedOutputs(signature, config).map((spec) => {
    // Only where rows are independent is the first axis known to be the records'.
    const size = options.servable.batched.has(signature.name) ? (instanceSize(spec) ?? 1) : 1;
    const width = size < 1 || size > MAX_SPREAD_COLUMNS ? 1 : size;
    return { name: spec.name, width, open: instanceShape(spec)?.includes(-1) || undefined };
  });
  const taken = [...leading, ...Object.keys(options.partitions ?? {})];
  const header = outputs.flatMap(({ name, width }) =>
    Array.from({ length: width }, (_, index) => distinctName(width === 1 ? name : `${name}_${index}`, taken)),
  );
  const delimiter = table?.dialect.delimiter ?? (/\.csv$/i.test(fileName) ? ',' : '\t');
  return {
    delimiter: delimiter === ' ' || delimiter === HIVE_DELIMITER ? ',' : delimiter,
    decimal: table?.dialect.decimal ?? '.',
    byteOrderMark: fromSpreadsheet,
    escapeFormulas: config.batch?.escape_formulas ?? true,
    numbered,
    outputs,
    header: [...leading, ...header],
  };
}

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
  private readonly json = new JsonWriter();
  private readonly rows: string[] = [];

  constructor(private readonly style: CsvStyle) {}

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
    this.length = 0;
    return [Buffer.from(this.rows.splice(0).join(''))];
  }

  private cellsOf({ name, width, open }: CsvStyle['outputs'][number], tensor: Tensor, row: number): string[] {
    const { style } = this;
    const count = tensor.data.length / (tensor.shape[0] as number);
    const base64 = name.endsWith('_bytes');
    const asJson = (): string => Buffer.concat(this.json.row(tensor, row, { base64 }).take()).toString();
    if (count !== width || open) {
      if (width === 1) return [textCell(asJson(), style)];
      throw invalid(
        `Output ${quote(name)} has shape ${formatShape(tensor.shape.slice(1))}, but the model declares ${width} values, ` +
          'and the results have a column for each. Use JSON Lines for this model.',
      );
    }
    if (tensor.dtype === 'string' && tensor.holds === 'json') {
      const text = asBuffer(tensor.data[row] as Uint8Array).toString();
      if (looksNumeric(text)) return [textCell(text.replace('.', style.decimal), style)];
      return [textCell(text.startsWith('"') ? JSON.parse(text) : text === 'null' ? '' : text, style)];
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
