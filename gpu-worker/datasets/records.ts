/** The records of a data file, and what the readers of records and the writers of their results have in common. */

import { isUtf8 } from 'node:buffer';
import { invalid, kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelConfig } from '../config/model-config.ts';
import type { Servable } from '../servable/servable.ts';
import { JsonWriter } from '../tensor/json/writer.ts';
import type { Signature, TensorSpec } from '../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../tensor/tensor.ts';
import type { ByteCursor, ByteSource } from './byte-source.ts';
import { type Framing, readFrames } from './frames.ts';
import type { Layout, OutputFormat, Partitions, Shard } from './layout.ts';

/** The model and signature that a data file's records are read for. */
export interface TargetModel {
  readonly servable: Pick<Servable, 'name' | 'config' | 'signatures' | 'batched'>;
  readonly signature: Signature;
}

/** A JSON value that is carried as it was written, so that `007` and 64-bit ids survive. */
export class RawJson {
  constructor(readonly text: string) {}

  static of(tensor: Tensor): RawJson {
    return new RawJson(Buffer.concat(new JsonWriter().tensor(tensor).take()).toString());
  }
}

/** The values of a record that feed no input, such as its id. They are carried over to its result. */
export type Carried = readonly (readonly [name: string, value: unknown])[];

export interface BatchRequest {
  readonly url: string;
  readonly body: unknown;
}

export interface BatchResponse {
  readonly status: number;
  readonly body: object;
}

/** What a record in OpenAI's batch format holds in place of tensors. Each part is there once it is known. */
export interface BatchLine {
  customId?: unknown;
  request?: BatchRequest;
  response?: BatchResponse;
}

/** One row of a data file. It holds `inputs`, a `batchLine` or a `failure`. */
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
  batchLine?: BatchLine;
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
  readonly partitions?: Partitions;
  /** The line that reading has reached. */
  line: number;
}

/** A bad value, with the name of its column. */
export class ColumnError extends TensorlaneError {
  constructor(
    readonly column: string,
    message: string,
  ) {
    super('invalid', message);
  }
}

/** Whether the data is at fault, so that trying again cannot help. */
export function isBadData(error: unknown): boolean {
  return ['invalid', 'too-large', 'unsupported'].includes(kindOf(error));
}

/** Marks the record as failed if the data is at fault, and rethrows any other error. */
export function fail(record: InputRecord, error: unknown): void {
  if (!isBadData(error)) throw error;
  const column = error instanceof ColumnError ? error.column : undefined;
  record.failure = { message: messageOf(error), column };
}

/** Looks at bytes that may be cut off, or in another format. Gives nothing if `read` throws. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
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

/** What the model gave for one record. */
export interface Prediction {
  /** Tensors that may hold neighbouring records too. */
  readonly outputs: NamedTensors;
  readonly row: number;
  /** Whether the record's text was longer than the model reads. */
  readonly truncated?: boolean;
}

/** Turns a shard's results into bytes, which `joinResults` makes into a file. */
export interface ResultWriter {
  /** Throws an `invalid` error, having written nothing, if this format cannot hold the prediction. */
  add(number: number, record: InputRecord, prediction: Prediction): void;
  /** Called when every record failed, so that a format with a schema can take it from the result of a sample record. */
  describe?(sample: Prediction | undefined): void;
  /** Converts a failed record's carried values for its error line, if this format keeps them as they were stored. */
  readable?(record: InputRecord): Carried;
  /** Bytes that are ready to be taken. */
  readonly length: number;
  /** Gives the bytes that are ready, and with `last` also those that were held back. */
  take(last: boolean): Uint8Array[];
}

/** The outputs that results hold: those that `model.yaml` lists, or else all. */
export function wantedOutputs({ outputs }: Signature, config: ModelConfig): readonly TensorSpec[] {
  const listed = outputs.filter(({ name }) => config.outputs?.includes(name));
  return listed.length > 0 ? listed : outputs;
}
