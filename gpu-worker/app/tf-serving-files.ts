import { invalid, quoteAll } from '../../contracts/errors.ts';
import type { BatchingConfig } from '../config/model-config.ts';
import { parseTextFormat } from '../config/text-format/parse.ts';
import type { Logger } from '../platform/log.ts';
import { readModelConfigFile } from '../protocols/tf-serving/model-config.ts';
import { readText } from '../repository/stores/open-store.ts';
import { servingType } from '../tensor/proto/serving.ts';
import type { GrpcSettings } from '../transport/grpc/server.ts';
import type { WorkerSettings } from './settings.ts';

type BatchingField =
  | 'max_batch_size'
  | 'max_execution_batch_size'
  | 'batch_timeout_micros'
  | 'max_enqueued_batches'
  | 'num_batch_threads';
type BatchingFile = Partial<Record<BatchingField, { readonly value?: number }>> & {
  readonly allowed_batch_sizes?: readonly number[];
  readonly $unknown?: readonly string[];
};

/** The settings, with what `tensorflow_model_server`'s files add to them. */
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
  const number = (field: BatchingField, least: number): number | undefined => {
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
  const { prometheus_config: config } = await read<{
    prometheus_config?: { enable?: boolean; path?: string };
  }>('MonitoringConfig', location);
  return config?.enable ? config.path || '/monitoring/prometheus/metrics' : undefined;
}

async function readSslFile(location: string): Promise<GrpcSettings['tls']> {
  const file = await read<{
    server_key?: string;
    server_cert?: string;
    custom_ca?: string;
    client_verify?: boolean;
  }>('SSLConfig', location);
  if (!file.server_key || !file.server_cert)
    throw invalid(`${location} needs both server_key and server_cert, as PEM text.`);
  return {
    key: file.server_key,
    cert: file.server_cert,
    ca: file.custom_ca || undefined,
    requestCert: file.client_verify,
  };
}

async function read<T>(type: string, location: string): Promise<T> {
  return parseTextFormat<T>(servingType(type), await readText(location), location);
}
