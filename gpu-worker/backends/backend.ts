import { availableParallelism } from 'node:os';
import { quoteAll } from '../../contracts/errors.ts';
import type { GpuHealth } from '../platform/gpu/health.ts';
import type { Logger } from '../platform/log.ts';
import type { PythonNeeds } from '../platform/python/requirements.ts';
import type { Signature, TensorSpec } from '../tensor/signature.ts';
import type { NamedTensors } from '../tensor/tensor.ts';
import type { GenerationEvent, GenerationRequest, GenerationSettings } from './generation/request.ts';

export type { GenerationEvent, GenerationRequest };

/** What a GPU computes in. `tf32` is float32, except that cards with TF32 use it for matrix products. */
export type Precision = 'tf32' | 'fp32' | 'fp16';

/** What the budget of GPU memory lets a runtime grow to. */
export interface GpuAllowance {
  readonly modelBytes: number;
  /** For all the models of the serving process's TensorFlow, which share one pool. Its first load sets the size. */
  readonly tensorFlowBytes: number;
  /** The card's free and total memory as the load begins. */
  readonly freeBytes: number;
  readonly totalBytes: number;
}

export interface GpuOptions {
  readonly health: GpuHealth;
  readonly precision: Precision;
  /** Without an allowance, the model may take all free memory. */
  readonly allowance?: GpuAllowance;
}

/** The budget of the machine's memory, for a model that learns only from its files how much it will take. */
export interface RamAllowance {
  /** For all models together. */
  readonly budgetBytes: number;
  /** The most that this one could have. */
  readonly maxBytes: number;
  /** Evicts other models until there is room for so much, and charges it in place of the estimate. */
  reserve(bytes: number): Promise<void>;
}

export interface LoadOptions {
  readonly log: Logger;
  /** Absent for the CPU. A load on the GPU rejects as `device` if the GPU fails, and as `busy` if it is full. */
  readonly gpu?: GpuOptions;
  /** Chooses among a SavedModel's graphs. */
  readonly tags?: readonly string[];
  /** Threads that one run may use on the CPU. By default the backend chooses. */
  readonly threads?: number;
  /** How many processes hold a model in Python. By default that follows the load. */
  readonly processes?: number;
  /** Shared libraries that hold custom ops. */
  readonly opLibraries?: readonly string[];
  /** The model's file inside a version folder, where it has none of the usual names. */
  readonly filename?: string;
  /** Serves an ONNX list of maps as a tensor. Otherwise it is left out, where the model has other outputs. */
  readonly mapOutputs?: boolean;
  /**
   * Whether to run the Python code that lies beside a model of another format, or in its archive. By default it runs
   * unless release 0.1.0 served that format.
   */
  readonly runCode?: boolean;
  /** How long one run of a model in Python may take, or a generator's engine may be silent. */
  readonly maxRunSeconds?: number;
  /** What a model in Python may grow to. */
  readonly memoryBytes?: number;
  /** What model.yaml says of a Hugging Face repository: its task, and keyword arguments for its pipeline. */
  readonly task?: string;
  readonly parameters?: Readonly<Record<string, unknown>>;
  /** The steps of model.yaml by name, for a model that does its own processing. */
  readonly steps?: object;
  readonly ram?: RamAllowance;
  /** For a text generator. */
  readonly generation?: GenerationSettings;
  /** The version that is being loaded, with its own folder on this machine. */
  readonly version?: { readonly name: string; readonly number: number; readonly directory: string };
  /** Inputs and outputs from a config file, for formats that name none themselves. */
  readonly declared?: { readonly inputs: readonly TensorSpec[]; readonly outputs: readonly TensorSpec[] };
  /** The `config.pbtxt`, if there is one, as the JSON that Triton gives a backend: every field is spelled out. */
  readonly tritonConfig?: object;
  /** Brings the model's whole folder to this machine, with this version under its number, and gives its path. */
  readonly modelFolder?: () => Promise<string>;
}

/** A model in a runtime's memory. No method blocks the event loop. */
export type Model = TensorModel | TextGenerator;

