import { quoteAll } from '../../contracts/errors.ts';
import type { GpuHealth } from '../platform/gpu/health.ts';
import type { Logger } from '../platform/log.ts';
import type { Signature, TensorSpec } from '../tensor/signature.ts';
import type { NamedTensors } from '../tensor/tensor.ts';

export type ModelFormat = 'savedmodel' | 'graphdef' | 'onnx' | 'tfjs' | 'keras' | 'ensemble';

/** What a GPU computes in. `tf32` is float32, but for the products on cards that have TF32. */
export type Precision = 'tf32' | 'fp32' | 'fp16';

/** What the budget of GPU memory lets a runtime grow to. */
export interface GpuAllowance {
  readonly modelBytes: number;
  /** For all the models of the serving process's TensorFlow, which share one pool. Its first load fixes it. */
  readonly tensorFlowBytes: number;
  /** The card's, as the load begins. */
  readonly freeBytes: number;
  readonly totalBytes: number;
}

export interface GpuOptions {
  readonly health: GpuHealth;
  readonly precision: Precision;
  /** Without one, the model may take all that is free. */
  readonly allowance?: GpuAllowance;
}

export interface LoadOptions {
  readonly log: Logger;
  /** Loads the model on the GPU, or rejects as `device`, or as `busy` if it does not fit. Otherwise it is the CPU. */
  readonly gpu?: GpuOptions;
  /** Chooses among a SavedModel's graphs. */
  readonly tags?: readonly string[];
  /** Threads that one run may use on the CPU. By default the backend chooses. */
  readonly threads?: number;
  /** Shared libraries that hold custom ops. */
  readonly opLibraries?: readonly string[];
  /** The model's file inside a version folder, where it has none of the usual names. */
  readonly filename?: string;
  /** Serves an ONNX list of maps as a tensor. Otherwise it is left out, where the model has other outputs. */
  readonly mapOutputs?: boolean;
  /** Inputs and outputs from a config file, for formats that name none themselves. */
  readonly declared?: { readonly inputs: readonly TensorSpec[]; readonly outputs: readonly TensorSpec[] };
}

/** A model in a runtime's memory. No method blocks the event loop. */
export type Model = TensorModel | TextGenerator;

interface ModelBase {
  readonly format: ModelFormat;
  /** Where it runs, for the log: `CPU`, or a text that starts with `GPU`. */
  readonly device: string;

  /** Frees the model. The caller has let its runs finish. */
  close(): Promise<void>;
}

export interface GenerationRequest {
  readonly prompt: string;
  readonly maxTokens?: number;
  readonly temperature?: number;
  readonly stop?: readonly string[];
}

export type GenerationEvent =
  | { readonly type: 'text'; readonly text: string }
  | {
      readonly type: 'end';
      readonly reason: 'stop' | 'length';
      readonly promptTokens: number;
      readonly completionTokens: number;
    };

/** A model that writes text. Its own engine joins the sequences, so the worker's batcher has no part in it. */
export interface TextGenerator extends ModelBase {
  readonly kind: 'generator';
  /** How many sequences the engine works on at once. Further ones wait inside it. */
  readonly maxSequences: number;

  /** Gives `text` events and then one `end`. The work stops when `signal` aborts, or when the reader stops. */
  generate(request: GenerationRequest, signal: AbortSignal): AsyncIterable<GenerationEvent>;
}

/** A model that maps tensors to tensors. The worker batches its calls. */
export interface TensorModel extends ModelBase {
  readonly kind: 'tensor';
  /** By output, the names of its classes, where the model brings its own. */
  readonly labels?: Readonly<Record<string, readonly string[]>>;
  readonly tags: readonly string[];
  readonly signatures: ReadonlyMap<string, Signature>;
  /** How many runs at once put the device to good use. More are still safe. */
  readonly concurrency: number;
  /** The outputs that `mapOutputs` would add. */
  readonly withheldOutputs?: readonly string[];
  /** Whether each bucket takes a copy of the weights, so that there should be few. */
  readonly copiesPerBucket?: boolean;

  /**
   * Computes the named outputs. The caller has checked names and types; shapes are the graph's to refuse,
   * with a `TensorlaneError` of kind `invalid`. Rejects as `busy` if memory runs out. `bucket` is the number of
   * rows, where that is one of a few which will come again and again.
   */
  run(
    signature: Signature,
    inputs: NamedTensors,
    outputs: readonly string[],
    bucket?: number,
  ): Promise<NamedTensors>;

  /** For a model that can lose its process: `warmUp` is to be run once it is back on the GPU in another. */
  onReload?(warmUp: () => Promise<void>): void;
}

/** What the log and a model's status say of its `withheldOutputs`. */
export function withheldNote(outputs: readonly string[]): string {
  return `Output ${quoteAll(outputs)} is ignored. To get it too, set "load: {map_outputs: true}" in model.yaml.`;
}

export function isOnGpu({ device }: Pick<TensorModel, 'device'>): boolean {
  return device.startsWith('GPU');
}

export interface Backend {
  /** The model that this backend would load from `path`, a version folder or a model's own file or folder. */
  find(path: string): Promise<string | undefined>;

  /** Loads what `find` found, or rejects with a message that says what is missing or wrong. */
  load(path: string, options: LoadOptions): Promise<TensorModel>;
}
