import { type Command, InvalidArgumentError, Option } from 'commander';
import type { Environment } from '../../contracts/wiring.ts';
import type { RepositorySettings, TfServingSettings } from '../../gpu-worker/index.ts';
import { port, wholeNumber, yesOrNo } from './shared.ts';

/** What `tensorflow_model_server`'s flags and its image's variables ask for. */
export interface TfServingFlags {
  /** Whether the command line is that server's, on which `--port` is for gRPC. */
  readonly inUse: boolean;
  readonly restPort?: number | false;
  readonly repository: Pick<RepositorySettings, 'models' | 'defaults' | 'pollSeconds'>;
  readonly settings: TfServingSettings;
  readonly allowsAnyOrigin: boolean;
  readonly gpuShare?: string;
  /** One sentence to log for each flag that was given and has no effect. */
  readonly ignored: readonly string[];
}

const text = (value: string): string => value;
/** A negative number of seconds turns polling off, as 0 does. */
const seconds = (value: string): number =>
  /^-?\d+(\.\d+)?$/.test(value) ? Math.max(0, Number(value)) : wholeNumber(value);

/** Each flag's parser, and its help if it is a usual one. */
const FLAGS = {
  rest_api_port: [port, 'the REST port; --port is then the gRPC port'],
  model_name: [text, 'the name of the one model (default: "default")'],
  model_base_path: [text, 'its folder of versions'],
  model_config_file: [text, 'a models.config that lists the models'],
  model_config_file_poll_wait_seconds: [seconds, 'how often to read it again'],
  file_system_poll_wait_seconds: [seconds, 'how often to look for new versions'],
  batching_parameters_file: [text, 'limits for the batcher'],
  monitoring_config_file: [text, "where to serve TensorFlow Serving's metrics"],
  enable_batching: [yesOrNo],
  ssl_config_file: [text],
  grpc_socket_path: [text],
  rest_api_timeout_in_ms: [wholeNumber],
  rest_api_enable_cors_support: [yesOrNo],
  enable_serialization_as_tensor_content: [yesOrNo],
  enable_model_warmup: [yesOrNo],
  num_request_iterations_for_warmup: [wholeNumber],
  saved_model_tags: [text],
  tensorflow_session_parallelism: [wholeNumber],
  tensorflow_intra_op_parallelism: [wholeNumber],
  per_process_gpu_memory_fraction: [fraction],
} as const;

type Flags = { readonly [Name in keyof typeof FLAGS]?: ReturnType<(typeof FLAGS)[Name][0]> };

/** These tune TensorFlow Serving's insides, or make it stricter than we are. */
const IGNORED: readonly string[] =
  `rest_api_num_threads num_load_threads num_unload_threads max_num_load_retries
  load_retry_interval_micros flush_filesystem_caches tensorflow_inter_op_parallelism tensorflow_session_config_file
  platform_config_file grpc_channel_arguments grpc_max_threads enable_grpc_healthcheck_service use_alts_credentials
  enable_per_model_batching_parameters allow_version_labels_for_unavailable_models prefer_tflite_model
  enable_signature_method_name_check remove_unused_fields_from_bundle_metagraph num_tflite_pools
  num_tflite_interpreters_per_pool xla_cpu_compilation_enabled xla_gpu_compilation_enabled enable_profiler
  thread_pool_factory_config_file mixed_precision skip_initialize_tpu`.split(/\s+/);

export function addTfServingFlags(command: Command): void {
  for (const [name, [parse, help]] of Object.entries<readonly [(value: string) => unknown, string?]>(FLAGS)) {
    const option = new Option(`--${name} ${parse === yesOrNo ? '[boolean]' : '<value>'}`, help).argParser(
      parse,
    );
    command.addOption(option.hideHelp(help === undefined).helpGroup("TensorFlow Serving's options:"));
  }
  for (const name of IGNORED) command.addOption(new Option(`--${name} [value]`).hideHelp());
}

/** `env` stands in for the flags only where nothing else names a model. */
export function readTfServingFlags(command: Command, env: Environment): TfServingFlags {
  const flags = command.opts<Flags>();
  const given = (name: string): boolean => command.getOptionValue(name) !== undefined;
  const fromImage = Boolean(env.MODEL_BASE_PATH || env.MODEL_NAME);
  const imageModel = env.MODEL_NAME || 'model';
  const name = flags.model_name ?? (fromImage ? imageModel : 'default');
  const location =
    flags.model_base_path ?? (fromImage ? `${env.MODEL_BASE_PATH || '/models'}/${imageModel}` : undefined);

  const threads = flags.tensorflow_intra_op_parallelism || flags.tensorflow_session_parallelism;
  const tags = flags.saved_model_tags?.split(',');
  const warmUpIterations =
    flags.enable_model_warmup === false ? 0 : flags.num_request_iterations_for_warmup || undefined;
  return {
    inUse: fromImage || ['model_base_path', 'model_config_file', 'rest_api_port'].some(given),
    restPort: flags.rest_api_port === 0 ? false : (flags.rest_api_port ?? (fromImage ? 8501 : undefined)),
    repository: {
      models: location === undefined || flags.model_config_file ? [] : [{ name, location }],
      pollSeconds: flags.file_system_poll_wait_seconds,
      defaults: {
        ...((threads || tags) && { load: { threads, tags } }),
        ...(warmUpIterations !== undefined && { warmUpIterations }),
        ...(flags.enable_batching === false && { batching: { enabled: false } }),
      },
    },
    settings: {
      modelConfigFile: flags.model_config_file,
      modelConfigPollSeconds: flags.model_config_file_poll_wait_seconds,
      batchingFile: flags.enable_batching === false ? undefined : flags.batching_parameters_file,
      monitoringFile: flags.monitoring_config_file,
      sslFile: flags.ssl_config_file,
      grpcSocketPath: flags.grpc_socket_path,
      restTimeoutMs: flags.rest_api_timeout_in_ms,
      answerAsTensorContent: flags.enable_serialization_as_tensor_content,
    },
    allowsAnyOrigin: flags.rest_api_enable_cors_support === true,
    gpuShare: flags.per_process_gpu_memory_fraction,
    ignored: IGNORED.filter(given).map((flag) => `--${flag} has no effect here`),
  };
}

function fraction(value: string): string {
  if (Number(value) >= 0 && Number(value) <= 1) return value;
  throw new InvalidArgumentError('It must be from 0 to 1.');
}
