import type { Heartbeat } from '../../contracts/fleet/heartbeats.ts';
import type { Catalog } from '../repository/catalog.ts';
import type { Servable } from '../servable/servable.ts';

const AVERAGING_MS = 30_000;

export type Load = Pick<Heartbeat, 'models' | 'inFlight' | 'lastActiveAt'>;

/** Works out a worker's load from totals that the models keep anyway, so that requests pay nothing for it. */
export class LoadMeter {
  private readonly repository: Catalog;
  private readonly countedMs = new WeakMap<Servable['statistics'], number>();
  private readAt: number;
  private lastActiveAt: number;
  private inFlight = 0;

  constructor(repository: Catalog, now: number) {
    this.repository = repository;
    this.readAt = now;
    this.lastActiveAt = now;
  }

  /** Whether any call is waiting or running. */
  isBusy(): boolean {
    return this.repository.loaded().some(({ statistics }) => statistics.pending > 0);
  }

  read(now: number): Load {
    const loaded = this.repository.loaded();
    let spentMs = 0;
    for (const { statistics } of loaded) {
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
      inFlight: Math.round(this.inFlight * 100) / 100,
      lastActiveAt: this.lastActiveAt,
    };
  }
}
