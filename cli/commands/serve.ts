import { type Command, InvalidArgumentError, Option } from 'commander';
import { invalid } from '../../contracts/errors.ts';
import { isHubReference } from '../../contracts/hub-reference.ts';
import {
  importSupervisor,
  type LogSettings,
  type NamedModel,
  type WorkerSettings,
} from '../../gpu-worker/index.ts';
import { type HubOptions, hubOptions } from '../flags/hub.ts';
import { collect, port, wholeNumber, yesOrNo } from '../flags/shared.ts';
import { addTfServingFlags, readTfServingFlags, type TfServingFlags } from '../flags/tf-serving.ts';
import { addTritonFlags, readTritonFlags, type TritonSettings } from '../flags/triton.ts';
import { localModelsApart } from '../hub/model-argument.ts';

const { supervise } = await importSupervisor();

interface Options extends HubOptions {
  readonly port?: number;
  readonly grpcPort?: number;
  readonly host?: string;
  readonly model?: readonly NamedModel[];
  readonly corsOrigin?: readonly string[];
  readonly logLevel: LogSettings['level'];
  readonly logFormat?: string;
  readonly drainSeconds: number;
  readonly hangSeconds: number;
}

const HTTP_PORT = 8501;
const GRPC_PORT = 8500;

export function define(command: Command): void {
  const option = (flags: string, help: string, variable: string): Option =>
    new Option(flags, help).env(variable);
  command
    .description("Serve models over TensorFlow Serving's APIs, the Open Inference Protocol and OpenAI's API.")
    .argument(
      '[locations...]',
      'a folder, file or s3:// URL with one model or a repository of them, or hf://ORG/NAME',
    )
    .option('--model <name=location>', 'a model under a name of your choice (repeatable)', namedModel)
    .option('--port <port>', `the REST port (default: ${HTTP_PORT})`, port)
    .option('--grpc-port <port>', `the gRPC port (default: ${GRPC_PORT})`, port)
    .addOption(option('--host <address>', 'where to listen (default: 127.0.0.1)', 'TENSORLANE_HOST'))
    .option('--cors-origin <origin>', 'let pages from this origin call; * is any (repeatable)', collect)
    .addOption(
      option('--log-level <level>', 'the least to log', 'TENSORLANE_LOG_LEVEL')
        .choices(['debug', 'info', 'warn', 'error', 'silent'])
        .default('info'),
    )
    .addOption(
      // The last two are Triton's names for text.
      option(
        '--log-format <format>',
        'text or json (default: text, and json in a fleet)',
        'TENSORLANE_LOG_FORMAT',
      ).choices(['text', 'json', 'default', 'ISO8601']),
    )
    .addOption(
      option('--drain-seconds <seconds>', 'time to finish work after SIGTERM', 'TENSORLANE_DRAIN_SECONDS')
        .argParser(wholeNumber)
        .default(90),
    )
    .addOption(
      option('--hang-seconds <seconds>', 'a run that takes longer has hung', 'TENSORLANE_HANG_SECONDS')
        .argParser(wholeNumber)
        .default(900),
    )
    .addHelpText('after', '\nThe other flags of tensorflow_model_server and tritonserver are accepted too.')
    .action(serve);
  hubOptions(command);
  addTfServingFlags(command);
  addTritonFlags(command);
}

async function serve(locations: readonly string[], options: Options, command: Command): Promise<void> {
  const { env } = process;
  const inFleet = Boolean(env.TENSORLANE_BUCKET);
  const triton = readTritonFlags(command);
  const named = options.model ?? [];
  const roots = [...locations, ...triton.repository.roots];
  const tfServing = readTfServingFlags(command, roots.length + named.length === 0 && !inFleet ? env : {});
  const models = [...named, ...tfServing.repository.models];
  if (roots.length + models.length === 0 && !tfServing.settings.modelConfigFile && !inFleet) {
    throw invalid('Name what to serve, as in: tensorlane serve ./models');
  }

  const settings: WorkerSettings = {
    repository: { ...tfServing.repository, ...triton.repository, roots, models },
    host: triton.host ?? options.host ?? '127.0.0.1',
    ...choosePorts(options, tfServing, triton),
    grpcTls: triton.grpcTls,
    corsOrigins: tfServing.allowsAnyOrigin ? ['*'] : (options.corsOrigin ?? []),
    log: {
      level: triton.verbose ? 'debug' : options.logLevel,
      format: (options.logFormat ?? (inFleet ? 'json' : 'text')) === 'json' ? 'json' : 'text',
    },
    requireGpu: yesOrNo(env.TENSORLANE_REQUIRE_GPU || '0'),
    drainSeconds: options.drainSeconds,
    hangSeconds: options.hangSeconds,
    tfServing: tfServing.settings,
  };
  if (tfServing.gpuShare !== undefined) env.TENSORLANE_TENSORFLOW_GPU_SHARE = tfServing.gpuShare;

  const given = [...named.map(({ location }) => location), ...locations];
  const located = localModelsApart(given, options).then((folders) => withFolders(settings, given, folders));
  // Only the Hub takes long enough to answer for the serving process to be started meanwhile.
  const warnings = [...tfServing.ignored, ...triton.ignored];
  await supervise(given.some(isHubReference) ? located : await located, warnings);
}

/** Puts each of `folders` in the place of the location that it was made from. */
function withFolders(
  settings: WorkerSettings,
  locations: readonly string[],
  folders: readonly string[],
): WorkerSettings {
  const { repository } = settings;
  const folderOf = (location: string): string => folders[locations.indexOf(location)] ?? location;
  const models = repository.models.map((model) => ({ ...model, location: folderOf(model.location) }));
  return { ...settings, repository: { ...repository, roots: repository.roots.map(folderOf), models } };
}

function choosePorts(
  options: Options,
  tfServing: TfServingFlags,
  triton: TritonSettings,
): Pick<WorkerSettings, 'httpPort' | 'grpcPort' | 'metricsPort'> {
  // To tensorflow_model_server, --port is the gRPC port, and REST is off unless it is asked for.
  if (tfServing.inUse && options.grpcPort === undefined) {
    return { httpPort: tfServing.restPort ?? false, grpcPort: options.port ?? GRPC_PORT };
  }
  const httpPort = options.port ?? tfServing.restPort ?? triton.httpPort ?? HTTP_PORT;
  return {
    httpPort,
    grpcPort: options.grpcPort ?? triton.grpcPort ?? GRPC_PORT,
    // Whoever asks for a free port wants no fixed one beside it.
    metricsPort: httpPort === 0 && triton.metricsPort !== undefined ? 0 : triton.metricsPort,
  };
}

function namedModel(text: string, earlier: readonly NamedModel[] = []): NamedModel[] {
  const [, name, location] = /^([^=/]+)=(.+)$/.exec(text) ?? [];
  if (name === undefined || location === undefined)
    throw new InvalidArgumentError('Write it as NAME=FOLDER, NAME=s3://BUCKET/PATH or NAME=hf://ORG/NAME.');
  return [...earlier, { name, location }];
}
