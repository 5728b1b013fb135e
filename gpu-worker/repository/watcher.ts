import { setTimeout as sleep } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { kindOf, messageOf } from '../../contracts/errors.ts';
import { type ModelConfig, mergeConfigs } from '../config/model-config.ts';
import type { Logger } from '../platform/log.ts';
import type { FoundModel } from './layout.ts';
import { readModelConfig } from './read-config.ts';
import type { RolloutLedger } from './rollout/ledger.ts';
import { configRevisionOf, type Source } from './source.ts';

/** How often the change marker is read, and the sources are asked whether they are due. */
const TICK_MS = 1_000;
const READS_AT_ONCE = 16;
/** How long `catchUp` waits for a model's files to stop changing, and how often it asks. */
const REST = { waitMs: 5_000, stepMs: 100 } as const;

/** A model in the store, with its settings or the reason that they cannot be read. */
export interface Sighting {
  readonly found: FoundModel;
  readonly config?: ModelConfig;
  readonly problem?: string;
}

export interface WatcherContext {
  readonly log: Logger;
  readonly ledger: RolloutLedger;
  readonly defaults?: ModelConfig;
  readonly pollMs?: number;
  /** Gets every known model after each look. */
  readonly onLook: (sightings: readonly Sighting[]) => void;
  readonly onTick: () => void;
}

/** Finds out what is in the stores, at the least cost in calls to them. */
export class Watcher {
  sources: readonly Source[];
  private configs = new Map<string, { revision: string; config?: ModelConfig; problem?: string }>();
  private readonly oneAtATime: LimitFunction = pLimit(1);
  private nextRefresh: Promise<void> | undefined;
  private nextCatchUp: Promise<void> | undefined;
  private readonly shadowed = new Set<string>();
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;
  private readonly context: WatcherContext;

  constructor(sources: readonly Source[], context: WatcherContext) {
    this.sources = sources;
    this.context = context;
  }

  /** Makes the first look, and goes on looking until `stop`. A source that fails keeps its `error`. */
  async start(): Promise<void> {
    await this.oneAtATime(() => this.tick());
    if (this.stopped) return;
    this.context.onTick();
    this.timer = setTimeout(() => this.start(), Math.min(this.context.pollMs || TICK_MS, TICK_MS)).unref();
  }

  /** Looks everywhere now, and takes the files as they are. Callers that come together share one look. */
  refresh(): Promise<void> {
    this.nextRefresh ??= this.oneAtATime(async () => {
      this.nextRefresh = undefined;
      await this.look(this.sources, true);
    });
    return this.nextRefresh;
  }

  /** Waits for a model's changes to be confirmed, after a `look` for new ones. False if the store may be ahead. */
  async catchUp(name: string, look: boolean): Promise<boolean> {
    if (look) {
      this.nextCatchUp ??= this.oneAtATime(async () => {
        this.nextCatchUp = undefined;
        // A second look so soon would take a half-written file for a whole one.
        const due = this.sources.filter(
          ({ changing, settings }) => changing.size === 0 && settings.pollMs !== 0,
        );
        if (due.length > 0) await this.look(due, false);
      });
      await this.nextCatchUp;
    }
    const source = this.sources.find(({ models }) => models?.some((model) => model.name === name));
    if (source?.changing.has(name)) {
      for (let waitedMs = 0; source.changing.has(name) && waitedMs < REST.waitMs; waitedMs += REST.stepMs)
        await sleep(REST.stepMs);
      // The look that confirmed the change may still be reading the model's settings.
      await this.oneAtATime(() => {});
    }
    return source?.error === undefined && !source?.changing.has(name);
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private async tick(): Promise<void> {
    // If the marker cannot be read, the next look reports why.
    const news = await this.context.ledger.hasNews().catch(() => false);
    const isDue = ({ dueAt, error, settings }: Source): boolean =>
      dueAt <= Date.now() || (news && settings.announced === true && error === undefined);
    const due = this.sources.filter(isDue);
    if (due.length > 0 || this.sources.length === 0) await this.look(due, false);
  }

  private async look(sources: readonly Source[], trusting: boolean): Promise<void> {
    // Without the rollout records, a version that was rolled back would be served again.
    const synced = this.context.ledger.sync();
    synced.catch(() => {});
    await pLimit(READS_AT_ONCE).map(sources, (source) =>
      source.look(trusting, synced).catch((error) => this.fail(source, error)),
    );
    await synced.catch(() => {});

    const owners = new Map<string, [FoundModel, Source]>();
    for (const source of this.sources) {
      for (const found of source.models ?? []) {
        const first = owners.get(found.name)?.[0];
        if (first === undefined) owners.set(found.name, [found, source]);
        else if (!this.shadowed.has(found.location)) {
          this.shadowed.add(found.location);
          this.context.log.warn(
            `${found.location} is not served, since ${first.location} has the same name.`,
          );
        }
      }
    }
    const sightings = await pLimit(READS_AT_ONCE).map([...owners.values()], (owner) => this.sight(...owner));
    for (const name of this.configs.keys()) if (!owners.has(name)) this.configs.delete(name);
    if (!this.stopped) this.context.onLook(sightings);
  }

  private async sight(found: FoundModel, source: Source): Promise<Sighting> {
    const revision = configRevisionOf(found);
    let read = this.configs.get(found.name);
    if (read?.revision !== revision) {
      try {
        read = { revision, config: await readModelConfig(found) };
      } catch (error) {
        read = { revision, problem: messageOf(error) };
        if (kindOf(error) === 'unavailable' || kindOf(error) === 'forbidden') {
          source.retrySoon();
          return { found, problem: read.problem };
        }
      }
      this.configs.set(found.name, read);
    }
    const { config, problem } = read;
    return {
      found,
      problem,
      config: config && mergeConfigs(this.context.defaults, config, source.settings.overrides),
    };
  }

  private fail(source: Source, error: unknown): void {
    const repeated = source.error !== undefined && messageOf(source.error) === messageOf(error);
    source.fail(error);
    if (repeated || source.models === undefined) return;
    this.context.log.warn(`${messageOf(error)} Loaded models go on serving, and the store is tried again.`);
  }
}
