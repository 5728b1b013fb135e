import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelConfig, withoutRollout } from '../config/model-config.ts';
import type { Servable } from '../servable/servable.ts';
import type { GpuBudget, GpuTenant } from './gpu-budget.ts';
import { type FoundModel, type FoundVersion, isUploading, UPLOADING_FILE } from './layout.ts';
import type { LoadQueue } from './load-queue.ts';
import type { LoadContext, LoadOrder } from './load-version.ts';
import { estimateBytes, type MemoryBudget, type Tenant } from './memory-budget.ts';
import type { WithinGpuBudget } from './placement.ts';
import { stepsOf, versionsOf } from './read-config.ts';
import { Resident } from './resident.ts';
import { totalBytes } from './stores/store.ts';
import { type Obstacle, VersionSlot } from './version-slot.ts';

/** Workers of a fleet wait a random share of about this long for each GiB, so that they do not all load at once. */
const STAGGER_MS_PER_GIB = 30_000;
const MAX_STAGGER_MS = 30_000;

/** What all the models of a worker share. */
export interface Workshop extends Pick<LoadContext, 'log' | 'metrics'> {
  readonly load: (order: LoadOrder) => Promise<Servable>;
  readonly queue: LoadQueue;
  readonly budget: MemoryBudget;
  /** Absent where there is no GPU. */
  readonly gpuBudget?: GpuBudget;
  readonly stagger: boolean;
  /** Why `name/version` must not be loaded. */
  readonly setAside: Readonly<Record<string, string>>;
  readonly onLoad?: (id: string) => () => void;
}

/** The model whose versions these are. */
export interface Owner extends Tenant {
  readonly onGpu: GpuTenant;
  wants(version: number): boolean;
  /** Called whenever a load or an unload has ended. */
  reconcile(): void;
}

/** Loads and unloads the versions of one model. Which ones is for its owner to say. */
export class Versions {
  readonly slots = new Map<number, VersionSlot>();
  /** What the store holds, highest first. */
  found = new Map<number, FoundVersion>();
  config: ModelConfig = {};
  residentBytes = 0;
  gpuBytes = 0;
  /** How many loads have succeeded. */
  loads = 0;
  private model: FoundModel;
  /** Counts the changes of those settings that a loaded version has built in. */
  private settings = 0;
  /** Work on memory that must end before the process does. */
  private readonly underWay = new Set<Promise<unknown>>();
  private readonly owner: Owner;
  private readonly workshop: Workshop;

  constructor(model: FoundModel, owner: Owner, workshop: Workshop) {
    this.model = model;
    this.owner = owner;
    this.workshop = workshop;
  }

  update(model: FoundModel, config: ModelConfig): void {
    if (!isDeepStrictEqual(withoutRollout(config), withoutRollout(this.config))) this.settings++;
    this.model = model;
    this.config = config;
    this.found = new Map(versionsOf(model, config).map((found) => [found.version, found]));
    for (const [version, slot] of this.slots) {
      const idle = slot.resident === undefined && slot.loading === undefined && slot.unloading === 0;
      if (idle && !this.found.has(version)) this.slots.delete(version);
    }
  }

  slotOf(version: number): VersionSlot {
    const slot = this.slots.get(version) ?? new VersionSlot();
    this.slots.set(version, slot);
    return slot;
  }

  residentOf(version: number | undefined): Resident | undefined {
    return version === undefined ? undefined : this.slots.get(version)?.resident;
  }

  /** Whether it is in memory as the store has it. */
  isCurrent(version: number | undefined): boolean {
    const found = version === undefined ? undefined : this.found.get(version);
    const slot = found && this.slots.get(found.version);
    return (
      found !== undefined &&
      slot?.resident !== undefined &&
      slot.loadedRecipe === slot.recipeOf(this.model, found, this.settings)
    );
  }

