import type { LogSettings } from '../platform/log.ts';
import type { RepositorySettings } from '../repository/repository.ts';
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