interface ModelBase {
  /** The name of the backend that runs it, or `ensemble`. It is for people to read: code asks `backendOf`. */
  readonly format: string;
  /** Where it runs, for the log: `CPU`, or a text that starts with `GPU`. */
  readonly device: string;
  /** What it is for, by Hugging Face's name for the task, where its files say: `text-generation`, for one. */
  readonly task?: string;
  /** For its status: what its files hold that it does not use, each with the remedy. */
  readonly ignored?: readonly string[];

  /** Frees the model. The caller has let its runs finish. */
  close(): Promise<void>;
}

/** A model that writes text. Its own engine joins the sequences, so the worker's batcher has no part in it. */
export interface TextGenerator extends ModelBase {
  readonly kind: 'generator';
  /** How many sequences the engine works on at once. Further ones wait inside it. */
  readonly maxSequences: number;
  /** The most tokens in one sequence, prompt and answer together. */
  readonly contextTokens?: number;
  /** Whether it has a chat template, without which it takes no `messages`. */
  readonly chats?: boolean;

  /** Throws `busy` if recent answers show that a live request would wait longer than this for its turn. */
  checkWait?(maxWaitMs: number): void;

  /**
   * Gives the answer in pieces, and then one `end`. A request that it cannot honor in full is refused with a
   * `GenerationRefusal`. The work stops when `signal` aborts, or when the reader stops.
   */
  generate(request: GenerationRequest, signal: AbortSignal): AsyncIterable<GenerationEvent>;
}

/** What a request of the Open Inference Protocol holds beside its tensors. */
export interface RequestDetails {
  readonly id: string;
  /** `null` stands for a list or an object. */
  readonly parameters: ReadonlyMap<string, string | number | boolean | null>;
  /** Told of the parameters that the model puts in its response, if there are any. */
  readonly onResponse?: (parameters: ResponseParameters) => void;
}

export type ResponseParameters = Readonly<Record<string, string | number | boolean>>;

/** A model that maps tensors to tensors. The worker batches its calls. */
export interface TensorModel extends ModelBase {
  readonly kind: 'tensor';
  /** Whether it only calls other models, which batch and compute for it. */
  readonly isEnsemble?: boolean;
  /** By output, the names of its classes, where the model brings its own. */
  readonly labels?: Readonly<Record<string, readonly string[]>>;
  readonly tags: readonly string[];
  readonly signatures: ReadonlyMap<string, Signature>;
  /** A SavedModel's serialized `SignatureDef`s, those for TensorFlow's own use included. */
  readonly signatureDefs?: ReadonlyMap<string, Uint8Array>;
  /** How many runs at once put the device to good use. More are still safe. It may change with the load. */
  readonly concurrency: number;
  /** The outputs that `mapOutputs` would add. */
  readonly withheldOutputs?: readonly string[];
  /** The functions of a `model.py` beside it, which go before and after its default signature. */
  readonly functions?: ModelFunctions;
  /** For a model that completes its own `config.pbtxt`, the result, as Triton's JSON. */
  readonly tritonConfig?: object;
  /** Whether each bucket of `run` takes its own copy of the weights, so that buckets should be few. */
  readonly copiesPerBucket?: boolean;

  /**
   * Computes the named outputs. The caller has checked names and types; shapes are the graph's to refuse,
   * with a `TensorlaneError` of kind `invalid`. Rejects as `busy` if memory runs out. `bucket` is the number of
   * rows, if the caller pads its batches to a few fixed sizes. `details` are for a signature that `takesDetails`.
   */
  run(
    signature: Signature,
    inputs: NamedTensors,
    outputs: readonly string[],
    bucket?: number,
    details?: RequestDetails,
  ): Promise<NamedTensors>;

  /** How many runs past `concurrency` may wait inside it, so that it does not idle while each answer travels. */
  runsAhead?(joinsCalls: boolean): number;

  /** Told how long each call waited for its run, by a model that can then raise its `concurrency`. */
  noteWait?(waitedMs: number): void;

  /** Registers a warm-up, which runs whenever the model is loaded on the GPU again after its host process ended. */
  onReload?(warmUp: () => Promise<void>): void;
}

