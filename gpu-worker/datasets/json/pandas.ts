/** `DataFrame.to_json` writes a table as one object, unless it is told `orient="records"`. */

import { invalid, quoteAll } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { takeValue } from '../../tensor/json/instances.ts';
import { JsonReader, OPEN_LIST, OPEN_OBJECT } from '../../tensor/json/reader.ts';
import { everyInput, formatSpecs } from '../../tensor/signature.ts';
import { ByteCursor, type Chunks, tooLarge } from '../byte-source.ts';
import { namesAnInput, sourcesOf } from '../columns.ts';
import type { OpenFile, SplitOptions } from '../cut.ts';
import { attempt } from '../records.ts';
import { endOfValue, itemsOf } from './read.ts';

/** The text of each value of an object, by its key. */
type Members = Map<string, Buffer>;
/** A row's label in the index, and its values, as JSON text. */
type Row = readonly [label: string, values: Members];

const REMEDY = 'Write it with to_json(orient="records", lines=True), or as Parquet.';
const CHUNK_CHARACTERS = 2 ** 16;

/** If a file that is one object holds a table as pandas writes it, the same table as a list of records. */
export async function openPandasTable(
  file: OpenFile,
  head: Buffer,
  options: SplitOptions,
): Promise<OpenFile | undefined> {
  const { signature, servable } = options;
  const keys = everyInput(signature).flatMap((spec) => [spec.name, ...sourcesOf(spec, servable.config)]);
  const orient = orientOf(head, keys);
  if (orient === undefined) return undefined;
  const bytes = await file.cursor.peek(FILE_LIMITS.pandasJsonBytes + 1);
  if (bytes.length > FILE_LIMITS.pandasJsonBytes) {
    throw tooLarge(
      `The file is a pandas table in one JSON object, which is read up to ` +
        `${FILE_LIMITS.pandasJsonBytes / 2 ** 20} MiB. ${REMEDY}`,
    );
  }
  const table = membersOf(bytes);
  const data = table.get('data');
  if (orient !== 'nested' && data === undefined) return undefined;
  const records = async function* (): Chunks {
    if (orient === 'table') yield data as Buffer;
    else yield* asList(orient === 'split' ? splitRows(table) : nestedRows(table, options));
  };
  return { name: 'table.json', cursor: new ByteCursor(records()) };
}

/** `nested` is pandas' default, `columns`, or else `index`. No record has only objects for values. */
function orientOf(head: Buffer, inputs: readonly string[]): 'split' | 'table' | 'nested' | undefined {
  const reader = new JsonReader(head);
  const starts = new Map<string, number>();
  // The head may end within the object. Of any other fault, the record's own failure will tell.
  attempt(() =>
    reader.eachKey((key) => {
      starts.set(key, reader.firstKey() === 'b64' ? 0 : reader.peek());
      const end = endOfValue(head, reader.position);
      reader.position = end < 0 ? head.length : end;
    }),
  );
  const hasOwnData = inputs.includes('data') && !starts.has('index');
  if (starts.get('data') === OPEN_LIST && starts.get('schema') === OPEN_OBJECT && !hasOwnData) return 'table';
  const isSplit = [...starts.keys()].every((key) => ['columns', 'index', 'data'].includes(key));
  if (isSplit && starts.get('columns') === OPEN_LIST && !inputs.includes('columns')) return 'split';
  return starts.size > 0 && [...starts.values()].every((byte) => byte === OPEN_OBJECT) ? 'nested' : undefined;
}

function* splitRows(table: Members): Iterable<Row> {
  const names = itemsOf(table.get('columns')).map((name) => String(new JsonReader(name).readValue()));
  const labels = itemsOf(table.get('index'));
  for (const [row, text] of itemsOf(table.get('data')).entries()) {
    const cells = itemsOf(text);
    if (cells.length !== names.length)
      throw invalid(
        `Row ${row} of "data" has ${cells.length} value(s), but there are ${names.length} "columns".`,
      );
    yield [String(labels[row] ?? row), new Map(names.map((name, column) => [name, cells[column] as Buffer]))];
  }
}

function* nestedRows(table: Members, { signature, servable }: SplitOptions): Iterable<Row> {
  const inner = [...table].map(([key, text]) => [key, membersOf(text)] as const);
  const inputs = everyInput(signature);
  const [outerKeys, innerKeys] = [[...table.keys()], [...(inner[0]?.[1].keys() ?? [])]];
  const [byColumn, byRow] = [outerKeys, innerKeys].map((keys) => namesAnInput(keys, inputs, servable.config));
  if (byColumn === byRow) {
    throw invalid(
      `The file looks like a pandas table, but it is not clear whether its columns are ${quoteAll(outerKeys, 6)} or ` +
        `${quoteAll(innerKeys, 6)}: the model takes ${formatSpecs(signature.inputs)}. ${REMEDY}`,
    );
  }
  if (byRow) {
    for (const [label, values] of inner) yield [JSON.stringify(label), values];
    return;
  }
  for (const label of new Set(inner.flatMap(([, column]) => [...column.keys()]))) {
    const cells = inner.map(([name, column]) => [name, column.get(label) ?? Buffer.from('null')] as const);
    yield [JSON.stringify(label), new Map(cells)];
  }
}

/** A label that is not simply the row's number is carried, as `index`. */
function* asList(rows: Iterable<Row>): Iterable<Buffer> {
  let text = '[';
  let number = 0;
  for (const [label, values] of rows) {
    const members = [...values].map(([name, value]) => `${JSON.stringify(name)}:${value}`);
    if (label.replaceAll('"', '') !== String(number) && !values.has('index'))
      members.unshift(`"index":${label}`);
    text += `${number++ > 0 ? ',' : ''}{${members.join(',')}}`;
    if (text.length < CHUNK_CHARACTERS) continue;
    yield Buffer.from(text);
    text = '';
  }
  yield Buffer.from(`${text}]`);
}

function membersOf(text: Buffer): Members {
  const reader = new JsonReader(text);
  const members: Members = new Map();
  reader.eachKey((key) => {
    if (members.has(key)) throw invalid(`The pandas table has ${quoteAll([key])} twice. ${REMEDY}`);
    members.set(key, takeValue(reader));
  });
  reader.expectEnd();
  return members;
}
