import { invalid } from '../../../contracts/errors.ts';
import { dropKey, modelPrefix } from '../../../contracts/jobs/keys.ts';
import type { JobRecord } from '../../../contracts/jobs/record.ts';
import { type ModelChoice, openModel } from '../../repository/open-model.ts';
import type { Servable } from '../../servable/servable.ts';
import type { FleetContext } from '../context.ts';
import type { JobLease } from './live-job.ts';
import { isSmallJob } from './plan.ts';

/** A model that was uploaded with a job. It is outside the repository, so live calls cannot reach it. */
interface PrivateModel {
  readonly servable: Promise<Servable>;
  leases: number;
  idle?: NodeJS.Timeout;
}

/** How long a private model stays loaded without a lease: enough to last from one shard to the next. */
const PRIVATE_MODEL_IDLE_MS = 30_000;

/** Leases each job's model, from the repository or from the job's own upload. */
export class JobLeases {
  private readonly opened = new Map<string, PrivateModel>();

  constructor(private readonly context: FleetContext) {}

  /** Leases the job's pinned model, or, before there is one, the model that it should pin. */
  async acquire(job: JobRecord): Promise<JobLease<Servable>> {
    const { model: name, options } = job;
    if (name === '')
      throw invalid(`This file lies in no model's folder. Drop it as ${dropKey('<model name>', job.name)}.`);
    const version = job.modelVersion ?? options?.version;
    const ref = { name, version, label: version === undefined ? options?.label : undefined };
    const { repository, wiring } = this.context;
    if (options?.privateModel !== undefined) {
      const key = modelPrefix(options.submission) + options.privateModel;
      return this.acquirePrivate(`s3://${wiring.bucket}/${key}`, ref);
    }

    // A long job must not begin with a model that has just been replaced. A small one is not worth a listing.
    const pin = job.modelPin ?? (await repository.pins.pin(ref, !isSmallJob(job)));
    const lease = await repository.pins.acquire(name, pin);
    return { servable: lease.servable, pin, release: () => lease.release() };
  }

  async close(): Promise<void> {
    await Promise.all([...this.opened].map(([location, model]) => this.free(location, model)));
  }

  private async acquirePrivate(location: string, choice: ModelChoice): Promise<JobLease<Servable>> {
    const model: PrivateModel = this.opened.get(location) ?? {
      servable: openModel(location, { ...choice, log: this.context.log }),
      leases: 0,
    };
    this.opened.set(location, model);
    clearTimeout(model.idle);
    model.leases++;
    const servable = await model.servable.catch((error) => {
      this.opened.delete(location);
      throw error;
    });
    const release = (): void => {
      if (--model.leases === 0)
        model.idle = setTimeout(() => this.free(location, model), PRIVATE_MODEL_IDLE_MS).unref();
    };
    return { servable, release };
  }

  private async free(location: string, model: PrivateModel): Promise<void> {
    if (this.opened.get(location) !== model) return;
    this.opened.delete(location);
    clearTimeout(model.idle);
    try {
      await (await model.servable).close();
    } catch (error) {
      this.context.log.warn({ err: error }, `Could not free the model at ${location}`);
    }
  }
}
