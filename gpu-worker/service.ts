import type { WorkerWiring } from '../contracts/wiring.ts';
import type { Catalog } from './models/catalog.ts';
import type { HttpHandler } from './protocols/http/exchange.ts';
import type { Logger } from './telemetry/log.ts';
import type { Metrics } from './telemetry/metrics.ts';

/** What the parts of a worker that face a deployment are started with. */
export interface ServiceContext {
  readonly wiring: WorkerWiring;
  readonly catalog: Catalog;
  readonly handle: HttpHandler;
  /** Why the worker is unfit for work, if it is. */
  readonly problem?: () => string | undefined;
  readonly log: Logger;
  readonly metrics: Metrics;
}

/** A running part of the worker. */
export interface Service {
  /** Takes no new work, and resolves once the work in hand is finished or given back. */
  stop(): Promise<void>;
}
