import type { NamedTensors } from '../../tensor/tensor.ts';
import type { Carried, InputRecord } from '../records.ts';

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
  /** For a format with a schema, when there is no result to take it from: what a made-up record gave, if anything. */
  describe?(sample: Prediction | undefined): void;
  /** For a format that carries values as they were stored: those of a failed record, as its error should show them. */
  readable?(record: InputRecord): Carried;
  /** Bytes that are ready to be taken. */
  readonly length: number;
  /** `last` also gives what was being held back. */
  take(last: boolean): Uint8Array[];
}
