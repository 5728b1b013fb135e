import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import { type ModelConfig, withoutRollout } from '../config/model-config.ts';
import type { Logger } from '../platform/log.ts';
import type { Metrics } from '../platform/metrics.ts';
import type { Capture } from '../servable/capture.ts';
import type { Lease } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';
import type { ListedModel } from './discovery.ts';
import { describeEmpty, filesRevisionOf } from './layout.ts';
import type { LoadOrder } from './load-version.ts';
import type { BudgetedModel, GpuBudget, GpuPool, LoadQueue, Memory, MemoryBudget } from './memory-budget.ts';
import { versionsOf } from './read-config.ts';
import { type Plan, planVersions, planWithLastResort, trialOf } from './rollout/plan.ts';
import type { RolloutLedger } from './rollout/record.ts';
import { TrafficSplit } from './rollout/traffic-split.ts';
import { type ModelRef, type ModelStatus, ROLLED_BACK, refusalOf } from './status.ts';
import { type LoadedVersion, Version } from './version.ts';

/** Workers of a fleet wait a random share of about this long for each GiB, so that they do not all load at once. */
const STAGGER_MS_PER_GIB = 30_000;
const MAX_STAGGER_MS = 30_000;
/** A load that takes longer says so, lest a silent server be taken for a stuck one. */
const SLOW_LOAD_MS = 5_000;

const NO_PLAN: Plan = { wanted: new Set() };

/** Counts requests across all models, which orders the models by last use without reading the clock. */
let requests = 0;

/** What all the models of a repository share. */
export interface ModelContext {
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly ledger: RolloutLedger;
  readonly queue: LoadQueue;
  readonly budget: MemoryBudget;
  /** Absent where there is no GPU. */
  readonly gpuBudget?: GpuBudget;
  /** Maps `name/version` to why it must not be loaded. An entry goes with its version's files, whose number may be used again. */
  readonly setAside: Map<string, string>;
  readonly stagger: boolean;
  /** Makes a request wait for its model's loads though a version could answer, since only requests keep them going. */
  readonly waitForLoads: boolean;
  /** See `RepositorySettings.lazy`. A failed load is not tried again, since that could fall to another model's request. */
  readonly lazy: boolean;
  readonly load: (order: LoadOrder) => Promise<Servable>;
  /** Called with `name/version` as a load enters its runtime, one at a time. What it returns is called after. */
  readonly onLoad?: (id: string) => () => void;
  /** Gives the place for a model's captured requests, if there is one. */
  readonly captureOf?: (model: string, percent: number) => Capture | undefined;
  readonly onChange: (name: string) => void;
}

/** With no `config`, the versions and settings stay as they were. */
export interface ModelUpdate extends ListedModel {
  /** False for a model that explicit control has not asked for. */
  readonly enabled: boolean;
  /** For a model whose config does not say. */
  readonly preload: boolean;
}

/** A request that waits for a load. */
interface Waiter {
  readonly ref: ModelRef;
  readonly signal: AbortSignal | undefined;
  readonly resolve: (lease: Lease) => void;
  readonly reject: (error: Error) => void;
}

/** One model on a worker: which version each request gets, and which versions must be in memory for that. */
export class ServedModel implements BudgetedModel {
  readonly name: string;
  status: ModelStatus;
  lastUse = 0;
  private config: ModelConfig = {};
  private settingsRevision = 0;
  private filesRevision: string;
  /** Those in the store, and those that have left it but are not yet freed. */
  private readonly versions = new Map<number, Version>();
  /** The numbers of those in the store, highest first. */
  private stored: readonly number[] = [];
  private plan: Plan = NO_PLAN;
  /** What unlabelled requests get. It lags the plan until the planned version is ready. */
  private current: LoadedVersion | undefined;
  private split: TrafficSplit | undefined;
  /** A `new` model may still be preloaded. An `evicted` one waits for a request. */
  private demand: 'new' | 'active' | 'evicted' = 'new';
  private readonly waiters = new Set<Waiter>();
  private readonly loads = new Map<Version, Promise<void>>();
  /** The loads and unloads that are inside a runtime, and so must end before the process does. */
  private readonly runtimeWork = new Set<Promise<void>>();
  private dueAt = Infinity;

  constructor(
    private latest: ModelUpdate,
    private readonly context: ModelContext,
  ) {
    this.name = latest.found.name;
    this.filesRevision = filesRevisionOf(latest.found);
    this.status = { name: this.name, versions: [], labels: {} };
  }

