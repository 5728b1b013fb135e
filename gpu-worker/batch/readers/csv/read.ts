import { messageOf, quote, TensorlaneError } from '../../../../contracts/errors.ts';
import { isFloat } from '../../../tensor/dtype.ts';
import { JsonReader } from '../../../tensor/json/reader.ts';
import { readTensor } from '../../../tensor/json/tensor-builder.ts';
import type { TensorSpec } from '../../../tensor/signature.ts';
import { instanceSize, isIdColumn } from '../columns.ts';
import { lineContent } from '../frames.ts';
import type { ColumnMap, Dialect } from '../layout.ts';
import { type Records, readEachFrame, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';
import { checkUtf8 } from '../text-encoding.ts';
import { ValueError, type Values } from '../values.ts';
import { numberText } from './numbers.ts';
import { rowFraming, splitCells } from './syntax.ts';

const BOOLEANS: ReadonlyMap<string, boolean> = new Map([
  ...['true', 't', 'yes', 'y', '1'].map((word) => [word, true] as const),
  ...['false', 'f', 'no', 'n', '0'].map((word) => [word, false] as const),
]);

export function readCsv(reading: ShardReading, dialect: Dialect, map: ColumnMap): Records {
  const assembler = new RowAssembler(map, reading);
  const width = map.names.length;
  return readEachFrame(reading, rowFraming(dialect), (frame, record) => {
    const cells = splitCells(lineContent(frame).toString(), dialect);
    if (cells === undefined) {
      throw new TensorlaneError(
        'invalid',
        'A quoted cell is not closed, or has text after its closing quote. Write a quote inside a cell as "".',
      );
    }
    record.carried = assembler.carried((column) => cells[column]);
    checkUtf8(frame);
    if (cells.length < width || cells.slice(width).some((cell) => cell.trim() !== '')) {
      // The cells may have shifted, so only an id that comes first can be trusted.
      record.carried = isIdColumn(map.names[0] as string) ? record.carried.slice(0, 1) : [];
      const hint =
        cells.length > width ? ` Put quotes around a cell that holds ${quote(dialect.delimiter)}.` : '';
      throw new TensorlaneError(
        'invalid',
        `The row has ${cells.length} cell(s), but the table has ${width} columns.${hint}`,
      );
    }
    record.inputs = assembler.inputs((columns, spec) =>
      readCells(cells, columns, spec, dialect, map.asFeatures),
    );
  });
}

function readCells(
  cells: readonly string[],
  columns: readonly number[],
  spec: TensorSpec,
  dialect: Dialect,
  isFeature = false,
): Values | undefined {
  const isText = spec.dtype === 'string';
  if (columns.length === 1) {
    const cell = (cells[columns[0] as number] as string).trim();
    if (cell === '' && (!isText || isFeature)) return undefined;
    if (cell.startsWith('[') && (!isText || (instanceSize(spec) ?? 1) > 1)) {
      const reader = new JsonReader(Buffer.from(cell));
      const tensor = readTensor(reader, spec.dtype, spec.name);
      reader.expectEnd();
      return tensor;
    }
  }
  const data = columns.map((column, index) => {
    try {
      return readCell(cells[column] as string, spec, dialect);
    } catch (error) {
      throw new ValueError(index, messageOf(error));
    }
  });
  return { shape: columns.length === 1 ? [] : [columns.length], data };
}

function readCell(cell: string, { dtype }: TensorSpec, dialect: Dialect): unknown {
  if (dtype === 'string') return cell;
  if (dtype === 'bool') return BOOLEANS.get(cell.trim().toLowerCase()) ?? cell;
  const text = numberText(cell, dialect);
  const number = Number(text);
  if (!Number.isFinite(number) && /\d/.test(text)) throw new Error(`${quote(cell)} is too large`);
  const digits =
    isFloat(dtype) || Number.isSafeInteger(number) ? undefined : /^([+-]?\d{1,25})(\.0*)?$/.exec(text)?.[1];
  return digits === undefined ? number : BigInt(digits);
}
