import { isDeepStrictEqual } from 'node:util';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { LIMITS } from '../../contracts/limits.ts';
import type { ModelConfig } from '../config/model-config.ts';
import type { Lease } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';
import type { ModelRef, ModelStatus } from './catalog.ts';
import type { GpuTenant } from './gpu-budget.ts';
import type { FoundModel } from './layout.ts';
import { refusalOf } from './refusals.ts';
import type { Resident } from './resident.ts';
import type { RolloutLedger } from './rollout/ledger.ts';
import { type Plan, planVersions } from './rollout/plan.ts';
import { TrafficSplit } from './rollout/traffic-split.ts';
import { statusOf } from './status.ts';
import { type Owner, Versions, type Workshop } from './versions.ts';

/** How long a version stays after a job last used it, so that it is not loaded again for every shard. */
const KEPT_FOR_JOB_MS = 60_000;

const NO_PLAN: Plan = { wanted: new Set() };

/** Counts calls across all models, which orders them by last use without a look at the clock. */
let calls = 0;

export interface ModelHost extends Workshop {
  readonly ledger: RolloutLedger;
  readonly onChange: (name: string) => void;
}

export interface ModelUpdate {
  readonly found: FoundModel;
  /** Absent while its config file cannot be read. Then nothing changes until it can. */
  readonly config?: ModelConfig;
  readonly problem?: string;
  /** False for a model that explicit control has not asked for. */
  readonly enabled: boolean;
  /** For a model whose config does not say. */
  readonly preload: boolean;
}

interface Waiter {
  readonly ref: ModelRef;
  readonly start: (resident: Resident) => void;
  readonly refuse: (error: Error) => void;
}

/** One model on a worker: which version each call gets, and which versions must be in memory for that. */
export class ServedModel implements Owner {
  readonly name: string;
  readonly versions: Versions;
  readonly onGpu: GpuTenant = gpuTenantOf(this);
  status: ModelStatus;
  lastUse = 0;
  private latest: ModelUpdate;
  private plan: Plan = NO_PLAN;
  /** What unlabelled calls get now. It lags the plan until the planned version is ready. */
  private current: Resident | undefined;
  private trial: TrafficSplit | undefined;
  /** `new` may still be preloaded; `evicted` waits for a call. */
  private demand: 'new' | 'active' | 'evicted' = 'new';
  private waiters: Waiter[] = [];
  private announcedLoads = 0;
  private timer: NodeJS.Timeout | undefined;
  private readonly host: ModelHost;

  constructor(found: FoundModel, host: ModelHost) {
    this.name = found.name;
    this.host = host;
    this.latest = { found, enabled: true, preload: false };
    this.versions = new Versions(found, this, host);
    this.status = { name: found.name, versions: [], labels: {} };
  }

  acquire(ref: ModelRef, signal?: AbortSignal): Lease | Promise<Lease> {
    this.lastUse = ++calls;
    if (ref.forJob && ref.version !== undefined && this.versions.found.has(ref.version)) {
      this.versions.slotOf(ref.version).keptUntil = Date.now() + KEPT_FOR_JOB_MS;
    }
    const resident = this.residentFor(ref);
    return resident === undefined ? this.waitForLoad(ref, signal) : this.lease(ref, resident, signal);
  }

  /** Takes effect at the next `reconcile`. */
  update(latest: ModelUpdate): void {
    this.latest = latest;
    if (latest.config !== undefined) this.versions.update(latest.found, latest.config);
  }

  /** Brings memory, routing and status into line with the store. Safe to call at any time. */
  reconcile(): void {
    const { versions } = this;
    const usable = (version: number): boolean =>
      versions.residentOf(version) !== undefined || versions.obstacleTo(version) === undefined;
    const record = this.host.ledger.recordOf(this.name);
    this.plan = this.latest.enabled
      ? planVersions([...versions.found.keys()], versions.config, record, usable)
      : NO_PLAN;
    if (this.pinned || this.waiters.length > 0 || this.mayPreload()) this.demand = 'active';

    for (const version of [...this.plan.wanted, ...versions.slots.keys()]) {
      if (this.wants(version)) versions.ensure(version);
    }
    this.route();
    versions.unloadUnwanted(this.current);
    this.publishStatus();
    this.answerWaiters();
    clearTimeout(this.timer);
    const waitMs = versions.nextDueAt() - Date.now();
    if (waitMs !== Infinity) this.timer = setTimeout(() => this.reconcile(), Math.max(waitMs, 1_000)).unref();
  }

