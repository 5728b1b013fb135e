import { invalid, messageOf, quote } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import { isFeature } from '../../tensor/table.ts';
import { instanceSize, ValueError, type Values } from '../../tensor/values.ts';
import { tooLarge } from '../byte-source.ts';
import { foldName } from '../columns.ts';
import { countLineBreaks, LF, lineContent } from '../frames.ts';
import { cellText, rowInputs } from '../json-rows.ts';
import type { ColumnMap, Dialect } from '../layout.ts';
import { checkUtf8, type Records, readEachFrame, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';
import { readCell, readList } from './cells.ts';
import { rowFraming, splitCells } from './syntax.ts';

/** An empty cell, and Hive's null. */
const NO_TEXT = ['', '\\N'];

export function readCsv(reading: ShardReading, dialect: Dialect, map: ColumnMap): Records {
  const assembler = new RowAssembler(map, reading);
  const width = map.names.length;
  const numeric = new Set(map.numeric);
  const startsWithId = map.carried[0] === 0 && foldName(map.names[0] as string).endsWith('id');

  const readCells = (cells: string[], columns: readonly number[], spec: TensorSpec): Values | undefined => {
    const isText = spec.dtype === 'string';
    if (columns.length === 1) {
      const cell = (cells[columns[0] as number] as string).trim();
      if (cell.startsWith('[') && (!isText || (instanceSize(spec) ?? 1) > 1)) return readList(cell, spec);
    }
    // With no default, an empty cell of text is the empty text.
    const hasGaps =
      map.asFeatures || isFeature(spec) || reading.servable.config.defaults?.[spec.name] !== undefined;
    const data = columns.map((column, index) => {
      const cell = cells[column];
      if (cell === undefined || (isText && hasGaps && NO_TEXT.includes(cell))) return null;
      try {
        return readCell(cell, spec.dtype, dialect);
      } catch (error) {
        throw new ValueError(index, messageOf(error));
      }
    });
    if (columns.length > 1) return { shape: [columns.length], data };
    return data[0] === null ? undefined : { shape: [], data };
  };

  return readEachFrame(reading, rowFraming(dialect), (frame, record) => {
    const cells = splitCells(lineContent(frame).toString(), dialect);
    if (cells === undefined) {
      throw invalid(
        'A quoted cell is not closed, or has text after its closing quote. Write a quote inside a cell as "", ' +
          `or set batch.escape to ${dialect.backslashes ? '"quote"' : '"backslash"'} in model.yaml.`,
      );
    }
    record.carried = assembler.carried((column) => cells[column]);
    if (frame.length - (frame.indexOf(LF) + 1 || frame.length) > FILE_LIMITS.quotedLinesBytes) {
      record.carried = record.carried.filter(([, cell]) => !String(cell).includes('\n'));
      throw tooLarge(
        `A quoted cell runs over ${countLineBreaks(lineContent(frame)) + 1} lines, and past the limit of ` +
          `${FILE_LIMITS.quotedLinesBytes / 2 ** 20} MiB for one with line breaks. Shorten it, or use JSON Lines.`,
      );
    }
    checkUtf8(frame);
    if (cells.length < width || cells.slice(width).some((cell) => cell.trim() !== '')) {
      // The cells may have shifted, so only an id that comes first can be trusted.
      record.carried = startsWithId ? record.carried.slice(0, 1) : [];
      const hint =
        cells.length > width ? ` Put quotes around a cell that holds ${quote(dialect.delimiter)}.` : '';
      throw invalid(`The row has ${cells.length} cell(s), but the table has ${width} columns.${hint}`);
    }
    record.inputs =
      reading.signature.takes === 'json'
        ? rowInputs(map, reading, (column) => cellText(cells[column] as string, numeric.has(column), dialect))
        : assembler.inputs((columns, spec) => readCells(cells, columns, spec));
  });
}
