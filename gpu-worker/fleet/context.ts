import type { WorkerWiring } from '../../contracts/wiring.ts';
import type { Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import type { Repository } from '../repository/repository.ts';
import type { HttpHandler } from '../transport/http/exchange.ts';

/** What the parts of a worker that face a deployment are started with. */
export interface FleetContext {
  readonly wiring: WorkerWiring;
  readonly repository: Repository;
  readonly handle: HttpHandler;
  /** Why the worker is unfit for work, if it is. */
  readonly problem?: () => string | undefined;
  /** Called when a job takes a model. A job can end between two of the scaler's looks at the queues. */
  readonly onJob?: () => void;
  readonly log: Logger;
  readonly metrics: Metrics;
}
