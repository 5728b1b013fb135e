import type { ModelConfig } from './config/model-config.ts';

/** A model named outright, as by `--model_name` or an entry of `models.config`. */
export interface NamedModel {
  readonly name: string;
  /** A folder or `s3://` URL that holds version folders, or is the model itself. */
  readonly location: string;
  /** Goes over what the model's own config file says. */
  readonly overrides?: Partial<ModelConfig>;
}

/** Plain data, so that it can cross from the supervisor to the serving process. */
export interface RepositorySettings {
  /** Folders or `s3://` URLs. Each is a repository of models, one model's folder, or a model itself. */
  readonly roots: readonly string[];
  readonly models: readonly NamedModel[];
  /** Goes under what each model's own config file says. */
  readonly defaults?: Partial<ModelConfig>;
  /** Seconds between looks for changes; 0 looks once. The default depends on the kind of store. */
  readonly pollSeconds?: number;
  /** Triton's explicit control mode: only these models load, until a client asks for others. `*` is all. */
  readonly explicit?: readonly string[];
  /** What loaded models may take together before the least recently used is evicted. */
  readonly memoryBudgetBytes?: number;
  readonly diskCacheBytes?: number;
}
