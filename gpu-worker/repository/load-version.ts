import { isAbsolute, join, normalize, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import type { GpuOptions, Model } from '../backends/backend.ts';
import { detectModel, loadModel } from '../backends/load-model.ts';
import { type ModelConfig, mergeConfigs, withoutRollout } from '../config/model-config.ts';
import { GpuHealth } from '../platform/gpu/health.ts';
import type { Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import { loadServable, type ServableOptions } from '../servable/load-servable.ts';
import type { Servable } from '../servable/servable.ts';
import { checkDefaults } from './check-defaults.ts';
import { loadEnsemble, type StepSource } from './ensemble.ts';
import type { FoundModel, FoundVersion } from './layout.ts';
import { type Prepare, place, type WithinGpuBudget } from './placement.ts';
import { readYamlIn } from './read-config.ts';
import type { DiskCache } from './stores/disk-cache.ts';
import { storeOf } from './stores/open-store.ts';

export interface LoadContext {
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly cache: DiskCache;
  /** A worker's. Without one, a model that cannot use the GPU runs on the CPU. */
  readonly gpuHealth?: GpuHealth;
  /** Where an ensemble finds its steps. */
  readonly catalog?: StepSource;
}

export interface LoadOrder {
  readonly model: FoundModel;
  readonly version: FoundVersion;
  readonly config: ModelConfig;
  /** A folder whose files count as lying beside the versions, ahead of those that do. */
  readonly overlay?: string;
  /** Told of each file that the settings name, such as a list of classes, whether or not it exists. */
  readonly onRead?: (path: string) => void;
  /** Told of the bytes of each such file that exists. */
  readonly onFound?: (path: string, bytes: Buffer) => void;
  /** Runs the part that takes CPU and memory, once the files are on this machine. */
  readonly inTurn?: (load: () => Promise<Servable>) => Promise<Servable>;
  readonly withinGpuBudget?: WithinGpuBudget;
}

/** Takes one version from its store to the point where it has been warmed up and can take calls. */
export async function loadVersion(order: LoadOrder, context: LoadContext): Promise<Servable> {
  const { version, inTurn = (load) => load() } = order;
  const config = mergeConfigs(order.config, await ownConfigOf(version));
  const store = await storeOf(version.location);
  // Where no backend knows the folder, all of it is fetched, so that the error can say what it holds.
  const { files } =
    detectModel(version.files, { filename: version.filename ?? config.load?.filename }) ?? version;
  const { directory, release } = await store.checkOut(version.location, files, context.cache);
  try {
    const servable = await inTurn(() => prepareAndPlace({ ...order, config }, directory, context));
    servable.onClose(release);
    return servable;
  } catch (error) {
    release();
    // Users know where they put the model, not where it was downloaded to.
    const message = messageOf(error).replaceAll(directory, () => version.location);
    throw new TensorlaneError(kindOf(error), message, { cause: error });
  }
}

/** Settings that travel with one version, such as its class names. */
async function ownConfigOf(version: FoundVersion): Promise<ModelConfig | undefined> {
  const config = await readYamlIn(version);
  if (config === undefined || isDeepStrictEqual(config, withoutRollout(config))) return config;
  throw new TensorlaneError(
    'invalid',
    `The model.yaml in ${version.location} sets versions, labels, canary, shadow, pinned, preload or memory_mb. ` +
      'Those concern the whole model: move them to a model.yaml beside the version folders.',
  );
}

function prepareAndPlace(order: LoadOrder, directory: string, context: LoadContext): Promise<Servable> {
  const { model, version, config, withinGpuBudget = (load) => load() } = order;
  const prepareOn: Prepare = (gpu, options) => prepare(order, directory, gpu, { ...context, ...options });
  return place(prepareOn, {
    title: `${model.name} version ${version.version}`,
    // An ensemble's steps have each been placed already.
    config: config.triton?.steps ? { device: 'cpu' } : config,
    health: context.gpuHealth ?? new GpuHealth({ required: false }),
    withinBudget: withinGpuBudget,
    log: context.log,
  });
}

async function prepare(
  order: LoadOrder,
  directory: string,
  gpu: GpuOptions | undefined,
  context: LoadContext & Partial<ServableOptions>,
): Promise<Servable> {
  const { model: found, version, config } = order;
  const readFrom = async (folders: (string | undefined)[], path: string): Promise<Buffer | undefined> => {
    order.onRead?.(normalize(path));
    for (const folder of folders) {
      const bytes = folder === undefined ? undefined : await readInside(folder, path);
      if (bytes === undefined) continue;
      order.onFound?.(normalize(path), bytes);
      return bytes;
    }
    return undefined;
  };
  const beside = [order.overlay, found.location];
  // Where one file of a folder was named, only that file has been downloaded.
  const own = [directory, version.filename && version.location];
  const servable = await loadServable(await loadIntoRuntime(order, directory, gpu, context), {
    ...context,
    name: found.name,
    version: version.version,
    directory,
    config,
    read: (path) => readFrom([...own, ...beside], path),
    readBeside: async (path) => (await readFrom(beside, path)) ?? missing(found, path),
  });
  try {
    await checkDefaults(servable, [version, found], context.log);
    return servable;
  } catch (error) {
    await servable.close();
    throw error;
  }
}

function loadIntoRuntime(
  { model, version, config }: LoadOrder,
  directory: string,
  gpu: GpuOptions | undefined,
  { log, catalog }: LoadContext,
): Promise<Model> {
  if (config.triton?.steps && catalog) return loadEnsemble(model.name, config.triton, catalog);
  const { opLibraries, filename, ...options } = config.load ?? {};
  return loadModel(version.filename ? join(directory, version.filename) : directory, {
    ...options,
    log,
    gpu,
    filename: version.filename ? undefined : filename,
    opLibraries: opLibraries?.map((library) => resolve(directory, library)),
  });
}

async function readInside(folder: string, path: string): Promise<Buffer | undefined> {
  const inside = normalize(path);
  if (isAbsolute(inside) || inside.split('/').includes('..')) {
    throw new TensorlaneError('invalid', `${quote(path)} must be a path inside the model's folder.`);
  }
  return (await storeOf(folder)).read(`${folder}/${inside}`);
}

function missing({ location }: FoundModel, path: string): never {
  throw new TensorlaneError('not-found', `${location}/${path} does not exist.`);
}