/** The owner's own steps around a model. Closing the model frees them. */
export interface ModelFunctions {
  /** Turns instances, each as JSON text, into inputs. With `asJson` it gives JSON again, for a model that takes that. */
  preprocess?(instances: readonly Uint8Array[], asJson: boolean): Promise<readonly PreprocessedRows[]>;
  /** Turns each row of the outputs into JSON text. Every output has a row for each instance. */
  postprocess?(outputs: NamedTensors): Promise<readonly Uint8Array[]>;
}

/** Instances for which `preprocess` gave values of the same names, types and shapes. */
export interface PreprocessedRows {
  /** Where each stood among the instances. */
  readonly rows: readonly number[];
  /** In the types that the code gave them. A bare value has the empty name, and `None` is a bool tensor of no elements. */
  readonly values: NamedTensors;
}

/** What the log and a model's status say of its `withheldOutputs`. */
export function withheldNote(outputs: readonly string[]): string {
  return `Output ${quoteAll(outputs)} is ignored. To get it too, set "load: {map_outputs: true}" in model.yaml.`;
}

export function isOnGpu({ device }: Pick<Model, 'device'>): boolean {
  return device.startsWith('GPU');
}

/** A file in a listing of a version's folder. */
export interface ListedFile {
  /** From that folder, with `/` between its parts. */
  readonly path: string;
  readonly sizeBytes: number;
}

/** `filename` reaches a backend in normal form, and `.` stands for the listed folder itself. */
export type DetectOptions = Pick<LoadOptions, 'filename' | 'runCode'>;

/** What a backend would load from a listing, and what that would need. */
export interface Candidate<File extends ListedFile = ListedFile> {
  /** The backend's name. A loaded model's `format` may differ, as for an archive or a renamed file. */
  readonly backend: string;
  /** The model's own file or folder in the listing. */
  readonly path: string;
  /** What to fetch: every listed file that the load may read. */
  readonly files: readonly File[];
  /** Estimates. `gpuBytes` applies only if it is loaded on a GPU. */
  readonly memory: { readonly hostBytes: number; readonly gpuBytes: number };
  /** Empty for a format that is recognized only to be refused. */
  readonly devices: readonly ('cpu' | 'gpu')[];
  /** The serving process's TensorFlow, whose models share one pool of GPU memory, or a host process. */
  readonly runsIn: 'tensorflow' | 'host';

  /** What `push` must lock, if the load starts Python. It reads a local copy of `files`. */
  pythonNeeds?(directory: string, options: LoadOptions): Promise<PythonNeeds | undefined>;

  /** The path of any code among `files` that the load would not run. It reads a local copy of them. */
  ignoredCode?(directory: string): Promise<string | undefined>;

  /** Loads it from a local copy of `files`, or rejects with a message that says what is missing or wrong. */
  load(directory: string, options: LoadOptions): Promise<Model>;
}

/** A setting of model.yaml that only some formats have a use for. */
export type Setting = 'tags' | 'op_libraries' | 'threads' | 'processes' | 'precision';

/** Recognizes and loads one format of model. */
export interface Backend {
  /** Also the `format` of its models. */
  readonly name: string;
  /** Those that it honors. A load warns of any other that is set. */
  readonly settings?: readonly Setting[];
  /** Whether it can turn TF32 off for one model, as precision `fp32` asks. */
  readonly canDisableTf32?: boolean;
  /** What Triton's model config calls the format. */
  readonly triton?: {
    readonly platform: string;
    readonly backend?: string;
    readonly default_model_filename?: string;
  };

  /** Goes by names and sizes alone, so that it can be asked before anything is downloaded. */
  detect<File extends ListedFile>(
    files: readonly File[],
    options: DetectOptions,
  ): Candidate<File> | undefined;
}

/** A GPU computes one run at a time, and a second waits so that it never idles. More would only split the batches. */
export const GPU_RUNS_AT_ONCE = 2;

/**
 * How many runs of `threads` threads each keep the cores busy. It is at least two, so that the device has its next
 * batch while the last one's answers are being sent.
 */
export function runsAtOnce(threads: number, cores: number = availableParallelism()): number {
  return Math.min(8, Math.max(2, Math.floor(cores / threads)));
}
