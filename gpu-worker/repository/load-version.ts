/** Loads one version: downloads it, places it on the GPU or the CPU, and warms it up. */

import { isAbsolute, join, normalize, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { invalid, kindOf, messageOf, quote, TensorlaneError, withFullStop } from '../../contracts/errors.ts';
import type { GpuAllowance, GpuOptions, Model, RamAllowance, TensorModel } from '../backends/backend.ts';
import { backendOf, detectModel, loadModel } from '../backends/load-model.ts';
import { hasHandlers, noteMisplacedHandlers } from '../backends/python/sagemaker.ts';
import { type ModelConfig, mergeConfigs, withoutRollout } from '../config/model-config.ts';
import { stepSettings } from '../config/processing-config.ts';
import { readTritonConfigJson, toTritonJson } from '../config/triton/read-config.ts';
import { checkRoomToStart, findGpu, hasGpu } from '../platform/gpu/driver.ts';
import { GpuHealth } from '../platform/gpu/health.ts';
import { createLogger, type Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import { startThreadAhead } from '../platform/offload.ts';
import { loadServable, type ServableOptions } from '../servable/load-servable.ts';
import { type Answer, checkAnswers, percent, recordAnswers } from '../servable/precision-check.ts';
import type { Servable } from '../servable/servable.ts';
import { loadEnsemble, type StepSource } from './ensemble.ts';
import type { FoundModel, FoundVersion } from './layout.ts';
import { ramAllowance } from './memory-budget.ts';
import { ModelFolder } from './model-folder.ts';
import { checkDefaults, readYamlIn } from './read-config.ts';
import type { DiskCache } from './stores/disk-cache.ts';
import { storeOf } from './stores/open-store.ts';
import { totalBytes } from './stores/store.ts';

/** Cards from Ampere on round the operands of float32 products to TF32. */
const FIRST_WITH_TF32 = 8;

/** A larger model seldom takes images so tiny that they need no thread, and loads for long enough to start one meanwhile. */
const LARGE_MODEL_BYTES = 8 * 2 ** 20;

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
  /** Goes over `config` and the version's own settings. */
  readonly overrides?: ModelConfig;
  /** A folder whose files count as lying beside the versions, ahead of those that do. */
  readonly overlay?: string;
  /** Told of each file that the settings name, such as a list of classes, whether or not it exists. */
  readonly onRead?: (path: string) => void;
  /** Told of the bytes of each such file that exists. */
  readonly onFound?: (path: string, bytes: Buffer) => void;
  /** Runs the part that takes CPU and memory, once the files are on this machine. */
  readonly inTurn?: (load: () => Promise<Servable>) => Promise<Servable>;
  readonly ram?: RamAllowance;
  /** Makes room on the GPU for `load`, and measures what it takes. */
  readonly withinGpuBudget?: (load: (allowance?: GpuAllowance) => Promise<Servable>) => Promise<Servable>;
}

/** A load whose files are on this machine, in `directory`. */
interface Load extends LoadOrder, LoadContext {
  /** The model and version, for the log. */
  readonly title: string;
  readonly directory: string;
  readonly folder: ModelFolder;
  readonly gpuHealth: GpuHealth;
}

/** Takes one version from its store to the point where it has been warmed up and can take calls. */
export async function loadVersion(order: LoadOrder, context: LoadContext): Promise<Servable> {
  const { version, inTurn = (load) => load() } = order;
  const config = mergeConfigs(order.config, await ownConfigOf(version), order.overrides);
  const store = await storeOf(version.location);
  // Where no backend knows the folder, all of it is fetched, so that the error can say what it holds.
  const { filename, runCode } = config.load ?? {};
  const { files } =
    detectModel(version.files, { filename: version.filename ?? filename, runCode }) ?? version;
  const { directory, release } = await store.checkOut(version.location, files, context.cache);
  const { gpuHealth = new GpuHealth({ required: false }) } = context;
  const title = `${order.model.name} version ${version.version}`;
  if (config.exported) context.log.info(`${title}: ${config.exported.note}`);
  if (config.quantize && !config.exported?.int8)
    context.log.warn(
      `${title}: precision int8 is ignored, since this version was not quantized. Push it again`,
    );
  const folder = new ModelFolder({ ...order, directory, cache: context.cache });
  const releaseAll = (): Promise<void> => folder.release().finally(release);
  try {
    const servable = await inTurn(() =>
      place({ ...context, ...order, config, title, directory, folder, gpuHealth }),
    );
    servable.onClose(releaseAll);
    return servable;
  } catch (error) {
    await releaseAll();
    // Users know where they put the model, not where it was downloaded to.
    const message = messageOf(error).replaceAll(directory, () => version.location);
    throw new TensorlaneError(kindOf(error), message, { cause: error });
  }
}

/** Settings that travel with one version, such as its class names. */
async function ownConfigOf(version: FoundVersion): Promise<ModelConfig | undefined> {
  const config = await readYamlIn(version);
  if (config === undefined || isDeepStrictEqual(config, withoutRollout(config))) return config;
  throw invalid(
    `The model.yaml in ${version.location} sets versions, labels, canary, shadow, pinned, preload, memory_mb or capture. ` +
      'Those concern the whole model: move them to a model.yaml beside the version folders.',
  );
}

/** Loads and warms up a version on the GPU or, with no options for one, on the CPU. */
async function prepare(load: Load, gpu?: GpuOptions, options?: Partial<ServableOptions>): Promise<Servable> {
  const { model: found, version, directory, metrics } = load;
  const log = options?.log ?? load.log;
  const readFrom = async (folders: (string | undefined)[], path: string): Promise<Buffer | undefined> => {
    load.onRead?.(normalize(path));
    for (const folder of folders) {
      const bytes = folder === undefined ? undefined : await readInside(folder, path);
      if (bytes === undefined) continue;
      load.onFound?.(normalize(path), bytes);
      return bytes;
    }
    return undefined;
  };
  const beside = [load.overlay, found.location];
  // Where one file of a folder was named, only that file has been downloaded.
  const own = [directory, version.filename && version.location];
  if (load.config.image !== undefined && totalBytes(version.files) > LARGE_MODEL_BYTES) startThreadAhead();
  const model = await loadIntoRuntime({ ...load, log }, gpu);
  if (hasHandlers(found.files) && load.config.load?.runCode !== false) noteMisplacedHandlers(model);
  const config = await completeConfig(load, model);
  const servable = await loadServable(model, {
    ...options,
    log,
    metrics,
    name: found.name,
    version: version.version,
    directory,
    config,
    read: (path) => readFrom([...own, ...beside], path),
    readBeside: async (path) => (await readFrom(beside, path)) ?? missing(found, path),
  });
  try {
    await checkDefaults(withSettingsAsInputs(servable), [version, found], log);
    return servable;
  } catch (error) {
    await servable.close();
    throw error;
  }
}

/** A generator's optional inputs are its sampling settings, which take defaults as other models' inputs do. */
function withSettingsAsInputs({
  model,
  config,
  signatures,
}: Servable): Pick<Servable, 'config' | 'signatures'> {
  if (model.kind !== 'generator') return { config, signatures };
  const whole = [...signatures].map(([name, signature]) => {
    const inputs = [...signature.inputs, ...(signature.optionalInputs ?? [])];
    return [name, { ...signature, inputs }] as const;
  });
  return { config, signatures: new Map(whole) };
}

function loadIntoRuntime(load: Load, gpu?: GpuOptions): Promise<Model> {
  const { model, version, config, directory, log, catalog } = load;
  if (config.triton?.steps && catalog) return loadEnsemble(model.name, config.triton, catalog);
  const { opLibraries, filename, ...options } = config.load ?? {};
  return loadModel(version.filename ? join(directory, version.filename) : directory, {
    ...options,
    log,
    gpu,
    version: { name: model.name, number: version.version, directory },
    modelFolder: () => load.folder.path(),
    memoryBytes: config.memoryBytes,
    ram: load.ram ?? ramAllowance(),
    task: config.task,
    parameters: config.parameters,
    steps: stepSettings(config),
    tritonConfig: config.triton && toTritonJson({ ...config.triton.message, name: model.name }),
    filename: version.filename ? undefined : filename,
    opLibraries: opLibraries?.map((library) => resolve(directory, library)),
  });
}

/** Adds what a model has said of itself in `auto_complete_config`. Closes a model whose additions are refused. */
async function completeConfig({ config, model: { name } }: Load, model: Model): Promise<ModelConfig> {
  if (model.kind !== 'tensor' || model.tritonConfig === undefined) return config;
  try {
    const { triton, batching } = readTritonConfigJson(JSON.stringify(model.tritonConfig), {
      name,
      source: 'auto_complete_config',
    });
    // Here `instance_group` counts processes, and the model knows how many calls keep them busy.
    return { ...config, triton, batching: { ...batching, ...config.batching, concurrency: undefined } };
  } catch (error) {
    await model.close();
    throw error;
  }
}

async function readInside(folder: string, path: string): Promise<Buffer | undefined> {
  const inside = normalize(path);
  if (isAbsolute(inside) || inside.split('/').includes('..'))
    throw invalid(`${quote(path)} must be a path inside the model's folder.`);
  return (await storeOf(folder)).read(`${folder}/${inside}`);
}

function missing({ location }: FoundModel, path: string): never {
  throw new TensorlaneError('not-found', `${location}/${path} does not exist.`);
}

/** Gives the version, warmed up, on the GPU or the CPU. It never moves to the CPU without saying so. */
async function place(load: Load): Promise<Servable> {
  const { title, config, gpuHealth: health, log, withinGpuBudget = (loadIt) => loadIt() } = load;
  // An ensemble's steps have each been placed already.
  if (config.triton?.steps) return prepare(load);
  const wantsGpu = health.required || (process.env.TENSORLANE_CUDA !== '0' && (await hasGpu()));
  if (wantsGpu && config.device !== 'cpu') {
    try {
      return await withinGpuBudget((allowance) => loadOnGpu(load, allowance));
    } catch (cause) {
      if (kindOf(cause) !== 'device' && kindOf(cause) !== 'busy') throw cause;
      const reason = withFullStop(messageOf(cause));
      const advice = kindOf(cause) === 'device' ? ' "tensorlane doctor" checks the GPU.' : '';
      if (health.required) {
        const remedy = 'To serve it from the CPU, set "device: cpu" in its model.yaml.';
        throw new TensorlaneError(kindOf(cause), `${reason}${advice} ${remedy}`, { cause });
      }
      log.warn(`${title} runs on the CPU, which is far slower. ${reason}${advice}`);
    }
  }
  if (config.precision === 'fp16')
    log.info(`${title}: precision fp16 is for a GPU. A CPU computes in float32`);
  return prepare(load);
}

async function loadOnGpu(load: Load, allowance: GpuAllowance | undefined): Promise<Servable> {
  const { title, config, gpuHealth: health, log } = load;
  const card = await findGpu();
  if (card !== undefined) checkRoomToStart(card);
  const { precision = 'tf32' } = config;
  const gpu: GpuOptions = { health, precision, allowance };
  const mayUseTf32 =
    process.env.NVIDIA_TF32_OVERRIDE !== '0' &&
    (card?.computeCapability ?? FIRST_WITH_TF32) >= FIRST_WITH_TF32;
  if (precision === 'fp32' && mayUseTf32) return prepare(load, gpu, { check: refuseTf32 });
  if (precision !== 'fp16') return prepare(load, gpu);

  // The two are loaded in turn, so that a model need not fit twice.
  let answers: readonly Answer[] = [];
  const record: ServableOptions['check'] = async (model, calls) => {
    answers = await recordAnswers(model, calls);
  };
  const trial = { check: record, isTemporary: true, log: createLogger({ format: 'text', level: 'silent' }) };
  const full = await prepare(load, { ...gpu, precision: 'tf32' }, trial);
  await full.close();
  return prepare(load, gpu, {
    check: async (model) => {
      const difference = percent(await checkAnswers(model, answers));
      log.info(`${title}: at fp16, ${answers.length} trial answers are within ${difference} of float32's`);
    },
  });
}

async function refuseTf32(model: TensorModel): Promise<void> {
  if (backendOf(model)?.canDisableTf32) return;
  throw new TensorlaneError(
    'precondition',
    'model.yaml: precision is fp32, but TensorFlow turns TF32 off only for a whole process. ' +
      "Set NVIDIA_TF32_OVERRIDE=0 in the worker's environment, or remove the setting.",
  );
}
