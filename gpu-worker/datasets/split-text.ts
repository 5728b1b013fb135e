import { TensorlaneError } from '../../contracts/errors.ts';
import { featureSignature, isIdColumn, mapColumns, namesAnInput } from './columns.ts';
import { type SniffedTable, sniffTable, withDecimalMark } from './csv/sniff.ts';
import { rowFraming } from './csv/syntax.ts';
import { cutFrames, cutLines, HEAD_BYTES, type OpenFile, type Reading, type SplitOptions } from './cut.ts';
import { countLineBreaks, LF, lineContent, lineFraming, skipSpace } from './frames.ts';
import { splitJson } from './json/split.ts';
import { type Records, readEachFrame, type ShardReading } from './records.ts';
import { soleInputAssembler, soleStringInput } from './row-assembler.ts';
import { checkUtf8 } from './text-encoding.ts';

const JSON_NAME = /\.(json|jsonl|ndjson|jsons|jsonlines)$/i;
export const TABLE_NAME: RegExp = /\.(csv|tsv|tab|psv)$/i;
const PROSE_NAME = /\.(txt|text|log|md)$/i;
const EMPTY_ROWS_NOTE =
  'Rows whose cells are all empty get no result and no record number. They are scored if every input has a default.';

/** Decides whether a text file is JSON, a table or plain lines, and cuts it. */
export async function splitText(file: OpenFile, options: SplitOptions): Promise<Reading> {
  const { signature, servable } = options;
  const settings = servable.config.batch ?? {};
  const head = await file.cursor.peek(HEAD_BYTES);
  if (skipSpace(head, 0) === head.length) throw new TensorlaneError('invalid', 'The file is empty.');
  const takesLines =
    soleStringInput(signature, servable.config) !== undefined && !featureSignature(signature);

  if (
    settings.format === 'jsonl' ||
    (settings.format === undefined && looksLikeJson(head, file.name, takesLines))
  ) {
    return splitJson(file, options);
  }
  if (settings.format === 'text' && !takesLines) {
    throw new TensorlaneError(
      'invalid',
      'batch.format is "text" in model.yaml, but the model does not take one string.',
    );
  }
  const isProse =
    settings.format === 'text' || (takesLines && !settings.format && PROSE_NAME.test(file.name));
  if (isProse) return splitLines(file, options);

  const table = sniffTable(head, head.length < HEAD_BYTES, file.name, options);
  if (takesLines && settings.format !== 'csv' && !hasColumnForText(table, file.name, options)) {
    return splitLines(file, options);
  }
  const { columns, notes, raw } = mapColumns(table, options);
  const fed = columns.feeds.flatMap((feed) => feed.columns);
  // A row of gaps is a record where the model takes one, unless a carried column would have told it from a blank row.
  const keepsEmptyRows =
    columns.carried.length === 0 &&
    columns.feeds.every(({ input }) => servable.config.defaults?.[input] !== undefined);
  const dialect = { ...withDecimalMark(table, fed, options), keepsEmptyRows: keepsEmptyRows || undefined };
  const dropsRows = table.hasEmptyRows && !keepsEmptyRows && columns.carried.length === 0;
  const firstLine = 1 + countLineBreaks(await file.cursor.take(table.start));
  return {
    input: { format: 'csv', dialect, columns },
    cuts: cutFrames(file, rowFraming(dialect), options, firstLine),
    notes: [...table.notes, ...notes, ...(dropsRows ? [EMPTY_ROWS_NOTE] : [])],
    raw,
  };
}

function looksLikeJson(head: Buffer, name: string, takesLines: boolean): boolean {
  const start = head.toString('utf8', skipSpace(head, 0), skipSpace(head, 0) + 4096);
  if (takesLines && (PROSE_NAME.test(name) || TABLE_NAME.test(name))) return false;
  if (JSON_NAME.test(name)) return true;
  if (takesLines) return /^(\{\s*"|\[\s*["[{]|"([^"\\\n]|\\.)*"\r?(\n"|\n?$))/.test(start);
  if (TABLE_NAME.test(name)) return /^\{\s*"/.test(start);
  // One number on each line is both, and JSON Lines results say more.
  return /^[[{]/.test(start) || /^(-?\d[\d.eE+-]*\s*(\n|$))+$/.test(start.replace(/\n[^\n]*$/, ''));
}

/** A graph that takes one string may well parse CSV lines itself. Text preparation never does. */
function hasColumnForText(
  { columns, named }: SniffedTable,
  name: string,
  { signature, servable }: SplitOptions,
): boolean {
  const names = columns.map((column) => column.name);
  if (servable.config.batch?.columns !== undefined) return true;
  if (signature.raw !== undefined && TABLE_NAME.test(name)) return true;
  if (!named) return false;
  return namesAnInput(names, signature, servable.config) || (names.length === 2 && names.some(isIdColumn));
}

async function splitLines(file: OpenFile, options: SplitOptions): Promise<Reading> {
  const input = { format: 'text' } as const;
  if (!TABLE_NAME.test(file.name)) return { input, cuts: cutLines(file, options) };

  const { header, format } = options.servable.config.batch ?? {};
  const head = await file.cursor.peek(HEAD_BYTES);
  if (header) await file.cursor.take(head.indexOf(LF) + 1 || head.length);
  const note =
    'No column is named after the input, so the model got whole lines. In model.yaml, batch.columns chooses a ' +
    'column, and "batch.header: true" leaves out the first line.';
  const notes = format === 'text' || header !== undefined ? [] : [note];
  return { input, cuts: cutFrames(file, lineFraming, options, header ? 2 : 1), notes };
}

/** Each line that is not blank is one string, never split or parsed. */
export function readLines(reading: ShardReading): Records {
  const spec = soleStringInput(reading.signature, reading.servable.config);
  if (spec === undefined) throw new TensorlaneError('invalid', 'The model does not take one string.');
  const assemble = soleInputAssembler(spec, reading);
  return readEachFrame(reading, lineFraming, (frame, record) => {
    checkUtf8(frame);
    record.inputs = assemble({ shape: [], data: [lineContent(frame)] });
  });
}