  wants(version: number): boolean {
    if (this.demand !== 'active' || !this.latest.enabled || !this.versions.found.has(version)) return false;
    return this.plan.wanted.has(version) || (this.versions.slots.get(version)?.keptUntil ?? 0) > Date.now();
  }

  get residentBytes(): number {
    return this.versions.residentBytes;
  }

  get plannedBytes(): number {
    return Math.max(this.residentBytes, this.demand === 'active' ? this.wantedBytes() : 0);
  }

  get pinned(): boolean {
    return this.versions.config.pinned === true;
  }

  get awaited(): boolean {
    return this.waiters.length > 0;
  }

  get enabled(): boolean {
    return this.latest.enabled;
  }

  /** Why something that should be serving is not, if so. */
  get shortfall(): string | undefined {
    const lacking = this.status.versions.find(
      ({ version, state }) =>
        this.wants(version) && (state !== 'available' || this.versions.slots.get(version)?.failure),
    );
    return (
      this.status.reason ?? (lacking && `version ${lacking.version}: ${lacking.reason ?? lacking.state}`)
    );
  }

  /** Whether the store holds that version, or with none named, any. */
  has(version: number | undefined): boolean {
    return version === undefined ? this.versions.found.size > 0 : this.versions.found.has(version);
  }

  /** The versions in memory that live calls may name. */
  loaded(): Servable[] {
    return this.status.versions.flatMap(({ version }) => this.offered(version)?.servable ?? []);
  }

  /** Loads it now, whatever `preload` says, and gives failed versions another try. */
  wake(): void {
    this.demand = 'active';
    for (const { failure } of this.versions.slots.values()) if (failure) failure.retryAt = 0;
    this.reconcile();
  }

  evict(): Promise<void> {
    if (this.demand === 'active')
      this.host.log.info(`Evicting ${this.name} to make room; its next call loads it again`);
    this.demand = 'evicted';
    for (const slot of this.versions.slots.values()) slot.keptUntil = 0;
    this.reconcile();
    return this.versions.memorySettled();
  }

  /** Lets calls in hand finish, and frees every version. */
  close(): Promise<void> {
    this.latest = { ...this.latest, enabled: false };
    this.reconcile();
    return this.versions.memorySettled();
  }

  private versionFor({ version, label }: ModelRef): number | undefined {
    if (label === undefined) return version ?? this.plan.stable;
    return Object.hasOwn(this.status.labels, label) ? this.status.labels[label] : undefined;
  }

  private residentFor(ref: ModelRef): Resident | undefined {
    if (ref.version === undefined && ref.label === undefined) return this.current;
    const version = this.versionFor(ref);
    return ref.forJob ? this.versions.residentOf(version) : this.offered(version);
  }

  private offered(version: number | undefined): Resident | undefined {
    const resident = this.versions.residentOf(version);
    return resident === this.current || this.plan.wanted.has(version as number) ? resident : undefined;
  }

  private lease(ref: ModelRef, resident: Resident, signal?: AbortSignal): Lease {
    const shared =
      this.trial !== undefined && ref.version === undefined && ref.label === undefined && !ref.forJob;
    return shared ? (this.trial as TrafficSplit).lease(signal) : resident.lease(signal);
  }

  private async waitForLoad(ref: ModelRef, signal?: AbortSignal): Promise<Lease> {
    const version = this.versionFor(ref);
    // A call that no load could answer must not wake the model.
    if (version === undefined || !(ref.forJob || this.plan.wanted.has(version)))
      throw refusalOf(ref, this.status);
    if (this.waiters.length >= LIMITS.queuedCalls) {
      throw new TensorlaneError(
        'busy',
        `${this.waiters.length} calls are waiting for ${quote(this.name)} to load.`,
      );
    }
    let leave = (): void => {};
    return new Promise<Lease>((resolve, refuse) => {
      const waiter: Waiter = { ref, refuse, start: (resident) => resolve(this.lease(ref, resident, signal)) };
      leave = () => {
        this.waiters = this.waiters.filter((each) => each !== waiter);
        refuse(new TensorlaneError('cancelled', `The caller left while ${quote(this.name)} was loading.`));
      };
      if (signal?.aborted) return leave();
      signal?.addEventListener('abort', leave);
      const joins = this.waiters.some((each) => isDeepStrictEqual(each.ref, ref));
      this.waiters.push(waiter);
      if (!joins) this.reconcile();
    }).finally(() => signal?.removeEventListener('abort', leave));
  }

