import { TensorlaneError } from '../../../contracts/errors.ts';
import type { NumericDType } from '../../tensor/dtype.ts';
import { elementCount, fromBytes, type Tensor } from '../../tensor/tensor.ts';
import { sideBySide } from '../../tensor/values.ts';
import { type Framing, MORE } from '../frames.ts';
import { type ArrayField, type ColumnMap, PARTITION } from '../layout.ts';
import { RawJson, type Records, readEachFrame, type ShardReading } from '../records.ts';
import { RowAssembler } from '../row-assembler.ts';
import { elementBytesOf, fieldBytes } from './header.ts';

/** Dates and durations are counts of their unit. */
const KINDS: Readonly<Record<string, string>> = { f: 'float', i: 'int', u: 'uint', M: 'int', m: 'int' };

export async function* readNumpy(
  reading: ShardReading,
  fields: readonly ArrayField[],
  map: ColumnMap,
): Records {
  const assembler = new RowAssembler(map, reading);
  const offsets = [0];
  for (const field of fields) offsets.push((offsets.at(-1) as number) + fieldBytes(field));
  const rowBytes = offsets.at(-1) as number;
  const framing: Framing = {
    end: (buffer, start) => (start + rowBytes <= buffer.length ? start + rowBytes : MORE),
    isRecord: () => true,
    lineBreaks: () => 0,
  };

  yield* readEachFrame(reading, framing, (row, record) => {
    const read = (column: number): Tensor =>
      toTensor(row.subarray(offsets[column], offsets[column + 1]), fields[column] as ArrayField);
    record.line = undefined;
    record.carried = assembler.carried((column) => RawJson.of(read(column)));
    record.inputs = assembler.inputs((columns) =>
      sideBySide(columns.map((column) => (column === PARTITION ? undefined : read(column)))),
    );
  });
}

function toTensor(bytes: Buffer, { type, shape }: ArrayField): Tensor {
  const [order, kind = ''] = type;
  const size = elementBytesOf(type);
  const swapped = order === '>' && size > 1 && kind !== 'S' && kind !== 'V';
  const little = swapped ? swapBytes(bytes, kind === 'U' ? 4 : size) : bytes;
  if (kind === 'b') return fromBytes('bool', shape, little);
  if (kind in KINDS) return fromBytes(`${KINDS[kind]}${size * 8}` as NumericDType, shape, little);

  const data = Array.from({ length: elementCount(shape) }, (_, index) => {
    const element = little.subarray(index * size, (index + 1) * size);
    if (kind === 'U') return fromUtf32(element);
    return kind === 'S' ? element.subarray(0, element.findLastIndex((byte) => byte !== 0) + 1) : element;
  });
  return { dtype: 'string', shape, data };
}

function swapBytes(bytes: Buffer, size: number): Buffer {
  const copy = Buffer.from(bytes);
  return size === 2 ? copy.swap16() : size === 4 ? copy.swap32() : copy.swap64();
}

/** NumPy pads text to its array's width with zeros. */
function fromUtf32(bytes: Buffer): Buffer {
  let end = bytes.length;
  while (end > 0 && bytes.readUInt32LE(end - 4) === 0) end -= 4;
  let text = '';
  for (let at = 0; at < end; at += 4) {
    const code = bytes.readUInt32LE(at);
    if (code > 0x10ffff) throw new TensorlaneError('invalid', 'The text is not valid Unicode.');
    text += String.fromCodePoint(code);
  }
  return Buffer.from(text);
}
