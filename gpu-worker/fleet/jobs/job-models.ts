import { TensorlaneError } from '../../../contracts/errors.ts';
import { dropKey, modelPrefix } from '../../../contracts/jobs/keys.ts';
import type { JobRecord, ModelPin } from '../../../contracts/jobs/record.ts';
import { openModel } from '../../repository/open-model.ts';
import type { Servable } from '../../servable/servable.ts';
import type { FleetContext } from '../context.ts';
import { isSmallJob } from './plan.ts';

interface PrivateModel {
  readonly servable: Promise<Servable>;
  users: number;
  idle?: NodeJS.Timeout;
}

/** Long enough to last from one shard to the next. */
const PRIVATE_MODEL_IDLE_MS = 30_000;

/** Finds each job's model: in the repository, or else a private one, which live calls cannot reach. */
export class JobModels {
  private readonly context: FleetContext;
  private readonly opened = new Map<string, PrivateModel>();

  constructor(context: FleetContext) {
    this.context = context;
  }

  /** Runs `work` on the job's pinned model, or, before there is one, on the model that it should pin. */
  async use<T>(job: JobRecord, work: (servable: Servable, pin?: ModelPin) => Promise<T>): Promise<T> {
    const { model: name, options } = job;
    if (name === '') {
      const place = dropKey('<model name>', job.name);
      throw new TensorlaneError('invalid', `This file lies in no model's folder. Drop it as ${place}.`);
    }
    const version = job.modelVersion ?? options?.version;
    const ref = { name, version, label: version === undefined ? options?.label : undefined };
    const { repository, wiring, log } = this.context;
    if (options?.privateModel === undefined) {
      // A long job must not begin with a model that has just been replaced. A small one is not worth a listing.
      const pin = job.modelPin ?? (await repository.pin(ref, !isSmallJob(job)));
      return repository.usePinned(name, pin, (servable) => work(servable, pin));
    }

    const location = `s3://${wiring.bucket}/${modelPrefix(options.submission)}${options.privateModel}`;
    const model: PrivateModel = this.opened.get(location) ?? {
      servable: openModel(location, { ...ref, log }),
      users: 0,
    };
    this.opened.set(location, model);
    clearTimeout(model.idle);
    model.users++;
    try {
      const servable = await model.servable.catch((error) => {
        this.opened.delete(location);
        throw error;
      });
      return await work(servable);
    } finally {
      if (--model.users === 0)
        model.idle = setTimeout(() => this.free(location, model), PRIVATE_MODEL_IDLE_MS).unref();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.opened].map(([location, model]) => this.free(location, model)));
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
