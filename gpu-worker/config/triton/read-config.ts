import protobuf, { type Type } from 'protobufjs';
import { invalid, kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { LoadOptions } from '../../backends/backend.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import { type BatchingConfig, defined, type ModelConfig, type VersionPolicy } from '../model-config.ts';
import { fromJsonForm } from '../text-format/json-form.ts';
import { parseTextFormat } from '../text-format/parse.ts';
import { backendIn, checkMessage, checkSupported, ignoredSettings, orderSteps } from './check-config.ts';
import { fromConfigType } from './data-types.ts';
import modelConfigProto from './model-config.proto';
import type { ConfigMessage, TensorMessage } from './triton-config.ts';

/** What Triton calls the model's file: by backend, and for FIL by the parameter `model_type`. */
const DEFAULT_FILENAMES: ReadonlyMap<string, string> = new Map([
  ['python', 'model.py'],
  ['pytorch', 'model.pt'],
  ['fil xgboost', 'xgboost.model'],
  ['fil xgboost_json', 'xgboost.json'],
  ['fil xgboost_ubj', 'xgboost.ubj'],
  ['fil lightgbm', 'model.txt'],
]);

let parsedType: Type | undefined;

/** The type of `config.pbtxt`, parsed on first use. */
export function configType(): Type {
  parsedType ??= protobuf
    .parse(modelConfigProto, { keepCase: true })
    .root.resolveAll()
    .lookupType('ModelConfig');
  return parsedType;
}

/** A config as Triton prints it for clients and backends: with every field, but no message that is not set. */
export function toTritonJson(message: ConfigMessage): object {
  const type = configType();
  const spelledOut = type.toObject(type.fromObject(message), {
    defaults: true,
    longs: Number,
    enums: String,
  });
  return JSON.parse(JSON.stringify(spelledOut, (_, value) => value ?? undefined));
}

export interface ConfigOrigin {
  /** The model's name. */
  readonly name: string;
  /** The file's path or URL, for messages. */
  readonly source: string;
}

/** Reads a `config.pbtxt`. What it says of the model itself is checked once that is loaded, by `withTritonConfig`. */
export function readTritonConfig(file: string | Uint8Array, origin: ConfigOrigin): ModelConfig {
  return fromMessage(parseTextFormat(configType(), file, origin.source), origin);
}

/** Reads the same settings as JSON, which is how a request to load a model carries them. */
export function readTritonConfigJson(text: string, origin: ConfigOrigin): ModelConfig {
  if (text.length > MODEL_LIMITS.configBytes) {
    throw new TensorlaneError('too-large', `${origin.source} is over ${MODEL_LIMITS.configBytes} bytes`);
  }
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (cause) {
    throw new TensorlaneError('invalid', `${origin.source} is not JSON: ${messageOf(cause)}`, { cause });
  }
  return fromMessage(fromJsonForm(configType(), json, origin.source), origin);
}

function fromMessage(message: ConfigMessage, { name, source }: ConfigOrigin): ModelConfig {
  try {
    checkMessage(message, name);
    checkSupported(message);
    const steps = message.ensemble_scheduling && orderSteps(message, name);
    return defined({
      versions: versionPolicy(message),
      batching: batching(message),
      signature: parameter(message, 'TF_SIGNATURE_DEF'),
      outputs: message.output?.length ? message.output.map((output) => output.name as string) : undefined,
      load: loadOptions(message),
      device: isForCpu(message) ? 'cpu' : undefined,
      triton: defined({ message, steps, ignored: ignoredSettings(message, name) }),
    });
  } catch (cause) {
    throw new TensorlaneError(kindOf(cause), `${source}: ${messageOf(cause)}`, { cause });
  }
}

function versionPolicy({ version_policy: policy }: ConfigMessage): VersionPolicy | undefined {
  if (policy?.all) return { kind: 'all' };
  if (policy?.specific) return { kind: 'specific', versions: policy.specific.versions ?? [] };
  return policy?.latest && { kind: 'latest', count: policy.latest.num_versions || 1 };
}

function isForCpu({ instance_group: groups = [] }: ConfigMessage): boolean {
  return groups.length > 0 && groups.every(({ kind }) => kind === 'KIND_CPU');
}

function batching(message: ConfigMessage): BatchingConfig {
  const { max_batch_size: maxBatchSize, instance_group: groups = [] } = message;
  const dynamic = message.dynamic_batching ?? {};
  const preferred = [...new Set(dynamic.preferred_batch_size)].sort((a, b) => a - b);
  const counted = groups.some(({ count = 0 }) => count > 0);
  return defined({
    enabled: maxBatchSize === 0 ? false : undefined,
    // Triton starts a run as soon as it has a preferred size, and takes the largest that it can.
    maxBatchSize: preferred.at(-1) || maxBatchSize || undefined,
    preferredSizes: preferred.length > 1 ? preferred : undefined,
    maxDelayMs: (dynamic.max_queue_delay_microseconds ?? 0) / 1000 || undefined,
    maxQueuedCalls: dynamic.default_queue_policy?.max_queue_size || undefined,
    concurrency: counted ? groups.reduce((sum, { count = 1 }) => sum + Math.max(1, count), 0) : undefined,
  });
}

function loadOptions(message: ConfigMessage): ModelConfig['load'] {
  const backend = backendIn(message);
  const threads =
    parameter(message, 'TF_NUM_INTRA_THREADS') ??
    parameter(message, 'intra_op_thread_count') ??
    (backend === 'pytorch' ? parameter(message, 'INTRA_OP_THREAD_COUNT') : undefined);
  if (threads !== undefined && !/^\d{1,4}$/.test(threads)) {
    throw invalid(`the thread count in parameters is ${quote(threads)}, not a whole number`);
  }
  const format = backend === 'fil' ? `fil ${parameter(message, 'model_type')}` : backend;
  return defined({
    filename: message.default_model_filename || DEFAULT_FILENAMES.get(format),
    runCode: backend === 'python' || undefined,
    tags: parameter(message, 'TF_GRAPH_TAG')?.split(','),
    threads: Number(threads) || undefined,
    opLibraries: message.model_operations?.op_library_filename,
    declared: declaredTensors(message),
  });
}

/** The inputs and outputs as the model itself sees them, if the file says all there is to say of them. */
export function declaredTensors(message: ConfigMessage): LoadOptions['declared'] {
  const { input = [], output = [], max_batch_size: maxBatchSize } = message;
  const isWhole = ({ data_type, dims }: TensorMessage): boolean =>
    Boolean(fromConfigType(data_type) && dims?.length);
  if (input.length === 0 || output.length === 0 || ![...input, ...output].every(isWhole)) return undefined;

  const specOf = ({ name, data_type, dims, reshape }: TensorMessage): TensorSpec => {
    const shape = (reshape ? reshape.shape : dims) ?? [];
    const dtype = fromConfigType(data_type);
    return { name, dtype, shape: maxBatchSize ? [-1, ...shape] : shape } as TensorSpec;
  };
  return { inputs: input.map(specOf), outputs: output.map(specOf) };
}

function parameter({ parameters }: ConfigMessage, key: string): string | undefined {
  return parameters?.[key]?.string_value || undefined;
}
