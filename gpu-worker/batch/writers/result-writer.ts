import type { NamedTensors } from '../../tensor/tensor.ts';
import type { InputRecord } from '../readers/records.ts';

/** What the model gave for one record. */
export interface Prediction {
  /** Tensors that may hold neighbouring records too. */
  readonly outputs: NamedTensors;
  readonly row: number;
}

/** Turns a shard's results into bytes, which `joinResults` makes into a file. */
export interface ResultWriter {
  /** Throws an `invalid` error, having written nothing, if this format cannot hold the prediction. */
  add(number: number, record: InputRecord, prediction: Prediction): void;
  /** Bytes that are ready to be taken. */
  readonly length: number;
  /** `last` also gives what was being held back. */
  take(last: boolean): Uint8Array[];
}
