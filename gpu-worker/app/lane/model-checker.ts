/** Finds out whether the CPU lane can serve a model, and keeps the model's verdict and description in the bucket. */
import { readFileSync } from 'node:fs';
import type { Bucket } from '../../../contracts/aws/bucket.ts';
import {
  type LaneVerdict,
  readVerdict,
  standingUnfit,
  type Unfit,
  verdictKey,
} from '../../../contracts/fleet/lane.ts';
import { readDescription } from '../../../contracts/fleet/model-descriptions.ts';
import { readHeartbeats } from '../../../contracts/fleet/signals.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { digest } from '../../../contracts/jobs/keys.ts';
import { DescriptionWriter } from '../../fleet/description-writer.ts';
import type { Logger } from '../../platform/log.ts';
import { describeModel } from '../../protocols/docs/describe-model.ts';
import type { Servable } from '../../servable/servable.ts';
import type { Engine } from '../engine.ts';
import type { Admission, Attempt } from './admission.ts';
import { afterInterruption, isSetAside, type Room, whyTooSlow, withRecheck } from './fit.ts';

/** How often a check starts again for files that keep changing. Each change asks for a check of its own. */
const MAX_ROUNDS = 3;

const RELEASE: string = JSON.parse(readFileSync(packagePath('package.json'), 'utf8')).version;

export interface CheckerContext {
  readonly engine: Engine;
  readonly admission: Admission;
  readonly bucket: Bucket;
  readonly room: Room;
  readonly log: Logger;
}

/** An attempt, with the revision of the model that it was made on. */
export interface Prepared extends Attempt {
  readonly revision: string;
}

type Findings = Omit<LaneVerdict, 'version' | 'name' | 'writtenAt'>;

export class ModelChecker {
  /** Each model's verdict, as this process last read or wrote it. */
  private readonly verdicts = new Map<string, LaneVerdict | undefined>();
  private readonly exampleRunsMs = new WeakMap<Servable, number | undefined>();

  constructor(private readonly context: CheckerContext) {}

  /** Loads what a request to the model needs, unless it is unfit, or a verdict that still stands says so. */
  async prepare(name: string): Promise<Prepared> {
    const { repository } = this.context.engine;
    const known = this.verdicts.get(name);
    // A verdict that the model fits is safe to go by, since each load is judged again.
    const [verdict] = await Promise.all([
      known && !known.unfit ? known : this.read(name),
      repository.keepCurrent(),
    ]);
    if (repository.status(name) === undefined) await repository.refresh();
    return this.load(name, verdict);
  }

  /** Reads the model afresh, and stores what it finds. Gives the reason if a worker must check the model. */
  async check(name: string): Promise<Unfit | undefined> {
    const { repository } = this.context.engine;
    await repository.refresh();
    for (let round = 1; ; round++) {
      const scanError = repository.scanErrorOf(name);
      if (scanError !== undefined) throw scanError;
      const verdict = await this.read(name);
      const prepared = await this.load(name, verdict && isSetAside(verdict) ? verdict : undefined);
      const unfit = await this.record(name, prepared);
      if (round === MAX_ROUNDS || !(await this.hasChanged(name, prepared))) return unfit;
    }
  }

  /** Stores what a request has shown, if that is news. `succeeded` if the model ran it. */
  async recordRequest(name: string, prepared: Prepared, succeeded: boolean): Promise<void> {
    const known = this.verdictOn(name, prepared.revision);
    if (prepared.unfit !== undefined) {
      if (standingUnfit(known, Date.now()) !== undefined) return;
      await this.record(name, prepared);
      if (await this.hasChanged(name, prepared)) await this.check(name);
    } else if (succeeded && known?.interruptions) {
      await this.store(name, { revision: prepared.revision });
      await this.check(name);
    } else if (this.context.engine.repository.status(name) && (known === undefined || known.unfit)) {
      await this.check(name);
    }
  }

  async recordInterruption(name: string, unfit: Unfit): Promise<void> {
    await this.read(name);
    const revision = this.revisionOf(name);
    const known = this.verdictOn(name, revision);
    const { needs, loadMs, runMs, interruptions = 0 } = known ?? {};
    await this.store(name, {
      revision,
      needs,
      loadMs,
      runMs,
      ...afterInterruption(interruptions, unfit, Date.now()),
    });
    // A host that has crashed would otherwise be started again inside a later request, or refuse it.
    this.context.engine.repository.reset(name);
  }

