import { setTimeout as sleep } from 'node:timers/promises';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import type { ModelPin } from '../../contracts/jobs/record.ts';
import type { WorkerWiring } from '../../contracts/wiring.ts';
import type { ModelConfig } from '../config/model-config.ts';
import type { GpuHealth } from '../platform/gpu/health.ts';
import type { Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import type { Service } from '../platform/service.ts';
import type { Lease } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';
import type { Catalog, ModelRef, ModelStatus } from './catalog.ts';
import { GpuBudget, type GpuTenant, gpuBudgetBytes } from './gpu-budget.ts';
import { LoadQueue } from './load-queue.ts';
import { loadVersion } from './load-version.ts';
import { budgetSizeOf, MemoryBudget } from './memory-budget.ts';
import { ModelTable } from './model-table.ts';
import { Pins } from './pins.ts';
import { unknownModel } from './refusals.ts';
import {
  budgetsFrom,
  deploymentRoot,
  type NamedModel,
  type RepositorySettings,
} from './repository-settings.ts';
import type { Work } from './resident.ts';
import { RolloutLedger } from './rollout/ledger.ts';
import { Source } from './source.ts';
import { DiskCache } from './stores/disk-cache.ts';
import { normalizeLocation } from './stores/open-store.ts';
import { type Sighting, Watcher } from './watcher.ts';

/** A call to an unknown model sets off a look, since it may just have been uploaded: this often for 50 models. */
const LOOK_ON_MISS_EVERY_MS = 5_000;
const LOOK_ON_MISS_WAIT_MS = 2_000;

export interface RepositoryContext {
  readonly log: Logger;
  readonly metrics: Metrics;
  /** In a deployment, changes are announced and rollout decisions are kept through its bucket. */
  readonly wiring?: WorkerWiring;
  readonly gpuHealth?: GpuHealth;
  /** Maps `name/version` to why it must not be loaded. */
  readonly setAside?: Readonly<Record<string, string>>;
  /** Called with `name/version` as a load enters its runtime, one at a time. What it returns is called after. */
  readonly onLoad?: (id: string) => () => void;
}

export interface Repository extends Catalog, Service {
  /** Resolves once a store has been read and the first loads have ended, well or not. */
  readonly settled: Promise<void>;

  /** Under explicit control, loads a model or its changed files. `config` replaces its own until the next load. */
  load(name: string, options?: { readonly config?: ModelConfig }): Promise<void>;

  /** Under explicit control, resolves once the model's calls have finished and it is freed. */
  unload(name: string): Promise<void>;

  /** Serves these models and no others. Resolves once they are loaded, and rejects if any cannot be. */
  replaceModels(models: readonly NamedModel[]): Promise<void>;

  /** Looks at the stores now, and resolves once the loads that follow have ended. */
  refresh(): Promise<void>;
}

/** Rejects if a location does not exist or is denied. A store that is merely down is tried until it answers. */
export async function openRepository(
  settings: RepositorySettings,
  context: RepositoryContext,
): Promise<Repository> {
  const repository = new WatchedRepository(
    settings,
    context,
    context.wiring && (await bucketOf(context.wiring)),
    await gpuBudgetBytes(settings.gpuBudgetBytes ?? budgetsFrom(process.env).gpuBudgetBytes),
  );
  await repository.start();
  return repository;
}

async function bucketOf({ bucket }: WorkerWiring): Promise<Bucket> {
  const [{ Bucket }, { createS3Client }] = await Promise.all([
    import('../../contracts/aws/bucket.ts'),
    import('../../contracts/aws/clients.ts'),
  ]);
  return new Bucket(createS3Client(), bucket);
}

class WatchedRepository implements Repository {
  readonly settled: Promise<void>;
  private onFirstListing: () => void = () => {};
  private nextLookOnMissAt = 0;
  private readonly table: ModelTable;
  private readonly watcher: Watcher;
  private readonly pins: Pins;
  private readonly pollMs: number | undefined;
  private readonly context: RepositoryContext;

  constructor(
    settings: RepositorySettings,
    context: RepositoryContext,
    bucket: Bucket | undefined,
    gpuBytes: number | undefined,
  ) {
    const { log, metrics, wiring, setAside = {}, onLoad, gpuHealth } = context;
    const budgetSize = budgetSizeOf(settings.memoryBudgetBytes ?? budgetsFrom(process.env).memoryBudgetBytes);
    const gpuTenants = (): GpuTenant[] => [...this.table.models.values()].map(({ onGpu }) => onGpu);
    const cache = new DiskCache(
      settings.diskCacheBytes ?? budgetsFrom(process.env).diskCacheBytes,
      settings.diskCacheFolder,
    );
    const ledger = new RolloutLedger(log, bucket);
    this.context = context;
    this.pollMs = settings.pollSeconds && settings.pollSeconds * 1000;
    this.pins = new Pins({
      models: this,
      load: (order, steps) => loadVersion(order, { log, metrics, cache, gpuHealth, catalog: steps as never }), // SHIM: the cast
      catchUp: (ref, look) => this.catchUp(ref, look),
      inFleet: wiring !== undefined,
    });
    this.table = new ModelTable(
      {
        log,
        metrics,
        ledger,
        setAside,
        onLoad,
        load: (order) => this.pins.load(order),
        queue: new LoadQueue(),
        budget: new MemoryBudget(() => this.table.models.values(), budgetSize),
        gpuBudget: gpuBytes === undefined ? undefined : new GpuBudget(gpuTenants, gpuBytes),
        stagger: wiring !== undefined,
      },
      settings.explicit,
    );
    const roots = [...new Set(settings.roots.map(normalizeLocation))].map((location) => {
      const own = wiring !== undefined && location === deploymentRoot(wiring.bucket);
      return new Source({ location, repository: own, announced: own, pollMs: this.pollMs });
    });
    this.watcher = new Watcher([...this.sourcesOf(settings.models), ...roots], {
      log,
      ledger,
      defaults: settings.defaults,
      pollMs: this.pollMs,
      onLook: (sightings) => this.onLook(sightings),
      onTick: () => metrics.series('ModelsBehind')(this.countBehind()),
    });
    this.settled = new Promise<void>((resolve) => {
      this.onFirstListing = resolve;
    }).then(() => this.table.loadsEnded());
  }

  async start(): Promise<void> {
    const { log, wiring } = this.context;
    await this.watcher.start();
    for (const { error, models, settings } of this.watcher.sources) {
      // A fleet has nobody at hand to correct it and start it again.
      if (error !== undefined && kindOf(error) !== 'unavailable' && wiring === undefined) {
        await this.stop();
        throw error;
      }
      if (error !== undefined) log.warn(`${messageOf(error)} It is tried again.`);
      else if (models?.length === 0) log.warn(`No model is in ${settings.location} yet. Add one as NAME/1/.`);
    }
  }

  async acquire(ref: ModelRef, signal?: AbortSignal): Promise<Lease> {
    const model = this.table.models.get(ref.name);
    const known = model !== undefined && (!ref.forJob || model.has(ref.version));
    return known ? model.acquire(ref, signal) : this.acquireAfterLook(ref, signal);
  }

  acquirePinned(name: string, pin: ModelPin, signal?: AbortSignal): Promise<Lease> {
    return this.pins.acquire(name, pin, signal);
  }

  // SHIM
  async use<T>(ref: ModelRef, work: Work<T>): Promise<T> {
    return (await this.acquire(ref)).use(({ servable }) => work(servable));
  }

  pin(ref: ModelRef, look: boolean): Promise<ModelPin> {
    return this.pins.pin(ref, look);
  }

  // SHIM
  async usePinned<T>(name: string, pin: ModelPin, work: Work<T>): Promise<T> {
    return (await this.acquirePinned(name, pin)).use(({ servable }) => work(servable));
  }

  status(name: string): ModelStatus | undefined {
    return this.table.models.get(name)?.status;
  }

  list(): readonly ModelStatus[] {
    return this.table.list();
  }

  loaded(): readonly Servable[] {
    return this.table.loaded();
  }

  onChange(listener: (name: string) => void): () => void {
    return this.table.onChange(listener);
  }

  async load(name: string, options: { readonly config?: ModelConfig } = {}): Promise<void> {
    await this.watcher.refresh();
    this.table.request(name, options).wake();
    await this.checkLoaded([name]);
  }

  async unload(name: string): Promise<void> {
    await this.table.request(name).versions.memorySettled();
  }

  async replaceModels(models: readonly NamedModel[]): Promise<void> {
    if (this.context.wiring !== undefined) {
      const message =
        'A deployment serves what is in its bucket. Change the models there, or their model.yaml.';
      throw new TensorlaneError('precondition', message);
    }
    // A list with a mistake in it must leave the old one serving.
    const sources = this.sourcesOf(models);
    await Promise.all(sources.map((source) => source.look(true)));
    this.watcher.sources = sources;
    await this.watcher.refresh();
    await this.checkLoaded(models.map(({ name }) => name));
  }

  async refresh(): Promise<void> {
    await this.watcher.refresh();
    await this.table.loadsEnded();
  }

  stop(): Promise<void> {
    this.watcher.stop();
    return this.table.close();
  }

  private sourcesOf(models: readonly NamedModel[]): Source[] {
    return models.map(({ name, location, overrides }, index) => {
      if (models.findIndex((model) => model.name === name) < index) {
        throw new TensorlaneError(
          'invalid',
          `Model ${quote(name)} is listed twice. Give each a name of its own.`,
        );
      }
      return new Source({ name, location: normalizeLocation(location), overrides, pollMs: this.pollMs });
    });
  }

  private onLook(sightings: readonly Sighting[]): void {
    const { sources } = this.watcher;
    this.table.apply(sightings);
    if (sources.length === 0 || sources.some(({ models }) => models !== undefined)) this.onFirstListing();
  }

  /** A store that cannot be read counts too, since what it holds may have moved on. */
  private countBehind(): number {
    const models = [...this.table.models.values()].filter(({ shortfall }) => shortfall !== undefined);
    return models.length + this.watcher.sources.filter(({ error }) => error !== undefined).length;
  }

  /** Only versions that are being replaced are waited for. A new one may take minutes, and changes no other. */
  private async catchUp({ name, version }: ModelRef, look: boolean): Promise<boolean> {
    const atRest = await this.watcher.catchUp(name, look);
    const model = this.table.models.get(name);
    await model?.versions.loadsEnded(({ resident }) => resident !== undefined);
    return atRest && model?.status.reason === undefined && model?.versions.isCurrent(version) === true;
  }

  private async acquireAfterLook(ref: ModelRef, signal?: AbortSignal): Promise<Lease> {
    const { models } = this.table;
    if (ref.forJob) await this.watcher.refresh();
    else if (this.pollMs !== 0 && Date.now() >= this.nextLookOnMissAt) {
      this.nextLookOnMissAt = Date.now() + LOOK_ON_MISS_EVERY_MS * Math.max(1, models.size / 50);
      await Promise.race([this.watcher.refresh(), sleep(LOOK_ON_MISS_WAIT_MS, undefined, { ref: false })]);
    }
    const model = models.get(ref.name);
    // A job must not be failed for good on the word of a listing that is out of date.
    const blind = this.watcher.sources.find(
      ({ error, models }) => error !== undefined && (ref.forJob || !models),
    );
    if (blind !== undefined && !model?.has(ref.version) && (ref.forJob || models.size === 0)) {
      throw new TensorlaneError(
        'unavailable',
        `Cannot look for model ${quote(ref.name)}: ${messageOf(blind.error)}`,
      );
    }
    if (model === undefined) throw unknownModel(ref, [...models.keys()].sort());
    return model.acquire(ref, signal);
  }

  private async checkLoaded(names: readonly string[]): Promise<void> {
    for (const name of names) {
      await this.table.models.get(name)?.versions.loadsEnded();
      const reason = this.table.models.get(name)?.shortfall;
      if (reason !== undefined)
        throw new TensorlaneError('invalid', `Failed to load ${quote(name)}: ${reason}`);
    }
  }
}
