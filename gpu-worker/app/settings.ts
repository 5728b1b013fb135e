/** A worker's settings, and what `tensorflow_model_server`'s files add to them. */
import { invalid, quoteAll } from '../../contracts/errors.ts';
import type { BatchingConfig } from '../config/model-config.ts';
import { parseTextFormat } from '../config/text-format/parse.ts';
import type { Logger, LogSettings } from '../platform/log.ts';
import { readModelConfigFile } from '../protocols/tf-serving/model-config.ts';
import type { RepositorySettings } from '../repository/repository.ts';
import { readText } from '../repository/stores/open-store.ts';
import { servingType } from '../tensor/proto/serving.ts';
import type { GrpcSettings } from '../transport/grpc/server.ts';

/** What only `tensorflow_model_server`'s flags ask for. Each file may be a path or an `s3://` URL. */
export interface TfServingSettings {
  readonly modelConfigFile?: string;
  readonly modelConfigPollSeconds?: number;
  readonly batchingFile?: string;
  readonly monitoringFile?: string;
  /** Where to serve its metrics, which the monitoring file says. */
  readonly metricsPath?: string;
  readonly sslFile?: string;
  readonly grpcSocketPath?: string;
  readonly restTimeoutMs?: number;
  readonly answerAsTensorContent?: boolean;
}

/** Plain data, since it crosses from the supervisor to the serving process. */
export interface WorkerSettings {
  readonly repository: RepositorySettings;
  readonly host: string;
  /** 0 takes a free port, and `false` turns the listener off. */
  readonly httpPort: number | false;
  readonly grpcPort: number | false;
  /** A further port that serves `/metrics`. */
  readonly metricsPort?: number;
  readonly grpcTls?: GrpcSettings['tls'];
  readonly corsOrigins: readonly string[];
  readonly log: LogSettings;
  /** Refuses to start on a machine with no GPU, and fails the load of a model that cannot use it. */
  readonly requireGpu: boolean;
  /** How long accepted work has to finish after SIGTERM. */
  readonly drainSeconds: number;
  /** A run of a model that takes longer has hung, and the serving process is replaced. */
  readonly hangSeconds: number;
  readonly tfServing: TfServingSettings;
}

/** The batching file wraps each of its single numbers in a message. */
type BatchingFile = Readonly<Record<string, { readonly value?: number } | undefined>> & {
  readonly allowed_batch_sizes?: readonly number[];
  readonly $unknown?: readonly string[];
};
type MonitoringFile = { prometheus_config?: { enable?: boolean; path?: string } };
type SslFile = { server_key?: string; server_cert?: string; custom_ca?: string; client_verify?: boolean };

export async function applyTfServingFiles(settings: WorkerSettings, log: Logger): Promise<WorkerSettings> {
  const { repository, tfServing } = settings;
  const { modelConfigFile, batchingFile, monitoringFile, sslFile } = tfServing;
  return {
    ...settings,
    repository: {
      ...repository,
      models: modelConfigFile ? await readModelConfigFile(modelConfigFile, log) : repository.models,
      defaults: {
        ...repository.defaults,
        ...(batchingFile && { batching: await readBatchingFile(batchingFile, log) }),
      },
    },
    grpcTls: sslFile ? await readSslFile(sslFile) : settings.grpcTls,
    tfServing: { ...tfServing, metricsPath: monitoringFile && (await readMonitoringFile(monitoringFile)) },
  };
}

async function readBatchingFile(location: string, log: Logger): Promise<BatchingConfig> {
  const file = await read<BatchingFile>('BatchingParameters', location);
  if (file.$unknown?.length) log.warn(`${location}: ${quoteAll(new Set(file.$unknown))} not honoured.`);
  const number = (field: string, least: number): number | undefined => {
    const value = file[field] && (file[field].value ?? 0);
    if (value === undefined || value >= least) return value;
    throw invalid(`${location}: ${field} is ${value}, but must be ${least} or more.`);
  };
  const maxBatchSize = number('max_execution_batch_size', 1) ?? number('max_batch_size', 1);
  const batches = number('max_enqueued_batches', 1);
  const { allowed_batch_sizes: allowed = [] } = file;
  if (allowed.some((size) => size < 1))
    throw invalid(`${location}: allowed_batch_sizes is [${allowed.join(', ')}], but each must be 1 or more.`);
  return {
    maxBatchSize,
    buckets: allowed.length > 0 ? allowed : undefined,
    maxDelayMs: (number('batch_timeout_micros', 0) ?? 0) / 1000,
    maxQueuedCalls: batches && maxBatchSize && batches * maxBatchSize,
    concurrency: number('num_batch_threads', 1),
  };
}

/** The path at which to serve TensorFlow Serving's metrics, if they are turned on. */
async function readMonitoringFile(location: string): Promise<string | undefined> {
  const { prometheus_config: config } = await read<MonitoringFile>('MonitoringConfig', location);
  return config?.enable ? config.path || '/monitoring/prometheus/metrics' : undefined;
}

async function readSslFile(location: string): Promise<GrpcSettings['tls']> {
  const file = await read<SslFile>('SSLConfig', location);
  const { server_key: key, server_cert: cert } = file;
  if (!key || !cert) throw invalid(`${location} needs both server_key and server_cert, as PEM text.`);
  return { key, cert, ca: file.custom_ca || undefined, requestCert: file.client_verify };
}

async function read<T>(type: string, location: string): Promise<T> {
  return parseTextFormat<T>(servingType(type), await readText(location), location);
}
