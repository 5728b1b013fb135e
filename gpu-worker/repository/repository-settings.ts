import { MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { quote } from '../../contracts/errors.ts';
import { readModelSources } from '../../contracts/fleet/model-sources.ts';
import type { WorkerWiring } from '../../contracts/wiring.ts';
import type { ModelConfig } from '../config/model-config.ts';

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
  /** The same for the memory of the GPU. */
  readonly gpuBudgetBytes?: number;
  readonly diskCacheBytes?: number;
  /** By default, `models` in the per-user cache. */
  readonly diskCacheFolder?: string;
}

type Environment = Readonly<Record<string, string | undefined>>;

/** The repository in a deployment's own bucket. */
export function deploymentRoot(bucket: string): string {
  return `s3://${bucket}/${MODELS_PREFIX.slice(0, -1)}`;
}

/** What a worker of a deployment serves. */
export function fleetRepositorySettings(wiring: WorkerWiring, env: Environment): RepositorySettings {
  const { repositories, models } = readModelSources(env);
  return {
    roots: [deploymentRoot(wiring.bucket), ...repositories],
    models: Object.entries(models).map(([name, location]) => ({ name, location })),
  };
}

/** The budgets that the environment sets, for settings that give none. */
export function budgetsFrom(
  env: Environment,
): Pick<RepositorySettings, 'memoryBudgetBytes' | 'gpuBudgetBytes' | 'diskCacheBytes'> {
  const bytes = (name: string): number | undefined => {
    const value = env[name];
    if (!value) return undefined;
    if (/^[1-9]\d{0,8}$/.test(value)) return Number(value) * 2 ** 20;
    throw new Error(`${name} is ${quote(value)}, but must be a whole number of MiB, such as 8192.`);
  };
  return {
    memoryBudgetBytes: bytes('TENSORLANE_MODEL_MEMORY_MB'),
    gpuBudgetBytes: bytes('TENSORLANE_GPU_MEMORY_MB'),
    diskCacheBytes: bytes('TENSORLANE_MODEL_CACHE_MB'),
  };
}
