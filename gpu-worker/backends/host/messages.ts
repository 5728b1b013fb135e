import type { Failure } from '../../../contracts/errors.ts';
import type { LoadOptions, Precision, TensorModel } from '../backend.ts';

export interface ModelSource extends Pick<LoadOptions, 'threads' | 'mapOutputs'> {
  readonly format: TensorModel['format'];
  readonly path: string;
  /** These two are for a host on the GPU. */
  readonly precision?: Precision;
  readonly gpuBytes?: number;
}

export interface ModelFacts
  extends Pick<TensorModel, 'device' | 'signatures' | 'concurrency' | 'copiesPerBucket' | 'withheldOutputs'> {
  /** What the load assumed or left out. */
  readonly warnings: readonly string[];
}

export interface RunRequest {
  readonly outputs: readonly string[];
  readonly bucket: number | undefined;
  /** How many runs of this model the process may have in hand, this one among them. */
  readonly atOnce: number;
}

/** What a host process is asked. A run's inputs and outputs travel beside its messages. */
export type HostRequest =
  /** Compute the known answers on the GPU. */
  | { readonly action: 'check' }
  | { readonly action: 'load'; readonly model: number; readonly source: ModelSource }
  | ({ readonly action: 'run'; readonly model: number } & RunRequest)
  | { readonly action: 'close'; readonly model: number };

/** Requests and replies travel with a number, since runs may end in any order. */
export type Numbered<Message> = Message & { readonly number: number };

/** Only a load has facts, and only a run has warnings beside them. */
export type HostReply = { readonly facts?: ModelFacts; readonly warnings?: readonly string[] } | Failure;