  bytesOf(version: number): number {
    if (stepsOf(this.config) !== undefined) return 0;
    return this.config.memoryBytes ?? estimateBytes(totalBytes(this.found.get(version)?.files ?? []));
  }

  /** Where on the GPU its newest version would run, going by the names of its files. */
  gpuHome(): GpuTenant['home'] {
    const [newest] = this.found.values();
    if (newest === undefined || this.config.device === 'cpu' || stepsOf(this.config) !== undefined)
      return undefined;
    return newest.files.some(({ path }) => /\.(pb|graphdef)$/.test(path)) ? 'tensorflow' : 'host';
  }

  obstacleTo(version: number): Obstacle | undefined {
    const found = this.found.get(version);
    const slot = this.slots.get(version);
    const failure =
      found && slot?.failure?.recipe === slot?.recipeOf(this.model, found, this.settings) && slot?.failure;
    return (
      (found && this.barrierTo(found)) ?? (failure ? { state: 'failed', reason: failure.reason } : undefined)
    );
  }

  /** Starts a load, unless the version is in memory as the store has it, or cannot be tried now. */
  ensure(version: number): void {
    const found = this.found.get(version);
    if (found === undefined || this.barrierTo(found) !== undefined) return;
    const slot = this.slotOf(version);
    const recipe = slot.recipeOf(this.model, found, this.settings);
    if (slot.resident !== undefined && slot.loadedRecipe === recipe) slot.failure = undefined;
    if (slot.isDue(recipe)) slot.loading = this.load(slot, found);
  }

  /** Loads come first, so nothing goes while a version that may replace it is still on its way. */
  unloadUnwanted(except: Resident | undefined): void {
    const slots = [...this.slots];
    if (slots.some(([version, { resident, loading }]) => loading && !resident && this.owner.wants(version)))
      return;
    for (const [version, slot] of slots)
      if (!this.owner.wants(version) && slot.resident !== except) this.unload(slot);
  }

  /** When a failed load is next to be tried, or a job's hold on a version ends. */
  nextDueAt(): number {
    let dueAt = Infinity;
    for (const [version, { failure, loading, keptUntil }] of this.slots) {
      if (!this.owner.wants(version)) continue;
      if (keptUntil > Date.now()) dueAt = Math.min(dueAt, keptUntil);
      if (failure && !loading) dueAt = Math.min(dueAt, failure.retryAt);
    }
    return dueAt;
  }

  private unload(slot: VersionSlot): void {
    const { resident } = slot;
    if (resident === undefined) return;
    const { name, version } = resident.servable;
    slot.resident = undefined;
    slot.unloading++;
    const retired = resident.retire().then(
      () => slot.resident ?? this.workshop.log.info(`Unloaded ${name} version ${version}`),
      (error) => this.workshop.log.error(`${name} version ${version} was not freed: ${messageOf(error)}`),
    );
    this.track(
      retired.then(() => {
        slot.unloading--;
        this.residentBytes -= resident.bytes;
        this.gpuBytes -= resident.gpuBytes;
        this.owner.reconcile();
      }),
    );
  }

  /** Resolves once no load is under way, including those that a failure has set off. */
  async loadsEnded(only: (slot: VersionSlot) => boolean = () => true): Promise<void> {
    for (;;) {
      const loads = [...this.slots.values()].filter(only).flatMap(({ loading }) => loading ?? []);
      if (loads.length === 0) return;
      await Promise.all(loads);
    }
  }

  /** Resolves once nothing is entering or leaving a runtime. A download is not waited for. */
  async memorySettled(): Promise<void> {
    while (this.underWay.size > 0) await Promise.all(this.underWay);
  }

  private track(work: Promise<unknown> | undefined): void {
    if (work === undefined) return;
    this.underWay.add(work);
    void work.then(() => this.underWay.delete(work));
  }

