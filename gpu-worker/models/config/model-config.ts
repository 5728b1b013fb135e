import type { LoadOptions } from '../../backends/backend.ts';
import type { ServingConfig } from '../../scheduling/serving-config.ts';

export type VersionPolicy =
  | { readonly kind: 'latest'; readonly count: number }
  | { readonly kind: 'all' }
  | { readonly kind: 'specific'; readonly versions: readonly number[] };

/** A model's settings, whichever file they came from. */
export interface ModelConfig extends ServingConfig {
  readonly versions?: VersionPolicy;
  readonly labels?: Readonly<Record<string, number>>;
  readonly load?: Omit<LoadOptions, 'log'>;
  /** Whether to replay `assets.extra/tf_serving_warmup_requests`, and how often. Once by default; 0 is never. */
  readonly warmUpIterations?: number;
}
