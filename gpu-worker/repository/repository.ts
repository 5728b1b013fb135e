/**
 * The models of a worker. Discovery lists them, a `ServedModel` keeps the right versions of each in memory, and a
 * request leases one of those versions.
 */
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { invalid, kindOf, messageOf, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { digest } from '../../contracts/jobs/keys.ts';
import { type Environment, readModelSources, type WorkerWiring } from '../../contracts/wiring.ts';
import { type ModelConfig, mergeConfigs } from '../config/model-config.ts';
import type { Service } from '../platform/service.ts';
import type { Lease } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';
import { Discovery, type DiscoverySettings, type ListedModel, type NamedModel } from './discovery.ts';
import { deploymentRoot, isUploading } from './layout.ts';
import { type LoadContext, type LoadOrder, loadVersion } from './load-version.ts';
import {
  bytesFromEnvironment,
  GpuBudget,
  gpuBudgetBytes,
  LoadQueue,
  MemoryBudget,
  ramBudgetSize,
} from './memory-budget.ts';
import { Pins } from './pins.ts';
import { stepsOf } from './read-config.ts';
import { RolloutLedger } from './rollout/record.ts';
import { type ModelContext, type ModelUpdate, ServedModel } from './served-model.ts';
import { type ModelRef, type ModelStatus, unknownModel } from './status.ts';
import { DiskCache } from './stores/disk-cache.ts';

/** How often announcements are read, and the stores and models are asked whether anything is due. */
const TICK_MS = 1_000;
/** How long a scan may hold up a live request, or a tick. */
const SCAN_WAIT_MS = 2_000;
/** A request for an unknown model sets off a scan, since it may just have been uploaded: this often for 50 models. */
const SCAN_ON_MISS_EVERY_MS = 5_000;
/** Among more models than this, each waits for its first request, so that a worker is ready soon after it starts. */
const MAX_PRELOADED_MODELS = 50;

/** Plain data, so that it can cross from the supervisor to the serving process. */
export interface RepositorySettings extends DiscoverySettings {
  /**
   * With `on-request`, no timer runs between requests, for a process that is frozen then. A request first does what
   * has come due, and waits for its model's loads. @default 'watch'
   */
  readonly discovery?: 'watch' | 'on-request';
  /**
   * For the CPU lane, beside `on-request`. A model loads only for a request, whatever its settings say. When its files
   * or rollout record change it starts afresh, so a process that has run for long answers as a new one would.
   */
  readonly lazy?: boolean;
  /** Triton's explicit control mode: only these models load, until a client asks for others. `*` is all. */
  readonly explicit?: readonly string[];
  /** What loaded models may take together before the least recently used is evicted. */
  readonly memoryBudgetBytes?: number;
  /** By default, `models` in the per-user cache. */
  readonly diskCacheFolder?: string;
}

export interface RepositoryContext
  extends Omit<LoadContext, 'cache' | 'catalog'>,
    Pick<ModelContext, 'onLoad' | 'captureOf'> {
  /** Maps `name/version` to why it must not be loaded. */
  readonly setAside?: Readonly<Record<string, string>>;
  /** The name of the bucket that holds the rollout records, and announces changes to them and to its own models. */
  readonly rollouts?: string;
  /** Whether other workers serve the same models. Then loads are staggered, and a missing store is waited for. */
  readonly inFleet?: boolean;
  /** Where downloads are kept, for an owner that also clears it. */
  readonly cache?: DiskCache;
  /** Goes around the load of each version, and may change or refuse it. */
  readonly aroundLoad?: (
    order: LoadOrder,
    load: (order: LoadOrder) => Promise<Servable>,
  ) => Promise<Servable>;
}

/** What a worker of a deployment serves. */
export function fleetRepositorySettings(
  { bucket }: Pick<WorkerWiring, 'bucket'>,
  env: Environment,
): RepositorySettings {
  const { repositories, models } = readModelSources(env);
  return {
    roots: [deploymentRoot(bucket), ...repositories],
    models: Object.entries(models).map(([name, location]) => ({ name, location })),
  };
}

/** Rejects if a location does not exist or is denied. A store that is merely down is tried until it answers. */
export async function openRepository(
  settings: RepositorySettings,
  context: RepositoryContext,
): Promise<Repository> {
  const bucket = context.rollouts === undefined ? undefined : await openBucket(context.rollouts);
  const repository = new Repository(settings, context, bucket, await gpuBudgetBytes());
  await repository.start();
  return repository;
}

/** The AWS SDK is slow to import, so a worker on its own never does. */
async function openBucket(name: string): Promise<Bucket> {
  const { Bucket } = await import('../../contracts/aws/bucket.ts');
  const { createS3Client } = await import('../../contracts/aws/clients.ts');
  return new Bucket(createS3Client(), name);
}

export class Repository implements Service {
  /** Resolves once a store has been read and the first loads have ended, well or not. */
  readonly settled: Promise<void>;
  /** Keeps each job to the model that it began with. */
  readonly pins: Pins;
  private onFirstListing: () => void = () => {};
  private readonly models = new Map<string, ServedModel>();
  private listed = new Map<string, ListedModel>();
  /** Under explicit control, the models asked for, each with the settings that came with the request. */
  private readonly requested: Map<string, ModelConfig | undefined> | undefined;
  /** The models that have left the store and still have leases out. */
  private readonly closing = new Set<Promise<void>>();
  /** In a lazy repository, the revision that each served model was made for. */
  private readonly revisions = new WeakMap<ServedModel, string>();
  private readonly listeners = new Set<(name: string) => void>();
  private nextTickAt = 0;
  private nextScanOnMissAt = 0;
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;
  private readonly onRequest: boolean;
  private readonly pollSeconds: number | undefined;
  private readonly discovery: Discovery;
  private readonly context: ModelContext & Omit<RepositoryContext, 'setAside'>;

  constructor(settings: RepositorySettings, context: RepositoryContext, bucket?: Bucket, gpuBytes?: number) {
    const { log, inFleet = false, aroundLoad = (order, load) => load(order) } = context;
    const { lazy = false } = settings;
    const ledger = new RolloutLedger(log, bucket);
    const cache =
      context.cache ??
      new DiskCache(bytesFromEnvironment('TENSORLANE_MODEL_CACHE_MB'), settings.diskCacheFolder);
    const models = (): ServedModel[] => [...this.models.values()];
    this.onRequest = settings.discovery === 'on-request';
    this.pollSeconds = settings.pollSeconds;
    this.requested = settings.explicit && new Map(settings.explicit.map((name) => [name, undefined]));
    this.discovery = new Discovery(settings, {
      log,
      ledger,
      announcedRoot: bucket && deploymentRoot(bucket.name),
      trustsChanges: lazy,
      onScan: (listed) => this.apply(listed),
    });
    this.pins = new Pins({
      models: this,
      load: (order, catalog) => loadVersion(order, { ...context, cache, catalog }),
      catchUp: (ref, scan) => this.catchUp(ref, scan),
      inFleet,
    });
    this.context = {
      ...context,
      ledger,
      setAside: new Map(Object.entries(context.setAside ?? {})),
      queue: new LoadQueue(),
      budget: new MemoryBudget('ram', models, ramBudgetSize(settings.memoryBudgetBytes)),
      gpuBudget: gpuBytes === undefined ? undefined : new GpuBudget(models, gpuBytes),
      stagger: inFleet && !this.onRequest,
      waitForLoads: this.onRequest,
      lazy,
      load: (order) => aroundLoad(order, (given) => this.pins.load(given)),
      onChange: (name) => queueMicrotask(() => this.announce(name)),
    };
    this.settled = new Promise<void>((resolve) => {
      this.onFirstListing = resolve;
    }).then(() => this.loadsEnded());
  }

  async start(): Promise<void> {
    const { log, inFleet } = this.context;
    await this.discovery.poll();
    for (const { error, models, settings } of this.discovery.sources) {
      // A fleet waits out any error, since nobody is at hand to correct the location and start the worker again.
      if (error !== undefined && kindOf(error) !== 'unavailable' && !inFleet) {
        await this.stop();
        throw error;
      }
      if (error !== undefined) log.warn(`${messageOf(error)} It is tried again.`);
      else if (models?.length === 0) log.warn(`No model is in ${settings.location} yet. Add one as NAME/1/.`);
    }
    this.endTick();
  }

  /** Waits for every lease, and frees every model. Listeners are not told, since nothing has changed in the stores. */
  async stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.timer);
    this.listeners.clear();
    for (const model of this.models.values()) this.remove(model);
    await this.freed();
  }

  /**
   * Leases one version, which stays loaded until the lease is released. It waits for a model that is on its way into
   * memory, until `signal` aborts. Rejects with `not-found` for an unknown model or version, `invalid` for an unknown
   * label, and `unavailable`, with the reason, for a model that is present but cannot be served.
   */
  async acquire(ref: ModelRef, signal?: AbortSignal): Promise<Lease> {
    if (this.isTickDue()) await this.tick(signal);
    const model = this.models.get(ref.name);
    const known = model !== undefined && (!ref.forJob || model.has(ref.version));
    return (known ? model : await this.scanFor(ref, signal)).acquire(ref, signal);
  }

  /** As `acquire`, but it gives nothing where that would wait or refuse. It spares a small request its promises. */
  acquireNow(ref: ModelRef, signal?: AbortSignal): Lease | undefined {
    return this.isTickDue() ? undefined : this.models.get(ref.name)?.acquireNow(ref, signal);
  }

  status(name: string): ModelStatus | undefined {
    return this.models.get(name)?.status;
  }

  /** Every known model, loaded or not, by name. */
  list(): readonly ModelStatus[] {
    return [...this.models.values()].map(({ status }) => status).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** The versions in memory that live requests may name. */
  loaded(): readonly Servable[] {
    return [...this.models.values()].flatMap((model) => model.loaded());
  }

  /** The names of the models that have a version on its first load. */
  loading(): string[] {
    return [...this.models.values()].filter((model) => model.isOnFirstLoad).map(({ name }) => name);
  }

  /** Calls `listener` after a model's status has changed or it was loaded again. Returns a function that stops it. */
  onChange(listener: (name: string) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Under explicit control, loads a model or its changed files. `config` replaces its own until the next load. */
  async load(name: string, options: { readonly config?: ModelConfig } = {}): Promise<void> {
    await this.discovery.refresh();
    this.control(name, (requested) => requested.set(name, options.config)).wake();
    await this.checkLoaded(name);
  }

  /** Under explicit control, resolves once the model's leases are released and it is freed. */
  async unload(name: string): Promise<void> {
    await this.control(name, (requested) => requested.delete(name)).memorySettled();
  }

  /** Serves these models and no others. Resolves once they are loaded, and rejects if any cannot be. */
  async replaceModels(models: readonly NamedModel[]): Promise<void> {
    if (this.context.rollouts !== undefined) {
      const message =
        'A deployment serves what is in its bucket. Change the models there, or their model.yaml.';
      throw new TensorlaneError('precondition', message);
    }
    await this.discovery.replaceSources(models);
    for (const { name } of models) await this.checkLoaded(name);
  }

  /** Scans the stores now, and resolves once the loads that follow have ended. */
  async refresh(): Promise<void> {
    await this.discovery.refresh();
    await this.loadsEnded();
  }

  /** Does what has come due under `on-request` discovery. `acquire` does so itself; `status` and `list` do not. */
  async keepCurrent(signal?: AbortSignal): Promise<void> {
    if (this.isTickDue()) await this.tick(signal);
  }

  /** A model and the steps behind it, in an order in which they can load. */
  withSteps(name: string): string[] {
    return [...new Set([name, ...this.stepsBehind([name])])].reverse();
  }

  /** Changes with the files or the rollout record of a model or of its steps. A version that is uploading is left out. */
  revisionOf(name: string): string {
    const parts = this.withSteps(name).map((each) => {
      const { found, problem } = this.listed.get(each) ?? {};
      const versions = found?.versions.filter((version) => !isUploading(version));
      return [{ ...found, versions }, problem, this.context.ledger.recordOf(each)];
    });
    return digest(JSON.stringify(parts), 32);
  }

  /** Why the listing of a model may be out of date: the error of a store that holds it, or that might. */
  scanErrorOf(name: string): unknown {
    const mayHold = ({ models }: Discovery['sources'][number]): boolean =>
      !this.listed.has(name) || models?.some((model) => model.name === name) !== false;
    return this.discovery.sources.find((source) => source.error !== undefined && mayHold(source))?.error;
  }

  /** Whether a scan that begins now shows that no store holds the model. */
  async lacks(name: string): Promise<boolean> {
    const isAbsent = (): boolean => !this.models.has(name) && this.scanErrorOf(name) === undefined;
    if (isAbsent()) await this.discovery.refresh();
    return isAbsent();
  }

  /** Unloads a model, gives up its loads and forgets its failures. `freed` says when its memory is back. */
  reset(name: string): void {
    const model = this.models.get(name);
    if (model === undefined) return;
    this.remove(model);
    this.apply([...this.listed.values()]);
  }

  /** Resolves once the models that were reset, or have left the store, are out of memory. */
  async freed(): Promise<void> {
    await Promise.all(this.closing);
  }

  /** Ends the work that requests leave behind, for a process that is about to be frozen. */
  async finishWork(): Promise<void> {
    for (const model of [...this.models.values()]) await model.finishWork();
    if (this.context.ledger.hasUnsaved) await this.discovery.refresh();
    await this.freed();
  }

  private isTickDue(): boolean {
    return this.onRequest && this.nextTickAt <= Date.now();
  }

  /** Scans the stores that are due, then retries the loads and ends the job holds that are. */
  private async tick(signal?: AbortSignal): Promise<void> {
    // A lazy repository may have been frozen for days, so its last listing is no guide.
    await waitForScan(this.discovery.poll(), signal, this.context.lazy ? undefined : SCAN_WAIT_MS);
    if (!this.stopped) this.endTick();
  }

  private endTick(): void {
    const models = [...this.models.values()];
    for (const model of models) model.reconcileIfDue();
    // A store that cannot be read counts as behind too, since what it holds may have moved on.
    const unreadable = this.discovery.sources.filter(({ error }) => error !== undefined);
    const behind = models.filter(({ unmetReason }) => unmetReason !== undefined);
    this.context.metrics.series('ModelsBehind')(behind.length + unreadable.length);

    const tickMs = Math.min((this.pollSeconds || Infinity) * 1000, TICK_MS);
    if (this.onRequest) this.nextTickAt = Date.now() + tickMs;
    else this.timer = setTimeout(() => this.tick(), tickMs).unref();
  }

  /** Looks in the stores for a model, or a job's version, that is not known yet. */
  private async scanFor(ref: ModelRef, signal: AbortSignal | undefined): Promise<ServedModel> {
    const { models, discovery } = this;
    if (ref.forJob) await waitForScan(discovery.refresh(), signal);
    else if (this.pollSeconds !== 0 && Date.now() >= this.nextScanOnMissAt) {
      this.nextScanOnMissAt = Date.now() + SCAN_ON_MISS_EVERY_MS * Math.max(1, models.size / 50);
      await waitForScan(discovery.refresh(), signal, SCAN_WAIT_MS);
    }
    const model = models.get(ref.name);
    // `not-found` fails a job for good, so it needs a fresh listing. A live request needs only some listing.
    const failed = discovery.sources.find(
      (source) => source.error !== undefined && (ref.forJob || !source.models),
    );
    if (failed !== undefined && !model?.has(ref.version) && (ref.forJob || models.size === 0))
      throw new TensorlaneError(
        'unavailable',
        `Cannot look for model ${quote(ref.name)}: ${messageOf(failed.error)}`,
      );
    if (model === undefined) throw unknownModel(ref, [...models.keys()].sort());
    return model;
  }

  /** Makes the served models match what the stores hold, and what explicit control asks for. */
  private apply(listed: readonly ListedModel[]): void {
    if (this.stopped) return;
    const { models, requested } = this;
    this.listed = new Map(listed.map((each) => [each.found.name, each]));
    for (const model of models.values()) {
      if (this.listed.has(model.name)) continue;
      model.forgetCrashes();
      this.remove(model);
    }
    if (requested !== undefined) {
      const all = listed.length > 0 && requested.delete('*') ? [...this.listed.keys()] : [];
      for (const name of all) requested.set(name, undefined);
      for (const step of this.stepsBehind([...requested.keys()])) requested.set(step, requested.get(step));
    }

    const preload = requested !== undefined || listed.length <= MAX_PRELOADED_MODELS;
    for (const [name, { found, problem }] of this.listed) {
      const steps = this.stepsBehind([name]);
      // Ensembles that call one another in a ring would each wait for the next to load.
      const ring = steps.has(name) && `Its steps lead back to itself, through ${quoteAll(steps, 10)}.`;
      const config = ring ? undefined : this.configOf(name);
      const enabled = requested?.has(name) ?? true;
      const update = { found, config, problem: config ? undefined : ring || problem, enabled, preload };
      this.modelFor(update).update(update);
    }
    // Pinned models claim their memory first, and ensembles find their steps already planned.
    const rank = ({ name, pinned }: ServedModel): number =>
      this.stepsOf(name).length > 0 ? 2 : pinned ? 0 : 1;
    for (const model of [...models.values()].sort((a, b) => rank(a) - rank(b))) model.reconcile();

    const { sources } = this.discovery;
    if (sources.length === 0 || sources.some((source) => source.models !== undefined)) this.onFirstListing();
  }

  /** The served model that takes this update. In a lazy repository, each revision gets a new one. */
  private modelFor(update: ModelUpdate): ServedModel {
    const { name } = update.found;
    const revision = this.context.lazy ? this.revisionOf(name) : '';
    const known = this.models.get(name);
    if (known !== undefined && this.revisions.get(known) === revision) return known;
    if (known !== undefined) this.remove(known);
    const model = new ServedModel(update, this.context);
    this.models.set(name, model);
    this.revisions.set(model, revision);
    return model;
  }

  private remove(model: ServedModel): void {
    const closed = model.close();
    this.models.delete(model.name);
    this.closing.add(closed);
    void closed.then(() => this.closing.delete(closed));
    this.context.onChange(model.name);
  }

  /** Applies a client's `change` to the models that explicit control serves. */
  private control(
    name: string,
    change: (requested: Map<string, ModelConfig | undefined>) => void,
  ): ServedModel {
    if (this.requested === undefined) {
      const message = 'explicit model load / unload is not allowed unless --model-control-mode is explicit.';
      throw new TensorlaneError('unavailable', message);
    }
    const model = this.models.get(name);
    if (model === undefined) {
      const known = `Known models: ${quoteAll(this.models.keys(), 20)}.`;
      throw new TensorlaneError('not-found', `Model ${quote(name)} is not in the repository. ${known}`);
    }
    change(this.requested);
    this.apply([...this.listed.values()]);
    return model;
  }

  private configOf(name: string): ModelConfig | undefined {
    const sent = this.requested?.get(name);
    const config = sent ? mergeConfigs(sent) : this.listed.get(name)?.config;
    return config && this.context.lazy ? { ...config, preload: false, pinned: false } : config;
  }

  /** The models that an ensemble calls itself. None for any other model. */
  private stepsOf(name: string): string[] {
    return stepsOf(this.configOf(name) ?? {}) ?? [];
  }

  /** The steps of these models, the steps of those, and so on. */
  private stepsBehind(names: readonly string[]): Set<string> {
    const steps = new Set(names.flatMap((name) => this.stepsOf(name)));
    for (const step of steps) for (const next of this.stepsOf(step)) steps.add(next);
    return steps;
  }

  private announce(name: string): void {
    // An ensemble that failed for want of this step gets another try.
    if (this.status(name)?.versions.some(({ state }) => state === 'available')) {
      for (const model of this.models.values())
        if (this.stepsOf(model.name).includes(name) && model.unmetReason) model.wake();
    }
    for (const listener of this.listeners) {
      try {
        listener(name);
      } catch (error) {
        this.context.log.error(`A listener failed on a change of ${name}: ${messageOf(error)}`);
      }
    }
  }

  /** Whether that version is in memory as the store has it, once the changes that are on their way have arrived. */
  private async catchUp({ name, version }: ModelRef, scan: boolean): Promise<boolean> {
    const atRest = await this.discovery.catchUp(name, scan);
    const model = this.models.get(name);
    // Only versions that are being replaced are waited for. A new one may take minutes, and changes no other.
    await model?.loadsEnded(({ loaded }) => loaded !== undefined);
    return atRest && model?.status.reason === undefined && model?.versionAt(version)?.isCurrent === true;
  }

  private async loadsEnded(): Promise<void> {
    for (const model of [...this.models.values()]) await model.loadsEnded();
  }

  private async checkLoaded(name: string): Promise<void> {
    await this.models.get(name)?.loadsEnded();
    const reason = this.models.get(name)?.unmetReason;
    if (reason !== undefined) throw invalid(`Failed to load ${quote(name)}: ${reason}`);
  }
}

/** Resolves when the scan has ended or `limitMs` has passed, and rejects if `signal` aborts first. The scan goes on. */
function waitForScan(scan: Promise<void>, signal: AbortSignal | undefined, limitMs?: number): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  let leave: () => void;
  return new Promise<void>((resolve, reject) => {
    leave = () =>
      reject(new TensorlaneError('cancelled', 'The caller stopped waiting for the list of models.'));
    scan.then(resolve, reject);
    if (limitMs !== undefined) timer = setTimeout(resolve, limitMs).unref();
    if (signal?.aborted) leave();
    signal?.addEventListener('abort', leave);
  }).finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', leave);
  });
}
