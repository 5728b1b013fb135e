import type { TensorModel } from '../backends/backend.ts';
import type { ModelConfig } from '../config/model-config.ts';
import type { Signature } from '../tensor/signature.ts';
import type { NamedTensors } from '../tensor/tensor.ts';

export interface InferenceCall {
  readonly signature: Signature;
  readonly inputs: NamedTensors;
  /** The outputs to compute. By default, those that the model's config names, or else all. */
  readonly outputs?: readonly string[];
  /** `live` calls go ahead of `background` ones (jobs, shadow traffic), and only they count as requests. */
  readonly priority?: 'live' | 'background';
  /** Past so many rows like these, a run gains nothing. The model's own `maxBatchSize` comes first. */
  readonly usefulRows?: number;
  /** Keeps a trial, or a further piece of a call that is counted already, out of the counts of requests. */
  readonly uncounted?: boolean;
  /** Told of the rows whose text was longer than the model reads, and was cut. */
  readonly onTruncated?: (rows: readonly number[]) => void;
  /** A call that is aborted before its run starts is dropped. */
  readonly signal?: AbortSignal;
}

export interface Duration {
  count: number;
  totalMs: number;
}

/** Totals since the version was loaded. */
export interface ServableStatistics {
  readonly succeeded: Duration;
  readonly failed: Duration;
  readonly queued: Duration;
  readonly computed: Duration;
  /** Runs of the model, by their number of rows. */
  readonly runs: Map<number, Duration>;
  rows: number;
  /** Calls that are waiting or running now. */
  pending: number;
  /** Milliseconds since the epoch, or 0. */
  lastCallAt: number;
}

/**
 * One version of one model, ready for calls. Every protocol, batch job and command ends at `infer`.
 * It is a plain object, so `{ ...servable, infer }` wraps it.
 */
export interface Servable {
  readonly name: string;
  readonly version: number;
  /** The version's files on this machine. */
  readonly directory: string;
  readonly config: ModelConfig;
  readonly model: TensorModel;
  /** What callers may name. Choose one with `chooseSignature`. */
  readonly signatures: ReadonlyMap<string, Signature>;
  /** The signatures whose rows are independent, so that calls to them may be joined and split. */
  readonly batched: ReadonlySet<string>;
  /** Whether runs are padded to a few sizes, so that texts should be padded to a few lengths. */
  readonly usesBuckets: boolean;
  /** For its status: what the model's files hold or ask for that its answers do not follow, with the remedy. */
  readonly ignored: readonly string[];
  readonly statistics: ServableStatistics;

  /** Checks names and types, waits its turn, and runs. A call that fails, fails alone. Large outputs are loans. */
  readonly infer: (call: InferenceCall) => Promise<NamedTensors>;

  /** Throws `busy` if a live call would be refused now. Asked first, it saves decoding that call. */
  readonly checkRoom: () => void;

  /** Counts a live request that was refused before it became a call, as one that cannot be decoded is. */
  readonly countRefusal: (error: unknown) => void;

  /** A call of each shape that was answered before `warmUp`: a model's warm-up requests, and samples of its steps. */
  readonly loadCalls: () => readonly Pick<InferenceCall, 'signature' | 'inputs'>[];

  /** The last step of a load. Chooses the buckets, if it uses any, and runs each at the shapes of `loadCalls`. */
  readonly warmUp: () => Promise<void>;

  /** Has `close` also run this, once the model is freed. */
  readonly onClose: (cleanUp: () => unknown) => void;

  /** Lets accepted calls finish, then frees the model. */
  readonly close: () => Promise<void>;
}
