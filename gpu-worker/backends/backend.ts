import type { Logger } from '../telemetry/log.ts';
import type { Signature, TensorSpec } from '../tensor/signature.ts';
import type { NamedTensors } from '../tensor/tensor.ts';

export type ModelFormat = 'savedmodel' | 'graphdef' | 'onnx' | 'tfjs' | 'keras' | 'ensemble';

export interface LoadOptions {
  readonly log: Logger;
  /** Chooses among a SavedModel's graphs. */
  readonly tags?: readonly string[];
  /** Threads that one run may use on the CPU. By default the backend chooses. */
  readonly threads?: number;
  /** Shared libraries that hold custom ops. */
  readonly opLibraries?: readonly string[];
  /** The model's file inside a version folder, where it has none of the usual names. */
  readonly filename?: string;
  /** Inputs and outputs from a config file, for formats that name none themselves. */
  readonly declared?: { readonly inputs: readonly TensorSpec[]; readonly outputs: readonly TensorSpec[] };
}

/** A model in a runtime's memory. No method blocks the event loop. */
export interface LoadedModel {
  readonly format: ModelFormat;
  /** Where it runs, for the log: `CPU`, or a text that starts with `GPU`. */
  readonly device: string;
  readonly tags: readonly string[];
  readonly signatures: ReadonlyMap<string, Signature>;
  /** How many runs at once put the device to good use. More are still safe. */
  readonly concurrency: number;

  /**
   * Computes the named outputs. The caller has checked names and types; shapes are the graph's to refuse,
   * with a `TensorlaneError` of kind `invalid`.
   */
  run(signature: Signature, inputs: NamedTensors, outputs: readonly string[]): Promise<NamedTensors>;

  /** Frees the model. The caller has let its runs finish. */
  close(): Promise<void>;
}

export interface Backend {
  /** The model that this backend would load from `path`, a version folder or a model's own file or folder. */
  find(path: string): Promise<string | undefined>;

  /** Loads what `find` found, or rejects with a message that says what is missing or wrong. */
  load(path: string, options: LoadOptions): Promise<LoadedModel>;
}
