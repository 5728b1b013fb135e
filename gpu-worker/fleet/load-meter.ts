import type { ModelTotals } from '../../contracts/fleet/lane-routing.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import type { Repository } from '../repository/repository.ts';
import type { Duration, Statistics } from '../servable/statistics.ts';

/** The time constant of the moving average of calls in flight. */
const AVERAGING_MS = 30_000;
/** A large model may take longer to load than a worker may idle. Past this, a load is taken to be stuck. */
const MAX_LOAD_MS = 3_600_000;

/** Works out a worker's load from totals that the models keep anyway, so that requests pay nothing for it. */
export class LoadMeter {
  private readonly countedMs = new WeakMap<Statistics, number>();
  private readonly countedLive = new WeakMap<Statistics, Duration>();
  /** They outlast a version, whose own statistics end when it is unloaded. */
  private readonly totals = new Map<string, ModelTotals>();
  private loadingSince = new Map<string, number>();
  private lastJobAt?: number;
  private readAt: number;
  private lastActiveAt: number;
  private inFlight = 0;

  constructor(
    private readonly repository: Repository,
    now: number,
  ) {
    this.readAt = now;
    this.lastActiveAt = now;
  }

  noteJob(now: number): void {
    this.lastJobAt = now;
  }

  /** Whether any call is waiting or running. */
  isBusy(): boolean {
    return this.repository.loaded().some(({ statistics }) => statistics.pending > 0);
  }

  read(
    now: number,
  ): Pick<Heartbeat, 'models' | 'loading' | 'inFlight' | 'lastActiveAt' | 'lastJobAt' | 'totals'> {
    const loaded = this.repository.loaded();
    const loading = this.readLoading(now);
    if (loading.length > 0) this.lastActiveAt = now;
    let spentMs = 0;
    for (const { name, statistics } of loaded) {
      this.addToTotals(name, statistics);
      const totalMs = statistics.succeeded.totalMs + statistics.failed.totalMs;
      const countedMs = this.countedMs.get(statistics);
      this.countedMs.set(statistics, totalMs);
      spentMs += totalMs - (countedMs ?? 0);
      const justLoaded = countedMs === undefined;
      const activeAt = justLoaded || statistics.pending > 0 ? now : statistics.lastCallAt;
      this.lastActiveAt = Math.max(this.lastActiveAt, activeAt);
    }
    // Little's law: the time that calls spent inside, over the time that passed, is their mean number.
    const elapsedMs = Math.max(1, now - this.readAt);
    this.inFlight += (spentMs / elapsedMs - this.inFlight) * (1 - Math.exp(-elapsedMs / AVERAGING_MS));
    this.readAt = now;
    return {
      models: [...new Set(loaded.map(({ name }) => name))],
      loading,
      inFlight: Math.round(this.inFlight * 100) / 100,
      lastActiveAt: this.lastActiveAt,
      lastJobAt: this.lastJobAt,
      totals: [...this.totals.values()],
    };
  }

  private readLoading(now: number): string[] {
    const names = this.repository.loading();
    this.loadingSince = new Map(names.map((name) => [name, this.loadingSince.get(name) ?? now]));
    return [...this.loadingSince].filter(([, since]) => now - since < MAX_LOAD_MS).map(([name]) => name);
  }

  private addToTotals(name: string, statistics: Statistics): void {
    const { live } = statistics;
    const counted = this.countedLive.get(statistics) ?? { count: 0, totalMs: 0 };
    if (live.count === counted.count) return;
    this.countedLive.set(statistics, { ...live });
    const { calls = 0, busyMs = 0 } = this.totals.get(name) ?? {};
    this.totals.set(name, {
      name,
      calls: calls + live.count - counted.count,
      busyMs: busyMs + live.totalMs - counted.totalMs,
    });
  }
}
