/**
 * Reads a table model's `instances` in their plain form: objects with every column, whose values are numbers, text or
 * null. `InstanceDecoder` reads any form, but sets up a builder for each column, which a row or two cannot repay.
 */
import type { Defaults } from '../defaults.ts';
import type { Signature, TensorSpec } from '../signature.ts';
import { takesColumns } from '../table.ts';
import type { NamedTensors, Tensor } from '../tensor.ts';
import { scanFloat64 } from './decimal.ts';
import {
  CLOSE_LIST,
  CLOSE_OBJECT,
  COLON,
  COMMA,
  type JsonReader,
  OPEN_LIST,
  OPEN_OBJECT,
  QUOTE,
} from './reader.ts';

const MAX_ROWS = 16;
const NO_TEXT = new Uint8Array(0);

interface Column {
  readonly name: string;
  /** Its name as JSON, quotes included. */
  readonly key: Buffer;
  readonly place: number;
  readonly isText: boolean;
}

/** By signature, or `null` for one that is no such table. */
const readers = new WeakMap<Signature, RowReader | null>();

/** For anything else, which includes every mistake, it takes nothing and returns nothing. */
export function readPlainRows(
  reader: JsonReader,
  signature: Signature,
  { defaults, batch }: { readonly defaults?: Defaults; readonly batch?: { readonly columns?: object } },
): NamedTensors | undefined {
  let rows = readers.get(signature);
  if (rows === undefined) {
    const isPlain = signature.inputs.every(({ dtype }) => dtype === 'float64' || dtype === 'string');
    rows = isPlain && takesColumns(signature) ? new RowReader(signature.inputs) : null;
    readers.set(signature, rows);
  }
  if (rows === null || batch?.columns !== undefined) return undefined;
  const start = reader.position;
  // With defaults, a null may stand for something other than a gap.
  const inputs = rows.read(reader, defaults === undefined);
  if (inputs === undefined) reader.position = start;
  return inputs;
}

class RowReader {
  private readonly columns: readonly Column[];
  private readonly byName: ReadonlyMap<string, Column>;
  /** The columns in the order of the latest row's keys, which the next most likely has too. */
  private readonly order: Column[];
  /** For each column, the serial number of the latest row that had it. */
  private readonly seenIn: Float64Array;
  private serial = 0;
  /** The cells of the rows being read, one row after another. */
  private readonly numbers: Float64Array;

  constructor(specs: readonly TensorSpec[]) {
    this.columns = specs.map(({ name, dtype }, place) => {
      return { name, key: Buffer.from(JSON.stringify(name)), place, isText: dtype === 'string' };
    });
    this.byName = new Map(this.columns.map((column) => [column.name, column]));
    this.order = [...this.columns];
    this.seenIn = new Float64Array(specs.length);
    this.numbers = new Float64Array(specs.length * MAX_ROWS);
  }

  read(reader: JsonReader, takesNull: boolean): NamedTensors | undefined {
    if (!take(reader, OPEN_LIST)) return undefined;
    const texts: Uint8Array[][] = [];
    let rows = 0;
    do if (rows === MAX_ROWS || !this.readRow(reader, rows++, texts, takesNull)) return undefined;
    while (take(reader, COMMA));
    return take(reader, CLOSE_LIST) ? this.tensorsOf(rows, texts) : undefined;
  }

  private readRow(reader: JsonReader, row: number, texts: Uint8Array[][], takesNull: boolean): boolean {
    const { order, seenIn, numbers } = this;
    const serial = ++this.serial;
    for (let at = 0; at < order.length; at++) {
      if (!take(reader, at === 0 ? OPEN_OBJECT : COMMA) || reader.peek() !== QUOTE) return false;
      const column = takeKey(reader, order[at] as Column) ?? this.byName.get(reader.readString());
      if (column === undefined || seenIn[column.place] === serial || !take(reader, COLON)) return false;
      const { place } = column;
      order[at] = column;
      seenIn[place] = serial;

      const isString = reader.peek() === QUOTE;
      if (column.isText) {
        if (!isString && !(takesNull && reader.takeNull())) return false;
        texts[place] ??= [];
        texts[place].push(isString ? reader.readStringBytes() : NO_TEXT);
      } else if (!scanFloat64(reader, numbers, row * order.length + place)) {
        if (!(takesNull && reader.takeNull())) return false;
        numbers[row * order.length + place] = Number.NaN;
      }
    }
    return take(reader, CLOSE_OBJECT);
  }

  private tensorsOf(rows: number, texts: Uint8Array[][]): NamedTensors {
    const { columns, numbers } = this;
    const { buffer, byteOffset } = Buffer.allocUnsafe(rows * columns.length * numbers.BYTES_PER_ELEMENT);
    const shape = [rows];
    const inputs = new Map<string, Tensor>();
    for (const { name, place, isText } of columns) {
      if (isText) {
        inputs.set(name, { dtype: 'string', shape, data: texts[place] as Uint8Array[] });
        continue;
      }
      const data = new Float64Array(buffer, byteOffset + place * rows * numbers.BYTES_PER_ELEMENT, rows);
      for (let row = 0; row < rows; row++) data[row] = numbers[row * columns.length + place] as number;
      inputs.set(name, { dtype: 'float64', shape, data });
    }
    return inputs;
  }
}

function take(reader: JsonReader, byte: number): boolean {
  if (reader.peek() !== byte) return false;
  reader.position++;
  return true;
}

/** Gives the column if its key comes next. */
function takeKey(reader: JsonReader, column: Column): Column | undefined {
  const { bytes, position, end } = reader;
  const { key } = column;
  if (position + key.length > end) return undefined;
  for (let at = 1; at < key.length; at++) if (bytes[position + at] !== key[at]) return undefined;
  reader.position += key.length;
  return column;
}
