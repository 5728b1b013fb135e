/** What the writers of results have in common. */

import type { ModelConfig } from '../config/model-config.ts';
import type { Signature, TensorSpec } from '../tensor/signature.ts';
import type { NamedTensors } from '../tensor/tensor.ts';
import { foldName } from './columns.ts';
import type { Carried, InputRecord } from './records.ts';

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

/** An output never takes the name of a carried or partition column, such as the true `y` beside the predicted one. */
export function distinctName(name: string, carried: readonly string[]): string {
  return carried.some((other) => foldName(other) === foldName(name))
    ? distinctName(`${name}_predicted`, carried)
    : name;
}