  acquire(ref: ModelRef, signal?: AbortSignal): Lease | Promise<Lease> {
    return this.acquireNow(ref, signal) ?? this.leaseOnceLoaded(ref, signal);
  }

  acquireNow(ref: ModelRef, signal?: AbortSignal): Lease | undefined {
    this.lastUse = ++requests;
    if (ref.forJob) this.versionAt(ref.version)?.holdForJob();
    return this.leaseNow(ref, signal);
  }

  /** Takes effect at the next `reconcile`. */
  update(latest: ModelUpdate): void {
    const { found: model, config } = latest;
    if (model !== this.latest.found) this.filesRevision = filesRevisionOf(model);
    this.latest = latest;
    if (config === undefined) return;
    if (!isDeepStrictEqual(withoutRollout(config), withoutRollout(this.config))) this.settingsRevision++;
    this.config = config;
    const found = new Map(versionsOf(model, config).map((each) => [each.version, each]));
    this.stored = [...found.keys()];
    for (const number of new Set([...this.stored, ...this.versions.keys()])) {
      const inStore = found.get(number);
      const version =
        this.versions.get(number) ?? new Version(number, this.context.setAside.get(this.idOf(number)));
      if (!inStore) this.context.setAside.delete(this.idOf(number));
      version.update(inStore && { model, version: inStore, config, settingsRevision: this.settingsRevision });
      if (inStore || version.isLoading || version.isInMemory) this.versions.set(number, version);
      else this.versions.delete(number);
    }
  }

