import type { IntegerRange } from '../tensor/signature.ts';

export interface BatchingConfig {
  /** @default true, wherever rows are independent */
  readonly enabled?: boolean;
  /** The owner's word that no row depends on another, which the probe then does not question. @default false */
  readonly independentRows?: boolean;
  /** Whether runs are padded to a few sizes, or those sizes. @default true on a GPU */
  readonly buckets?: boolean | readonly number[];
  /** Sizes at which a run starts with no further delay, and to which it is cut when more rows wait. */
  readonly preferredSizes?: readonly number[];
  /** The most rows in one run. Larger calls are split. @default 256, and fewer where rows are large */
  readonly maxBatchSize?: number;
  /** How long a call may wait for others while the model is idle. @default 0 */
  readonly maxDelayMs?: number;
  /** Calls that may wait. Past that, they are refused at once. @default LIMITS.queuedCalls */
  readonly maxQueuedCalls?: number;
  /** A call that would wait longer than this is refused at once. @default LIMITS.queueSeconds */
  readonly maxQueueMs?: number;
  /** Keeps runs small enough to answer within this time, while the load allows it. @default 2000 on a CPU */
  readonly latencyTargetMs?: number;
  /** Runs at once. @default what the backend advises */
  readonly concurrency?: number;
}

/** The part of a model's settings that governs how a loaded version is called. */
export interface ServingConfig {
  readonly batching?: BatchingConfig;
  /** The signature for calls that name none. */
  readonly signature?: string;
  /** The outputs for calls that name none. */
  readonly outputs?: readonly string[];
  /** For inputs that a JSON instance leaves out or gives as `null`, one instance's value. */
  readonly defaults?: Readonly<Record<string, unknown>>;
  /** By input, the integers that it may hold. */
  readonly inputRanges?: Readonly<Record<string, IntegerRange>>;
  /** What to do with keys of an instance that are no input. @default 'refuse' */
  readonly extraKeys?: 'refuse' | 'ignore';
  /** What to do with instances of different shapes in one request. @default 'refuse' */
  readonly raggedInstances?: 'refuse' | 'group';
  /** Writes NaN and the infinities as quoted strings, which `JSON.parse` accepts. @default false */
  readonly strictJson?: boolean;
}
