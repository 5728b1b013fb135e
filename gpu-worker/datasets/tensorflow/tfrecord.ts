import { invalid } from '../../../contracts/errors.ts';
import { decodeExample, type Features } from '../../tensor/proto/example.ts';
import { dataOfTfRecord, endOfTfRecord, TFRECORD_HEADER_BYTES } from '../../tensor/proto/tfrecord.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import type { Tensor } from '../../tensor/tensor.ts';
import { sideBySide } from '../../tensor/values.ts';
import { type Column, isIdColumn, mapColumns, namesAnInput } from '../columns.ts';
import { cutFrames, HEAD_BYTES, type OpenFile, type SplitFile, type SplitOptions } from '../cut.ts';
import { binaryFraming, MORE, readFrames } from '../frames.ts';
import type { ColumnMap } from '../layout.ts';
import {
  attempt,
  type Carried,
  fail,
  type InputRecord,
  RawJson,
  type Records,
  type ShardReading,
} from '../records.ts';
import { RowAssembler, soleInputAssembler, soleStringInput } from '../row-assembler.ts';
import { readRequest } from './requests.ts';

/** Intel's Nauta wraps each `PredictRequest` in an example, under this name. */
const REQUEST_FEATURE = 'data_pb';

const recordFraming = binaryFraming((buffer, start, isLast) => endOfTfRecord(buffer, start, isLast) ?? MORE);

/** A model that parses examples gets them as they are. For any other, features are the columns of a table. */
export async function splitTfRecord(file: OpenFile, options: SplitOptions): Promise<SplitFile> {
  const { signature, servable } = options;
  const cuts = cutFrames(file, recordFraming, options);
  const length = Number((await file.cursor.peek(8)).readBigUInt64LE());
  const first = await file.cursor.peek(Math.min(TFRECORD_HEADER_BYTES + length, 64 * HEAD_BYTES));
  const features = attempt(() => decodeExample(first.subarray(TFRECORD_HEADER_BYTES)));
  const names = [...(features?.keys() ?? [])].sort();
  if (names.includes(REQUEST_FEATURE)) return { input: { format: 'tfrecord', holds: 'requests' }, cuts };

  const takesExamples =
    signature.parsesExamples || !(signature.raw || namesAnInput(names, signature.inputs, servable.config));
  if (takesExamples && soleStringInput(options)) {
    return { input: { format: 'tfrecord', holds: 'strings' }, cuts };
  }
  if (features === undefined) throw invalid('The first record is not a tf.Example.');
  const columns = names.map((name): Column => {
    const { dtype, data } = features.get(name) as Tensor;
    return { name, holds: dtype === 'string' ? 'text' : data.length === 1 ? 'number' : 'list' };
  });
  const { columns: map, notes, raw } = mapColumns({ columns, named: true }, options);
  return { input: { format: 'tfrecord', holds: map }, cuts, notes, raw };
}

export async function* readTfRecord(
  reading: ShardReading,
  holds: 'requests' | 'strings' | ColumnMap,
): Records {
  const readers = { requests: requestReader, strings: stringReader };
  const read = typeof holds === 'string' ? readers[holds](reading) : tableReader(reading, holds);
  for await (const frames of readFrames(reading.cursor, recordFraming)) {
    for (const frame of frames) {
      const record: InputRecord = { row: 0 };
      try {
        yield read(dataOfTfRecord(frame), record);
      } catch (error) {
        fail(record, error);
        yield [record];
      }
    }
  }
}

type RecordReader = (data: Buffer, record: InputRecord) => InputRecord[];

function requestReader(reading: ShardReading): RecordReader {
  return (data, record) => {
    const features = decodeExample(data);
    record.carried = carriedFeatures(features, (name) => name !== REQUEST_FEATURE);
    const request = features.get(REQUEST_FEATURE)?.data[0];
    if (request instanceof Uint8Array) return readRequest(request, reading, record.carried);
    throw invalid(`The example has no bytes feature "${REQUEST_FEATURE}".`);
  };
}

function stringReader(reading: ShardReading): RecordReader {
  const assemble = soleInputAssembler(soleStringInput(reading) as TensorSpec, reading);
  return (data, record) => {
    const features = data.includes('\x02id') ? attempt(() => decodeExample(data)) : undefined;
    record.carried = features && carriedFeatures(features, isIdColumn);
    record.inputs = assemble({ shape: [], data: [data] });
    return [record];
  };
}

function tableReader(reading: ShardReading, map: ColumnMap): RecordReader {
  const assembler = new RowAssembler(map, reading);
  const fed = new Set(map.feeds.flatMap(({ columns }) => columns.map((column) => map.names[column])));
  return (data, record) => {
    const features = decodeExample(data);
    record.carried = carriedFeatures(features, (name) => !fed.has(name));
    record.inputs = assembler.inputs((columns) =>
      sideBySide(columns.map((column) => unwrapSingle(features.get(map.names[column] as string)))),
    );
    return [record];
  };
}

function carriedFeatures(features: Features, isCarried: (name: string) => boolean): Carried {
  return [...features.keys()]
    .filter(isCarried)
    .sort()
    .map((name) => [name, RawJson.of(unwrapSingle(features.get(name)) as Tensor)]);
}

/** Every feature is a list, even when it stands for one value. */
function unwrapSingle(feature: Tensor | undefined): Tensor | undefined {
  return feature?.data.length === 1 ? { ...feature, shape: [] } : feature;
}
