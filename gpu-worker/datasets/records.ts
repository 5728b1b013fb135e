import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { Servable } from '../servable/servable.ts';
import { JsonWriter } from '../tensor/json/writer.ts';
import type { Signature } from '../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../tensor/tensor.ts';
import type { ByteCursor } from './byte-cursor.ts';
import type { ByteSource } from './byte-source.ts';
import { type Framing, readFrames } from './frames.ts';
import type { OutputFormat, Shard } from './layout.ts';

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

/** What goes with a record to its result, by name. */
export type Carried = readonly (readonly [name: string, value: unknown])[];

/** A record holds either `inputs` or a `failure`. */
export interface InputRecord {
  line?: number;
  carried?: Carried;
  /** Tensors that may hold neighbouring records too. */
  inputs?: NamedTensors;
  /** Its row in `inputs`. Absent when they are a whole request, to be run as it is. */
  row?: number;
  /** What a request names for itself. */
  signature?: Signature;
  outputs?: readonly string[];
  failure?: { readonly message: string; readonly column?: string };
}

export type Records = AsyncIterable<readonly InputRecord[]>;

/** What a format needs to read one shard. */
export interface ShardReading {
  readonly servable: Pick<Servable, 'config' | 'signatures' | 'batched'>;
  readonly signature: Signature;
  readonly shard: Shard;
  readonly source: ByteSource;
  /** Over the shard's bytes. */
  readonly cursor: ByteCursor;
  /** What the results will be, since some formats keep what others must convert. */
  readonly output: OutputFormat;
  /** The line that reading has reached. */
  line: number;
}

/** A bad value, and where in its row it stands. */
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

/** Marks the record as failed if the error is its own, and throws any other. */
export function fail(record: InputRecord, error: unknown): void {
  if (!isBadData(error)) throw error;
  record.failure = {
    message: messageOf(error),
    column: error instanceof ColumnError ? error.column : undefined,
  };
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