  private barrierTo(found: FoundVersion): Obstacle | undefined {
    const { version, changing } = found;
    const setAside = this.workshop.setAside[`${this.model.name}/${version}`];
    if (setAside !== undefined) return { state: 'failed', reason: setAside };
    if (isUploading(found)) {
      return {
        state: 'loading',
        reason: `Its upload has not finished: ${UPLOADING_FILE} is still in its folder.`,
      };
    }
    // With nothing in memory to fall back on, there is nothing to lose by trying.
    return changing && this.isServing()
      ? { state: 'loading', reason: 'Its files are still arriving.' }
      : undefined;
  }

  private isServing(): boolean {
    return [...this.slots.values()].some(({ resident }) => resident !== undefined);
  }

  private async load(slot: VersionSlot, version: FoundVersion): Promise<void> {
    const { model, config, settings, workshop } = this;
    const label = `${model.name} version ${version.version}`;
    const bytes = this.bytesOf(version.version);
    const startedAt = performance.now();
    const { gpuBudget } = workshop;
    let gpuBytes = 0;
    const withinGpuBudget: WithinGpuBudget = async (load) => {
      if (gpuBudget === undefined) return load();
      const charged = await gpuBudget.admit(this.owner.onGpu, bytes, load);
      gpuBytes = charged.bytes;
      this.gpuBytes += gpuBytes;
      await gpuBudget.settle(this.owner.onGpu);
      return charged.servable;
    };
    try {
      const servable = await workshop.load({
        model,
        version,
        config,
        onRead: (path) => slot.sideFiles.add(path),
        // An ensemble waits for the models that it calls, so it must not hold up their turns.
        inTurn: stepsOf(config) ? undefined : (load) => this.inTurn(version.version, bytes, load),
        withinGpuBudget,
      });
      this.unload(slot);
      slot.resident = new Resident(servable, bytes, gpuBytes);
      slot.loadedRecipe = slot.recipeOf(model, version, settings);
      slot.failure = undefined;
      this.loads++;
      const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
      const taking = gpuBytes > 0 ? `, and takes ${Math.ceil(gpuBytes / 2 ** 20)} MiB there` : '';
      workshop.log.info(
        `Loaded ${label} (${servable.model.format}) on ${servable.model.device} in ${seconds} s${taking}`,
      );
    } catch (error) {
      if (this.owner.wants(version.version)) {
        const before = slot.failure?.reason;
        const { reason } = slot.fail(error, slot.recipeOf(model, version, settings));
        workshop.metrics.series('ModelLoadFailures')(1);
        if (reason !== before) workshop.log.error(`${label} failed to load: ${reason}`);
      }
    }
    slot.loading = undefined;
    this.owner.reconcile();
  }

  private async inTurn(version: number, bytes: number, load: () => Promise<Servable>): Promise<Servable> {
    const { queue, budget, stagger, onLoad } = this.workshop;
    if (stagger && this.isServing() && !this.owner.awaited) {
      const spreadMs = Math.min(MAX_STAGGER_MS, (bytes / 2 ** 30) * STAGGER_MS_PER_GIB);
      await sleep(Math.random() * spreadMs, undefined, { ref: false });
    }
    const turn = async (): Promise<Servable> => {
      if (!this.owner.wants(version)) throw new TensorlaneError('cancelled', 'It is no longer wanted.');
      this.track(this.slots.get(version)?.loading);
      await budget.makeRoom(this.owner, bytes);
      this.residentBytes += bytes;
      const ended = onLoad?.(`${this.model.name}/${version}`);
      try {
        return await load();
      } catch (error) {
        this.residentBytes -= bytes;
        throw error;
      } finally {
        ended?.();
      }
    };
    return new Promise((resolve, reject) => {
      // The turn lasts until waiting calls have the version. Before that, the next load could not evict it.
      const wholeTurn = async (): Promise<void> => {
        const ended = this.slots.get(version)?.loading;
        await turn().then(resolve, reject);
        await ended;
      };
      void queue.run(wholeTurn, () => this.owner.awaited);
    });
  }
}
