import type { Registry } from 'prom-client';
import { openInferenceService } from '../protocols/open-inference/grpc.ts';
import { renderTritonMetrics } from '../protocols/open-inference/statistics.ts';
import { errorReplyTo } from '../protocols/openai/router.ts';
import { operationsRouter } from '../protocols/operations.ts';
import { restRouters } from '../protocols/routers.ts';
import { tfServingServices } from '../protocols/tf-serving/grpc.ts';
import { answerFrom } from '../protocols/tf-serving/rest.ts';
import {
  openRepository,
  type Repository,
  type RepositoryContext,
  type RepositorySettings,
} from '../repository/repository.ts';
import type { GrpcService } from '../transport/grpc/service.ts';
import type { HttpHandler } from '../transport/http/exchange.ts';
import { createHandler } from '../transport/http/handler.ts';
import type { Observers } from './observers.ts';
import type { TfServingSettings } from './settings.ts';

export interface EngineSettings {
  readonly repository: RepositorySettings;
  readonly tfServing?: Pick<TfServingSettings, 'metricsPath' | 'restTimeoutMs' | 'answerAsTensorContent'>;
  /** Logs a line for every request to a model, and not only for our own faults. */
  readonly logCalls?: boolean;
}

export interface EngineContext extends RepositoryContext {
  /** What `/metrics` shows, beside each version's own counts. */
  readonly registry?: Registry;
  readonly observers?: Observers;
  /** Why the readiness routes should say no, if they should. */
  readonly whyNotReady?: () => string | undefined;
}

/** The models, and every route to them. */
export interface Engine {
  readonly repository: Repository;
  /** Answers any REST request. The caller must take each reply: see `HttpReply.onSent`. */
  readonly handle: HttpHandler;
  /** Answers only the health and metrics routes. */
  readonly handleOperations: HttpHandler;
  readonly grpcServices: readonly GrpcService[];
  /** Lets the leases in hand end, and frees every model. */
  close(): Promise<void>;
}

/**
 * Opens no socket. With `discovery: 'on-request'` it leaves no timer running either, so it also works in a process
 * that is frozen between requests.
 */
export async function createEngine(settings: EngineSettings, context: EngineContext): Promise<Engine> {
  const { tfServing: { metricsPath, restTimeoutMs, answerAsTensorContent } = {}, logCalls } = settings;
  const { log, metrics, registry, observers, whyNotReady = () => undefined } = context;
  const captureOf = observers?.captureOf.bind(observers);
  const repository = await openRepository(settings.repository, { ...context, captureOf });
  observers?.follow(repository);
  const unmonitored = answerFrom(repository);
  const answer =
    metricsPath && registry
      ? (await import('../protocols/tf-serving/monitor.ts')).monitored(unmonitored, repository, registry)
      : unmonitored;
  const operations = operationsRouter({
    whyNotReady,
    metricsPaths: ['/metrics', metricsPath ?? '/metrics'],
    renderMetrics: async () => ((await registry?.metrics()) ?? '') + renderTritonMetrics(repository.loaded()),
  });
  const routers = restRouters(repository, { answer, operations, log, metrics });
  const untraced = createHandler(routers, { log, logCalls, timeoutMs: restTimeoutMs, errorReplyTo });
  const handle = observers?.tracing?.aroundHttp(untraced) ?? untraced;
  // With no timer to find changes, even a request that only reads a model's status must look for them.
  const handleOnceCurrent: HttpHandler = (request) => repository.keepCurrent().then(() => handle(request));
  return {
    repository,
    handle: settings.repository.discovery === 'on-request' ? handleOnceCurrent : handle,
    handleOperations: createHandler([operations], { log }),
    grpcServices: [
      ...tfServingServices(repository, { answer, log, asContent: answerAsTensorContent }),
      openInferenceService(repository, () => whyNotReady() === undefined),
    ].map((service) => observers?.tracing?.aroundGrpc(service) ?? service),
    close: () => repository.stop(),
  };
}
