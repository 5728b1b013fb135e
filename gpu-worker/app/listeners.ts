import type { Logger } from '../platform/log.ts';
import type { Service } from '../platform/service.ts';
import type { Telemetry } from '../platform/telemetry.ts';
import { docsRouter } from '../protocols/docs/router.ts';
import { openInferenceService } from '../protocols/open-inference/grpc.ts';
import { openInferenceRouter } from '../protocols/open-inference/rest.ts';
import { renderTritonMetrics } from '../protocols/open-inference/statistics.ts';
import { operationsRouter } from '../protocols/operations.ts';
import { tfServingServices } from '../protocols/tf-serving/grpc.ts';
import { monitored, unmonitored } from '../protocols/tf-serving/monitor.ts';
import { tfServingRouter } from '../protocols/tf-serving/rest.ts';
import type { Repository } from '../repository/repository.ts';
import { startGrpcServer } from '../transport/grpc/server.ts';
import type { HttpHandler } from '../transport/http/exchange.ts';
import { createHandler } from '../transport/http/handler.ts';
import { startHttpServer } from '../transport/http/server.ts';
import type { WorkerSettings } from './settings.ts';

export interface ListenerContext {
  readonly repository: Repository;
  readonly telemetry: Telemetry;
  readonly log: Logger;
  readonly whyNotReady: () => string | undefined;
  readonly logCalls: boolean;
}

export interface Listeners extends Service {
  /** Answers a request that did not come over a socket. */
  readonly handle: HttpHandler;
  readonly ports: Pick<WorkerSettings, 'httpPort' | 'grpcPort'>;
  /** Where they listen, for the log. */
  readonly description: string;
}

/** Opens every protocol on the repository's models. */
export async function startListeners(settings: WorkerSettings, context: ListenerContext): Promise<Listeners> {
  const { host, httpPort, grpcPort, metricsPort, corsOrigins, tfServing } = settings;
  const { repository, log, whyNotReady, logCalls } = context;
  const isReady = (): boolean => whyNotReady() === undefined;
  const { metrics, registry } = context.telemetry;
  const use = tfServing.metricsPath ? monitored(repository, registry) : unmonitored(repository);

  const operations = operationsRouter({
    whyNotReady,
    metricsPaths: ['/metrics', tfServing.metricsPath ?? '/metrics'],
    renderMetrics: async () => (await registry.metrics()) + renderTritonMetrics(repository.loaded()),
  });
  const handle = createHandler(
    [
      tfServingRouter(repository, use, metrics),
      operations,
      openInferenceRouter(repository, metrics),
      docsRouter(repository),
    ],
    { log, logCalls, timeoutMs: tfServing.restTimeoutMs },
  );
  const services = [
    ...tfServingServices(repository, { use, log, asContent: tfServing.answerAsTensorContent }),
    openInferenceService(repository, isReady),
  ];

  const drainMs = settings.drainSeconds * 1000;
  const http =
    httpPort === false
      ? undefined
      : await startHttpServer(handle, { host, port: httpPort, corsOrigins, drainMs });
  const grpc =
    grpcPort === false
      ? undefined
      : await startGrpcServer(services, {
          host,
          port: grpcPort,
          log,
          isReady,
          socketPath: tfServing.grpcSocketPath,
          tls: settings.grpcTls,
          drainMs,
        });
  const metricsOnly =
    metricsPort === undefined
      ? undefined
      : await startHttpServer(createHandler([operations], { log }), {
          host,
          port: metricsPort,
          corsOrigins,
          drainMs,
        });

  return {
    handle,
    ports: { httpPort: http?.port ?? false, grpcPort: grpc?.port ?? false },
    description: [
      http && `REST on ${http.url}`,
      grpc && `gRPC on ${grpc.address}`,
      metricsOnly && `metrics on ${metricsOnly.url}`,
    ]
      .filter(Boolean)
      .join(', '),
    stop: async () => {
      await Promise.all([http?.stop(), grpc?.stop(), metricsOnly?.stop()]);
    },
  };
}
