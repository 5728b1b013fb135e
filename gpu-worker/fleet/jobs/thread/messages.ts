/** What the job thread and the serving thread say to each other. */
import type { MessagePort } from 'node:worker_threads';
import type { Failure } from '../../../../contracts/errors.ts';
import type { WorkerMetric } from '../../../../contracts/fleet/metrics.ts';
import type { JobRecord, ModelPin } from '../../../../contracts/jobs/record.ts';
import type { WorkerWiring } from '../../../../contracts/wiring.ts';
import type { ScoringModel } from '../../../datasets/scoring/scoring-model.ts';
import type { MetricLabels } from '../../../platform/metrics.ts';
import type { PackedTensors } from '../../../tensor/pack.ts';

export interface ThreadData {
  readonly wiring: WorkerWiring;
  readonly logLevel: string;
  readonly lastLiveCallAt: Float64Array;
}

/** From the job thread. The only message to it is one that says to stop. */
export type Report =
  | { readonly type: 'started' }
  | { readonly type: 'log'; readonly line: string }
  | {
      readonly type: 'metric';
      readonly metric: WorkerMetric;
      readonly labels: MetricLabels | undefined;
      readonly value: number;
    }
  /** Asks for a job's model, which stays loaded until the port closes. */
  | { readonly type: 'borrow'; readonly job: JobRecord; readonly port: MessagePort };

/** The first message on a loan's port. */
export type Offer =
  { readonly model: Omit<ScoringModel, 'infer'>; readonly pin?: ModelPin } | { readonly failure: Failure };

export interface Call {
  readonly id: number;
  readonly signature: string;
  readonly inputs: PackedTensors;
  readonly outputs: readonly string[] | undefined;
}

/** On a loan's port. `abandon` drops its calls that have not begun. */
export type Request = Call | 'abandon';

export interface Answer {
  readonly id: number;
  readonly outcome: PackedTensors | Failure;
  /** What the call's `onTruncated` was told. */
  readonly truncatedRows: readonly number[];
}