  /** Brings memory, routing and status into line with the store. Safe to call at any time. */
  reconcile(justLoaded = false): void {
    const versions = [...this.versions.values()];
    const serves = this.serves;
    const usable = (number: number): boolean => {
      const version = this.versions.get(number);
      return version?.loaded !== undefined || version?.problem(serves) === undefined;
    };
    const record = this.context.ledger.recordOf(this.name);
    const plan = this.context.lazy ? planWithLastResort : planVersions;
    this.plan = this.latest.enabled ? plan(this.stored, this.config, record, usable) : NO_PLAN;
    if (this.pinned || this.awaited || this.mayPreload()) this.demand = 'active';

    // The plan lists the stable version first, so that it loads ahead of a canary.
    const planned = [...this.plan.wanted].flatMap((number) => this.versions.get(number) ?? []);
    const wanted = [...new Set([...planned, ...versions])].filter((version) => this.wants(version));
    for (const version of wanted) {
      const givenUp = this.context.lazy && version.hasFailed;
      if (version.shouldLoad(serves) && !givenUp) this.loads.set(version, this.load(version));
    }
    const { percent } = this.config.capture ?? {};
    const capture = percent ? this.context.captureOf?.(this.name, percent) : undefined;
    for (const { loaded } of versions) if (loaded !== undefined) loaded.servable.capture = capture;
    this.route();
    // Nothing is unloaded while a version that may replace it is on its way, since that one may yet fail.
    if (!wanted.some(({ isLoading, loaded }) => isLoading && loaded === undefined)) {
      for (const version of versions)
        if (!this.wants(version) && version.loaded !== this.current) this.unload(version);
    }
    this.publishStatus(justLoaded);
    this.answerWaiters();
    this.dueAt = wanted.reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity);
  }

  /** Retries a failed load, or ends a job's hold, if the time for it has come. */
  reconcileIfDue(): void {
    if (this.dueAt <= Date.now()) this.reconcile();
  }

  /** Loads the model now, whatever `preload` says, and gives failed versions another try. */
  wake(): void {
    this.demand = 'active';
    for (const version of this.versions.values()) version.retryNow();
    this.reconcile();
  }

  evict(): Promise<void> {
    if (this.demand === 'active')
      this.context.log.info(`Evicting ${this.name} to make room; its next call loads it again`);
    this.demand = 'evicted';
    for (const version of this.versions.values()) version.endJobHold();
    this.reconcile();
    return this.memorySettled();
  }

  /** For a model that has left the store. Another may come under its name, and is not to blame for its crashes. */
  forgetCrashes(): void {
    for (const number of this.versions.keys()) this.context.setAside.delete(this.idOf(number));
  }

  /** Waits for every lease, and frees every version. */
  close(): Promise<void> {
    this.latest = { ...this.latest, enabled: false };
    this.reconcile();
    return this.memorySettled();
  }

  /** Resolves once no load is under way, including those that a failure has set off. */
  async loadsEnded(only: (version: Version) => boolean = () => true): Promise<void> {
    for (;;) {
      const loads = [...this.loads].flatMap(([version, load]) => (only(version) ? [load] : []));
      if (loads.length === 0) return;
      await Promise.all(loads);
    }
  }

  /** Resolves once nothing is entering or leaving a runtime. A download is not waited for. */
  async memorySettled(): Promise<void> {
    while (this.runtimeWork.size > 0) await Promise.all(this.runtimeWork);
  }

  /** Resolves once its loads, its unloads and the calls that a trial mirrors have ended. */
  async finishWork(): Promise<void> {
    await this.split?.mirrorsEnded();
    await this.loadsEnded();
    await this.memorySettled();
  }

  /** Whether the store holds that version, or with none named, any. */
  has(number: number | undefined): boolean {
    return number === undefined ? this.stored.length > 0 : this.stored.includes(number);
  }

  versionAt(number: number | undefined): Version | undefined {
    return number === undefined ? undefined : this.versions.get(number);
  }

  /** The versions in memory that live requests may name. */
  loaded(): Servable[] {
    return this.status.versions.flatMap(({ version }) => this.offered(version)?.servable ?? []);
  }

  /** Why something that should be serving is not, if so. */
  get unmetReason(): string | undefined {
    const unmet = this.status.versions.find(({ version: number, state }) => {
      const version = this.versions.get(number);
      return version && this.wants(version) && (state !== 'available' || version.hasFailed);
    });
    return this.status.reason ?? (unmet && `version ${unmet.version}: ${unmet.reason ?? unmet.state}`);
  }

  /** Whether a version is being loaded for the first time, as opposed to being tried again. */
  get isOnFirstLoad(): boolean {
    return [...this.loads.keys()].some(({ hasFailed }) => !hasFailed);
  }

  get pinned(): boolean {
    return this.config.pinned === true;
  }

  get awaited(): boolean {
    return this.waiters.size > 0;
  }

  get gpuPool(): GpuPool | undefined {
    return this.latest.enabled ? this.versionAt(this.stored[0])?.needs?.gpuPool : undefined;
  }

  heldBytes(memory: Memory): number {
    return [...this.versions.values()].reduce((sum, version) => sum + version.heldBytes(memory), 0);
  }

  plannedBytes(memory: Memory): number {
    return Math.max(this.heldBytes(memory), this.demand === 'active' ? this.wantedBytes(memory) : 0);
  }

  private leaseNow(ref: ModelRef, signal: AbortSignal | undefined): Lease | undefined {
    if (this.waitsForLoads) return undefined;
    if (ref.version === undefined && ref.label === undefined)
      return ((ref.forJob || ref.forMetadata ? undefined : this.split) ?? this.current)?.lease(signal);
    const number = this.numberFor(ref);
    return (ref.forJob ? this.versionAt(number)?.loaded : this.offered(number))?.lease(signal);
  }

  private leaseOnceLoaded(ref: ModelRef, signal: AbortSignal | undefined): Promise<Lease> {
    const { name, waiters } = this;
    const number = this.numberFor(ref);
    // A request that no load could answer must not wake the model.
    if (!this.waitsForLoads && (number === undefined || !(ref.forJob || this.plan.wanted.has(number))))
      throw refusalOf(ref, this.status);
    if (waiters.size >= LIMITS.queuedCalls)
      throw new TensorlaneError('busy', `${waiters.size} calls are waiting for ${quote(name)} to load.`);

    let leave: () => void;
    return new Promise<Lease>((resolve, reject) => {
      const waiter = { ref, signal, resolve, reject };
      leave = () => {
        waiters.delete(waiter);
        reject(new TensorlaneError('cancelled', `The caller stopped waiting for ${quote(name)} to load.`));
      };
      if (signal?.aborted) return leave();
      signal?.addEventListener('abort', leave);
      const isFirst = ![...waiters].some((other) => isDeepStrictEqual(other.ref, ref));
      waiters.add(waiter);
      if (isFirst) this.reconcile();
    }).finally(() => signal?.removeEventListener('abort', leave));
  }

  private answerWaiters(): void {
    if (this.waitsForLoads) return;
    for (const waiter of this.waiters) {
      const lease = this.leaseNow(waiter.ref, waiter.signal);
      const version = this.versionAt(this.numberFor(waiter.ref));
      if (lease === undefined && version?.isLoading && this.wants(version)) continue;
      this.waiters.delete(waiter);
      if (lease === undefined) waiter.reject(refusalOf(waiter.ref, this.status));
      else waiter.resolve(lease);
    }
  }

  private get waitsForLoads(): boolean {
    return this.context.waitForLoads && this.loads.size > 0;
  }

  private numberFor({ version, label }: ModelRef): number | undefined {
    if (label === undefined) return version ?? this.plan.stable;
    return Object.hasOwn(this.status.labels, label) ? this.status.labels[label] : undefined;
  }

  /** That version, if it is loaded and live requests may name it. One that is only held for a job is not offered. */
  private offered(number: number | undefined): LoadedVersion | undefined {
    const loaded = this.versionAt(number)?.loaded;
    return loaded === this.current || this.plan.wanted.has(number as number) ? loaded : undefined;
  }

  private get serves(): boolean {
    return [...this.versions.values()].some(({ loaded }) => loaded !== undefined);
  }

  private wants({ number, isStored, isHeldForJob }: Version): boolean {
    const isNeeded = this.plan.wanted.has(number) || isHeldForJob;
    return this.demand === 'active' && this.latest.enabled && isStored && isNeeded;
  }

  private wantedBytes(memory: Memory): number {
    if (memory === 'gpu' && this.gpuPool === undefined) return 0;
    const sizes = [...this.plan.wanted].map((number) => this.versionAt(number)?.needs?.[memory] ?? 0);
    return sizes.reduce((sum, bytes) => sum + bytes, 0);
  }

  private mayPreload(): boolean {
    const preload = this.config.preload ?? this.latest.preload;
    if (this.demand !== 'new' || !preload || this.plan.wanted.size === 0) return false;
    const { budget, gpuBudget } = this.context;
    if (!budget.hasRoomFor(this.wantedBytes('ram'))) return false;
    return this.gpuPool === undefined || gpuBudget?.hasRoomFor(this.wantedBytes('gpu')) !== false;
  }

  /** Downloads a version, waits for its turn, makes room for it, and loads it. */
  private async load(version: Version): Promise<void> {
    const { log, metrics, queue, budget, gpuBudget, onLoad } = this.context;
    const title = `${this.name} version ${version.number}`;
    const { needs } = version;
    const startedAt = performance.now();
    let endTurn: (() => void) | undefined;

    const inTurn = async (bytes: number, load: () => Promise<Servable>): Promise<Servable> => {
      await this.stagger(bytes);
      endTurn = await queue.takeTurn(this);
      if (!this.wants(version)) throw new TensorlaneError('cancelled', 'It is no longer wanted.');
      this.trackRuntimeWork(this.loads.get(version) as Promise<void>);
      await budget.makeRoom(this, bytes);
      version.charge('ram', bytes);
      const ended = onLoad?.(this.idOf(version.number));
      return load().finally(ended);
    };
    const chargeGpu = (bytes: number): void => version.charge('gpu', bytes);
    const notice = setTimeout(() => log.info(`${title} is still loading`), SLOW_LOAD_MS).unref();
    try {
      const servable = await this.context.load({
        ...version.beginLoad(),
        // An ensemble, which has no needs, waits for the loads of its steps, so it must not hold the turn.
        inTurn: needs && ((load) => inTurn(needs.ram, load)),
        ram: budget.allowanceFor(this, (bytes) => version.charge('ram', bytes)),
        withinGpuBudget: needs && gpuBudget && ((load) => gpuBudget.admit(this, needs.gpu, load, chargeGpu)),
      });
      this.unload(version);
      const gpuMiB = Math.ceil(version.finishLoad(servable).bytes.gpu / 2 ** 20);
      const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
      const taking = gpuMiB > 0 ? `, and takes ${gpuMiB} MiB there` : '';
      const { format, device } = servable.model;
      log.info(`Loaded ${title} (${format}) on ${device} in ${seconds} s${taking}`);
    } catch (error) {
      if (this.wants(version)) {
        metrics.series('ModelLoadFailures')(1);
        if (version.failLoad(error)) log.error(`${title} failed to load: ${messageOf(error)}`);
      } else version.abandonLoad();
    }
    clearTimeout(notice);
    this.loads.delete(version);
    this.reconcile(version.loaded !== undefined && !version.hasFailed);
    // The turn lasts until the waiting requests have their leases. Before that, the next load could not evict it.
    endTurn?.();
  }

  private async stagger(bytes: number): Promise<void> {
    if (!this.context.stagger || !this.serves || this.awaited) return;
    const spreadMs = Math.min(MAX_STAGGER_MS, (bytes / 2 ** 30) * STAGGER_MS_PER_GIB);
    await sleep(Math.random() * spreadMs, undefined, { ref: false });
  }

  private unload(version: Version): void {
    if (version.loaded === undefined) return;
    const { log } = this.context;
    const title = `${this.name} version ${version.number}`;
    const freed = version.unload().then(
      // A copy that only made way for another of the same version is not worth a line.
      () => version.loaded ?? log.info(`Unloaded ${title}`),
      (error) => log.error(`${title} was not freed: ${messageOf(error)}`),
    );
    this.trackRuntimeWork(freed.then(() => this.reconcile()));
  }

  private trackRuntimeWork(work: Promise<void>): void {
    this.runtimeWork.add(work);
    void work.then(() => this.runtimeWork.delete(work));
  }

  private idOf(number: number): string {
    return `${this.name}/${number}`;
  }

  /** Chooses what unlabelled requests get: the stable version, and any canary or shadow beside it. */
  private route(): void {
    const { name, plan } = this;
    const { log, metrics, ledger } = this.context;
    const before = this.current?.servable.version;
    const serving = this.demand === 'active' && plan.wanted.size > 0 && plan.withheld === undefined;
    const current = serving
      ? (this.versionAt(plan.stable)?.loaded ?? this.versionAt(before)?.loaded)
      : undefined;
    this.current = current;
    if (before !== undefined && current !== undefined && current.servable.version !== before)
      log.info(`${name} now serves version ${current.servable.version}, in place of ${before}`);

    const config = trialOf(plan.candidate, this.config, ledger.recordOf(name));
    const candidate = this.versionAt(plan.candidate)?.loaded;
    if (this.split?.matches(current, candidate, config)) return;
    this.split?.end();
    this.split = undefined;
    if (!config || !current || !candidate || candidate === current) return;
    const { version } = candidate.servable;
    log.info(`${name} version ${version} is a ${config.mode} for ${config.percent}% of the calls`);
    const rollBack = (reason: string): void => {
      log.error(`Rolled back ${name} version ${version}: ${reason}`);
      metrics.series('Rollbacks')(1);
      ledger.rollBack(name, version, reason);
      this.reconcile();
    };
    // A lazy repository's process may get only one request, which must have the candidate's chance like any other.
    const phase = this.context.lazy ? Math.random() : 0;
    this.split = new TrafficSplit(current, candidate, config, metrics, rollBack, phase);
  }

  /** A version that was `justLoaded` again has the same status, but may have other signatures, so listeners are told. */
  private publishStatus(justLoaded: boolean): void {
    const { name, plan, split, serves, latest, context } = this;
    const { rolledBack } = context.ledger.recordOf(name);
    const current = this.current?.servable.version;
    const versions = [...this.versions.values()]
      .filter(({ isStored, isInMemory }) => (isStored && latest.enabled) || isInMemory)
      .sort((a, b) => b.number - a.number)
      .map((version) => {
        const { number } = version;
        const offered = plan.wanted.has(number) || number === current;
        return version.status(offered, serves, rolledBack[number] && ROLLED_BACK + rolledBack[number]);
      });
    const defaultVersion = current ?? plan.stable;
    // A version's own settings are read only as it loads, so what they said outlasts an eviction.
    const lastSource = this.status.defaultVersion === defaultVersion ? this.status.source : undefined;
    const status: ModelStatus = {
      name,
      versions,
      labels: this.config.labels ?? {},
      defaultVersion,
      source: this.current ? this.current.servable.config.source : (lastSource ?? this.config.source),
      reason: latest.problem ?? plan.withheld ?? this.whyNoVersion(),
      trial: split?.trial,
      filesRevision: this.filesRevision,
    };
    if (!justLoaded && isDeepStrictEqual(status, this.status)) return;
    if (latest.enabled && status.reason && status.reason !== this.status.reason)
      context.log.warn(`${name}: ${status.reason}`);
    this.status = status;
    context.onChange(name);
  }

  private whyNoVersion(): string | undefined {
    const { found, enabled } = this.latest;
    if (this.stored.length === 0) return describeEmpty(found);
    const policy = this.config.versions;
    if (!enabled || this.plan.wanted.size > 0 || policy?.kind !== 'specific') return undefined;
    const present = this.stored.slice(0, 20).join(', ');
    return `Its settings name version ${policy.versions.join(', ')}, but ${found.location} has only ${present}.`;
  }
}