  private answerWaiters(): void {
    const { waiters } = this;
    this.waiters = [];
    for (const waiter of waiters) {
      const resident = this.residentFor(waiter.ref);
      const version = this.versionFor(waiter.ref) as number;
      if (resident !== undefined) waiter.start(resident);
      else if (this.wants(version) && this.versions.slots.get(version)?.loading) this.waiters.push(waiter);
      else waiter.refuse(refusalOf(waiter.ref, this.status));
    }
  }

  private wantedBytes(): number {
    return [...this.plan.wanted].reduce((sum, version) => sum + this.versions.bytesOf(version), 0);
  }

  private mayPreload(): boolean {
    const preload = this.versions.config.preload ?? this.latest.preload;
    if (this.demand !== 'new' || !preload || this.plan.wanted.size === 0) return false;
    const { budget, gpuBudget } = this.host;
    const bytes = this.wantedBytes();
    return (
      budget.hasRoomFor(bytes) && (this.onGpu.home === undefined || gpuBudget?.hasRoomFor(bytes) !== false)
    );
  }

  private route(): void {
    const { versions, plan, host } = this;
    const before = this.current?.servable.version;
    const serving = this.demand === 'active' && plan.wanted.size > 0 && plan.withheld === undefined;
    this.current = serving ? (versions.residentOf(plan.stable) ?? versions.residentOf(before)) : undefined;
    const { current } = this;
    if (before !== undefined && current !== undefined && current.servable.version !== before) {
      host.log.info(`${this.name} now serves version ${current.servable.version}, in place of ${before}`);
    }

    const config = versions.config.trial;
    const candidate = versions.residentOf(plan.candidate);
    if (this.trial?.matches(current, candidate, config)) return;
    this.trial?.end();
    this.trial = undefined;
    if (config === undefined || current === undefined || candidate === undefined || candidate === current)
      return;
    const { version } = candidate.servable;
    host.log.info(`${this.name} version ${version} is a ${config.mode} for ${config.percent}% of the calls`);
    this.trial = new TrafficSplit(current, candidate, config, host.metrics, (reason) => {
      host.log.error(`Rolled back ${this.name} version ${version}: ${reason}`);
      host.metrics.series('Rollbacks')(1);
      host.ledger.rollBack(this.name, version, reason);
      this.reconcile();
    });
  }

  private publishStatus(): void {
    const { name, versions, plan, current, trial, latest, host } = this;
    const status = statusOf({
      ...latest,
      versions,
      plan,
      current,
      trial,
      record: host.ledger.recordOf(name),
    });
    // A version that was loaded again has the same status, but may have other signatures.
    if (isDeepStrictEqual(status, this.status) && this.announcedLoads === versions.loads) return;
    this.announcedLoads = versions.loads;
    if (latest.enabled && status.reason && status.reason !== this.status.reason)
      host.log.warn(`${name}: ${status.reason}`);
    this.status = status;
    host.onChange(name);
  }
}

/** The same model, counted in the GPU's bytes. */
function gpuTenantOf(model: ServedModel): GpuTenant {
  return {
    get home() {
      return model.enabled ? model.versions.gpuHome() : undefined;
    },
    get residentBytes() {
      return model.versions.gpuBytes;
    },
    get plannedBytes() {
      return Math.max(this.residentBytes, this.home === undefined ? 0 : model.plannedBytes);
    },
    get pinned() {
      return model.pinned;
    },
    get awaited() {
      return model.awaited;
    },
    get lastUse() {
      return model.lastUse;
    },
    evict: () => model.evict(),
  };
}