  private async load(name: string, verdict: LaneVerdict | undefined): Promise<Prepared> {
    const { engine, admission } = this.context;
    const { repository } = engine;
    if (repository.status(name) === undefined && repository.scanErrorOf(name) !== undefined)
      throw repository.scanErrorOf(name);
    const revision = this.revisionOf(name);
    const attempt = Object.assign(admission.begin(repository.withSteps(name)), { revision });
    if (verdict?.revision === revision) attempt.unfit = standingUnfit(verdict, Date.now());
    for (const each of attempt.names) {
      if (attempt.unfit !== undefined || repository.status(each) === undefined) continue;
      // A model that cannot be served says why in its status, and in the answer to the request.
      const lease = await repository.acquire({ name: each }).catch(() => undefined);
      lease?.release();
      attempt.unfit ??= await this.whyFailsOnlyHere(each);
    }
    if (attempt.unfit !== undefined && attempt.hasLoaded) repository.reset(name);
    return attempt;
  }

  /** A version that a worker has loaded is not broken, so no older one may answer in its place. */
  private async whyFailsOnlyHere(name: string): Promise<Unfit | undefined> {
    const { engine, bucket } = this.context;
    const failed = engine.repository.status(name)?.versions.filter(({ state }) => state === 'failed') ?? [];
    const description = failed.length > 0 ? await readDescription(bucket, name) : undefined;
    if (description === undefined || description.writtenBy === 'cpu-lane') return undefined;
    const served = description.versions.filter(({ state }) => state === 'available' || state === 'standby');
    const disputed = failed.find(({ version }) => served.some((each) => each.version === version));
    return (
      disputed && {
        kind: 'fails-here',
        reason: `Its version ${disputed.version} loads on a worker, but not here: ${disputed.reason}`,
      }
    );
  }

  /** Stores the verdict and, for a model that fits, the description. Deletes both for a model that is gone. */
  private async record(name: string, prepared: Prepared): Promise<Unfit | undefined> {
    const { engine, admission, bucket, log } = this.context;
    const describe = (): Promise<void> => new DescriptionWriter(engine, bucket, 'cpu-lane').write(name);
    if (engine.repository.status(name) === undefined) {
      this.verdicts.delete(name);
      await Promise.all([bucket.delete(verdictKey(name)), describe()]);
      return undefined;
    }
    const { revision, names } = prepared;
    const known = this.verdictOn(name, revision);
    const setAside = known && isSetAside(known) ? standingUnfit(known, Date.now()) : undefined;
    if (setAside !== undefined) return setAside;

    const runMs = prepared.unfit ? undefined : await this.timeExample(name);
    const measured = prepared.unfit ? { needs: prepared.needs } : admission.measure(names);
    const unfit = prepared.unfit ?? whyTooSlow(runMs ?? 0);
    const { interruptions } = known ?? {};
    await this.store(name, {
      revision,
      unfit: unfit && withRecheck(unfit, Date.now()),
      ...measured,
      runMs,
      interruptions,
    });
    if (unfit !== undefined) log.info(`${name} is left to the fleet. ${unfit.reason}`);
    // While a worker answers the calls, it is the worker's account of the model that holds.
    else if (!(await readHeartbeats(bucket)).some(({ state }) => state === 'ready')) await describe();
    return unfit;
  }

  /** The mean time of the runs that found the default version's examples, if there were any. */
  private async timeExample(name: string): Promise<number | undefined> {
    const { repository } = this.context.engine;
    const version = repository.status(name)?.defaultVersion;
    const servable = repository.loaded().find((each) => each.name === name && each.version === version);
    if (servable === undefined) return undefined;
    if (!this.exampleRunsMs.has(servable)) {
      const before = { ...servable.statistics.succeeded };
      await describeModel(servable);
      const { count, totalMs } = servable.statistics.succeeded;
      const meanMs = (totalMs - before.totalMs) / (count - before.count);
      this.exampleRunsMs.set(servable, count > before.count ? Math.round(meanMs * 10) / 10 : undefined);
    }
    return this.exampleRunsMs.get(servable);
  }

  /** Asked after each record, which may have gone over what another process has found of later files. */
  private async hasChanged(name: string, { revision }: Prepared): Promise<boolean> {
    await this.context.engine.repository.refresh();
    return revision !== this.revisionOf(name);
  }

  private revisionOf(name: string): string {
    const { engine, room } = this.context;
    return digest(JSON.stringify([engine.repository.revisionOf(name), RELEASE, room]), 32);
  }

  private verdictOn(name: string, revision: string): LaneVerdict | undefined {
    const known = this.verdicts.get(name);
    return known?.revision === revision ? known : undefined;
  }

  private async read(name: string): Promise<LaneVerdict | undefined> {
    const verdict = await readVerdict(this.context.bucket, name);
    this.verdicts.set(name, verdict);
    return verdict;
  }

  private async store(name: string, findings: Findings): Promise<void> {
    const verdict: LaneVerdict = { version: 1, name, ...findings, writtenAt: Date.now() };
    await this.context.bucket.putJson(verdictKey(name), verdict);
    this.verdicts.set(name, verdict);
  }
}
