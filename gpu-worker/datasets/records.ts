import { isUtf8 } from 'node:buffer';
import { invalid, kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { Servable } from '../servable/servable.ts';
import { JsonWriter } from '../tensor/json/writer.ts';
import type { Signature } from '../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../tensor/tensor.ts';
import type { ByteCursor, ByteSource } from './byte-source.ts';
import { type Framing, readFrames } from './frames.ts';
import type { Layout, OutputFormat, Shard } from './layout.ts';

/** The model and signature that a data file's records are read for. */
export interface TargetModel {
  readonly servable: Pick<Servable, 'config' | 'signatures' | 'batched'>;
  readonly signature: Signature;
}

/** A JSON value that is carried as it was written, so that `007` and 64-bit ids survive. */
export class RawJson {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  static of(tensor: Tensor): RawJson {
    return new RawJson(Buffer.concat(new JsonWriter().tensor(tensor).take()).toString());
  }
}

/** The values of a record that feed no input, such as its id. They are carried over to its result. */
export type Carried = readonly (readonly [name: string, value: unknown])[];

/** One row of a data file. It holds either `inputs` or a `failure`. */
export interface InputRecord {
  line?: number;
  carried?: Carried;
  /** Tensors that may hold neighbouring records too. */
  inputs?: NamedTensors;
  /** Its row in `inputs`. Absent when they are a whole request, to be run as it is. */
  row?: number;
  /** The signature and outputs that the record chose, if it is a stored request. */
  signature?: Signature;
  outputs?: readonly string[];
  failure?: { readonly message: string; readonly column?: string };
}

export type Records = AsyncIterable<readonly InputRecord[]>;

/** What a format needs to read one shard. */
export interface ShardReading extends TargetModel {
  readonly shard: Shard;
  readonly source: ByteSource;
  /** Reads the shard's bytes. */
  readonly cursor: ByteCursor;
  /** The format of the results. Parquet results keep carried values as they were stored, and others convert them. */
  readonly output: OutputFormat;
  /** The line that reading has reached. */
  line: number;
}

/** A bad value, with the name of its column. */
export class ColumnError extends TensorlaneError {
  readonly column: string;

  constructor(column: string, message: string) {
    super('invalid', message);
    this.column = column;
  }
}

/** Whether the data is at fault, so that trying again cannot help. */
export function isBadData(error: unknown): boolean {
  return ['invalid', 'too-large', 'unsupported'].includes(kindOf(error));
}

/** Marks the record as failed if the data is at fault, and rethrows any other error. */
export function fail(record: InputRecord, error: unknown): void {
  if (!isBadData(error)) throw error;
  record.failure = {
    message: messageOf(error),
    column: error instanceof ColumnError ? error.column : undefined,
  };
}

/** The signature that a file's records are for, given the one that the job chose. */
export function signatureFor(
  { signature: named, raw }: Pick<Layout, 'signature' | 'raw'>,
  { servable, signature }: TargetModel,
): Signature {
  const chosen = servable.signatures.get(named ?? '') ?? signature;
  return (raw && chosen.raw) || chosen;
}

/** Refuses a record that would otherwise reach the model, or the results, garbled. */
export function checkUtf8(bytes: Uint8Array): void {
  if (isUtf8(bytes)) return;
  throw invalid('The text is not UTF-8. Save the file as UTF-8, or set batch.encoding in model.yaml.');
}

/** Reads one record from each frame. What `read` throws about the data fails that record alone. */
export async function* readEachFrame(
  reading: ShardReading,
  framing: Framing,
  read: (frame: Buffer, record: InputRecord) => void,
): Records {
  for await (const frames of readFrames(reading.cursor, framing)) {
    const records: InputRecord[] = [];
    for (const frame of frames) {
      const { line } = reading;
      reading.line += framing.lineBreaks(frame);
      if (!framing.isRecord(frame)) continue;
      const record: InputRecord = { line, row: 0 };
      try {
        read(frame, record);
      } catch (error) {
        fail(record, error);
      }
      records.push(record);
    }
    yield records;
  }
}
