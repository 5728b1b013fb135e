import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Bucket } from '../../../contracts/aws/bucket.ts';
import type { Announce } from '../../../contracts/jobs/ending.ts';
import type { Run } from '../../../contracts/jobs/keys.ts';
import type { JobMessage, JobStep } from '../../../contracts/jobs/messages.ts';
import type { JobRecord, ModelPin } from '../../../contracts/jobs/record.ts';
import { ended, isLive, type JobEnding } from '../../../contracts/jobs/rules.ts';
import type { JobStore, StoredJob } from '../../../contracts/jobs/store.ts';
import type { ScoringModel } from '../../datasets/scoring/scoring-model.ts';
import type { Logger } from '../../platform/log.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { chooseSignature } from '../../servable/choose-signature.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { JobSettings } from './job-settings.ts';
import { isSmallJob } from './plan.ts';

export interface ModelSource {
  /** As `JobModels.use`. Once `signal` has fired, calls that have not begun may be dropped. */
  use<T>(
    job: JobRecord,
    work: (model: ScoringModel, pin?: ModelPin) => Promise<T>,
    signal: AbortSignal,
  ): Promise<T>;
}

/** What every job on a worker shares. */
export interface JobServices {
  readonly store: JobStore;
  readonly models: ModelSource;
  readonly settings: JobSettings;
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly announce: Announce;
  readonly send: (message: JobMessage, delaySeconds?: number) => Promise<void>;
}

export interface JobModel {
  readonly servable: ScoringModel;
  readonly signature: Signature;
}

/** The run has ended or been replaced, so whatever was being done for it must stop. */
export class RunIsOver extends Error {
  override readonly name = 'RunIsOver';
}

/** A run, as one delivery of one message sees it. Each look at its record throws `RunIsOver` if that is so. */
export class LiveJob {
  readonly services: JobServices;
  readonly bucket: Bucket;
  readonly run: Run;
  readonly token: string;
  /** Fires when the worker is stopping, or the run is seen to be over. */
  readonly signal: AbortSignal;
  private readonly over = new AbortController();
  private stored: StoredJob;

  constructor(services: JobServices, stored: StoredJob, { run, token }: JobMessage) {
    this.services = services;
    this.bucket = services.store.bucket;
    this.run = run;
    this.token = token;
    this.signal = this.over.signal;
    this.stored = stored;
  }

  /** As last seen. After `RunIsOver` it may be another run's. */
  get record(): JobRecord {
    return this.stored.record;
  }

  interrupt(): void {
    this.over.abort(new Error('The worker is stopping.'));
  }

  async confirm(): Promise<void> {
    this.accept(await this.services.store.read(this.run.input));
  }

  /** `fields` may be asked more than once, and returns nothing to leave the record alone. */
  async change(fields: (record: JobRecord) => Partial<JobRecord> | undefined): Promise<void> {
    const apply = (record: JobRecord): JobRecord => {
      const changes = isLive(this.run, record) ? fields(record) : undefined;
      return changes === undefined ? record : { ...record, ...changes };
    };
    this.accept(await this.services.store.update(this.stored, apply));
  }

  /** Does nothing if it is over already. */
  async end(ending: JobEnding): Promise<void> {
    await this.change((record) => ended(record, ending, new Date())).catch(unlessOver);
  }

  /** The first call pins the model, and every later one, on any worker, gets that model or fails. */
  async withModel<T>(work: (model: JobModel) => Promise<T>): Promise<T> {
    for (;;) {
      const done = await this.services.models.use(
        this.record,
        async (servable, pin) => {
          if (!(await this.pin(servable.version, pin))) return undefined;
          const signature = chooseSignature(servable, this.record.options?.signature);
          return { result: await work({ servable, signature }) };
        },
        this.signal,
      );
      if (done !== undefined) return done.result;
    }
  }

  send(step: JobStep): Promise<void> {
    return this.services.send({ version: 1, ...step, run: this.run, token: randomUUID() });
  }

  /** False if another delivery has pinned another model first. */
  private async pin(modelVersion: number, modelPin: ModelPin | undefined): Promise<boolean> {
    await this.change((record) => {
      if (record.modelVersion === undefined) {
        const stage = isSmallJob(record) ? 'scoring' : 'splitting';
        return { modelVersion, modelPin, startedAt: new Date().toISOString(), stage, reason: undefined };
      }
      // Release 0.1.0 pinned only the number.
      return modelPin && !record.modelPin && record.modelVersion === modelVersion ? { modelPin } : undefined;
    });
    return this.record.modelVersion === modelVersion && isDeepStrictEqual(this.record.modelPin, modelPin);
  }

  private accept(stored: StoredJob | undefined): void {
    // Answers can overtake each other, and a run that is over must not seem live again.
    if (stored !== undefined && isLive(this.run, this.record)) this.stored = stored;
    if (stored !== undefined && isLive(this.run, this.record)) return;
    const error = new RunIsOver();
    this.over.abort(error);
    throw error;
  }
}

export function unlessOver(error: unknown): void {
  if (!(error instanceof RunIsOver)) throw error;
}
