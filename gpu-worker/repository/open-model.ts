import { invalid, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { Logger } from '../platform/log.ts';
import { type Metrics, NO_METRICS } from '../platform/metrics.ts';
import type { Servable } from '../servable/servable.ts';
import { describeEmpty, type FoundModel, findModels, isUploading } from './layout.ts';
import { type LoadOrder, loadVersion } from './load-version.ts';
import { bytesFromEnvironment } from './memory-budget.ts';
import { readModelConfig, stepsOf, versionsOf } from './read-config.ts';
import { openRepository } from './repository.ts';
import { planVersions } from './rollout/plan.ts';
import { NO_DECISIONS } from './rollout/record.ts';
import { DiskCache } from './stores/disk-cache.ts';
import { normalizeLocation } from './stores/store.ts';

export interface ModelChoice {
  /** Chooses among the models of a repository. Any other location's model is called this. */
  readonly name?: string;
  readonly version?: number;
  readonly label?: string;
}

export interface OpenModelOptions extends ModelChoice {
  readonly log: Logger;
  readonly metrics?: Metrics;
}

let cache: DiskCache | undefined;

/**
 * Loads one version from a folder, a file or an `s3://` URL, for the caller to `close`. With no version or
 * label it is the one that a server would choose, but no older one stands in if that fails.
 */
export async function openModel(location: string, options: OpenModelOptions): Promise<Servable> {
  return openChosen(await chooseVersion(location, options), options);
}

export async function openChosen(
  chosen: LoadOrder,
  { log, metrics = NO_METRICS }: OpenModelOptions,
): Promise<Servable> {
  cache ??= new DiskCache(bytesFromEnvironment('TENSORLANE_MODEL_CACHE_MB'));
  const steps = stepsOf(chosen.config);
  if (steps === undefined) return loadVersion(chosen, { log, metrics, cache });

  // An ensemble's steps are its neighbours in the repository.
  const roots = [chosen.model.location.replace(/\/[^/]*$/, '')];
  const settings = { roots, models: [], explicit: steps, pollSeconds: 0 };
  const catalog = await openRepository(settings, { log, metrics });
  try {
    const servable = await loadVersion(chosen, { log, metrics, cache, catalog });
    servable.onClose(() => catalog.stop());
    return servable;
  } catch (error) {
    await catalog.stop();
    throw error;
  }
}

/** Finds what `openModel` would load, and reads its settings. */
async function chooseVersion(place: string, choice: ModelChoice): Promise<LoadOrder> {
  const location = normalizeLocation(place);
  const found = await findModel(location, choice.name);
  const config = await readModelConfig(found);
  const model = { ...found, name: choice.name ?? found.name };
  const versions = versionsOf(model, config).filter((version) => !isUploading(version));
  const numbers = versions.map(({ version }) => version);
  if (numbers.length === 0) throw new TensorlaneError('not-found', describeEmpty(model));

  const labels = new Map(Object.entries(config.labels ?? {}));
  if (choice.label !== undefined && !labels.has(choice.label)) {
    const known = `Its labels: ${quoteAll(labels.keys())}.`;
    throw invalid(`${location} has no label ${quote(choice.label)}. ${known}`);
  }
  const named = choice.label === undefined ? choice.version : labels.get(choice.label);
  const wanted = named ?? planVersions(numbers, config, NO_DECISIONS).stable ?? numbers[0];
  const version = versions.find((each) => each.version === wanted);
  if (version !== undefined) return { model, version, config };
  const known = `Its versions: ${numbers.slice(0, 20).join(', ')}.`;
  throw new TensorlaneError('not-found', `${location} has no version ${wanted}. ${known}`);
}

/** The only model at a location, or the one of a repository that is called `name`. */
export async function findModel(location: string, name: string | undefined): Promise<FoundModel> {
  const models = await findModels({ location });
  const chosen = models.length === 1 ? models[0] : models.find((model) => model.name === name);
  if (chosen !== undefined) return chosen;
  const [first] = models;
  if (first === undefined) {
    const formats = 'a SavedModel, a frozen graph, an ONNX file, a TF.js model.json or a Keras .h5 file';
    throw new TensorlaneError(
      'not-found',
      `No model is at ${location}. Name ${formats}, or a folder of versions.`,
    );
  }
  const names = models.map((model) => model.name);
  throw invalid(
    `${location} holds several models: ${quoteAll(names, 20)}. Name one, as in ${first.location}.`,
  );
}
