import type { LoadOptions, Precision } from '../backends/backend.ts';
import type { BatchSettings } from './batch-settings.ts';
import type { ProcessingConfig } from './processing-config.ts';
import type { ServingConfig } from './serving-config.ts';
import type { TritonConfig } from './triton/triton-config.ts';

export type VersionPolicy =
  | { readonly kind: 'latest'; readonly count: number }
  | { readonly kind: 'all' }
  | { readonly kind: 'specific'; readonly versions: readonly number[] };

/** A new version that proves itself before it becomes the default one. */
export interface TrialConfig {
  /** A canary answers its share of the calls. A shadow gets a copy of them, and its answers are dropped. */
  readonly mode: 'canary' | 'shadow';
  /** The first version to go on trial. A later one takes its place. */
  readonly version: number;
  readonly percent: number;
  /** Past this share of failures, among at least `minRequests` calls, the version is rolled back. */
  readonly maxErrorPercent: number;
  readonly minRequests: number;
}

/** Which versions are in memory and which of them gets a call. A change here loads no version again. */
export interface RolloutConfig {
  readonly versions?: VersionPolicy;
  readonly labels?: Readonly<Record<string, number>>;
  readonly trial?: TrialConfig;
  /** Never evicted to make room for another model. */
  readonly pinned?: boolean;
  /** Whether to load before the first call, if there is room. */
  readonly preload?: boolean;
  /** What one version takes once loaded, where the size of its files is a poor guide. */
  readonly memoryBytes?: number;
}

/** A model's settings, whichever file they came from. */
export interface ModelConfig extends RolloutConfig, ServingConfig, ProcessingConfig {
  readonly batch?: BatchSettings;
  /** What `config.pbtxt` says beyond the settings above. */
  readonly triton?: TritonConfig;
  readonly load?: Omit<LoadOptions, 'log' | 'gpu'>;
  /** `auto` is the GPU where there is one. @default 'auto' */
  readonly device?: 'auto' | 'cpu';
  /** @default 'tf32' */
  readonly precision?: Precision;
  /** Whether to replay `assets.extra/tf_serving_warmup_requests`, and how often. Once by default; 0 is never. */
  readonly warmUpIterations?: number;
}

/** Later layers go over earlier ones. Within `batching` and `load` they do so key by key. */
export function mergeConfigs(...layers: readonly (ModelConfig | undefined)[]): ModelConfig {
  let merged: ModelConfig = {};
  for (const layer of layers) {
    const { batching, load, ...rest } = layer ?? {};
    merged = {
      ...merged,
      ...defined(rest),
      ...(batching && { batching: { ...merged.batching, ...defined(batching) } }),
      ...(load && { load: { ...merged.load, ...defined(load) } }),
    };
  }
  return merged;
}

/** The settings that a loaded version has built in. */
export function withoutRollout(config: ModelConfig): ModelConfig {
  const { versions, labels, trial, pinned, preload, memoryBytes, ...rest } = config;
  return rest;
}

/** Leaves out what is not set, so that it hides nothing when this config is laid over another. */
export function defined<T extends object>(settings: T): T {
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined)) as T;
}
