import { isDeepStrictEqual } from 'node:util';
import type { ModelConfig } from '../config/model-config.ts';
import { findModels, type Place } from './find-models.ts';
import { type FoundModel, isConfigFile } from './layout.ts';
import { isRemote } from './stores/open-store.ts';
import { revisionOf } from './stores/store.ts';

const POLL_MS = { local: 1_000, remote: 30_000, announced: 300_000 } as const;
/** Files count as whole once two looks this far apart find them the same. */
const SETTLE_MS = 1_000;
/** A large folder is looked at less often, so that looking takes at most this share of the time. */
const MAX_TIME_SHARE = 0.05;
const MAX_RETRY_MS = 30_000;

export interface SourceSettings extends Place {
  readonly overrides?: ModelConfig;
  /** Whether changes here are announced, so that looking is only a backup. */
  readonly announced?: boolean;
  /** 0 looks once. */
  readonly pollMs?: number;
}

/** One location, what was last found there, and when to look again. */
export class Source {
  readonly settings: SourceSettings;
  /** From the last look that succeeded, so an outage changes nothing. */
  models: readonly FoundModel[] | undefined;
  /** Why the last look failed. */
  error: unknown;
  dueAt = 0;
  /** The models with a change that the next look has yet to confirm. */
  changing: ReadonlySet<string> = new Set();
  private listed = new Map<string, FoundModel>();
  private failures = 0;

  constructor(settings: SourceSettings) {
    this.settings = settings;
  }

  /** Unless `trusting`, a change counts only once a second look confirms it. Fails if `prerequisite` does. */
  async look(trusting: boolean, prerequisite?: Promise<void>): Promise<void> {
    const startedAt = Date.now();
    const found = await findModels(this.settings);
    await prerequisite;
    const asFound = trusting || this.models === undefined;
    const known = new Map(this.models?.map((model) => [model.name, model]));
    const models = found.map((model) => {
      const before = known.get(model.name);
      const settled = asFound ? model : settle(model, this.listed.get(model.name), before);
      return before !== undefined && isDeepStrictEqual(settled, before) ? before : settled;
    });
    const changing = models.filter((model, index) => !isDeepStrictEqual(model, found[index]));

    this.changing = new Set(changing.map(({ name }) => name));
    this.listed = new Map(found.map((model) => [model.name, model]));
    this.models = models;
    this.error = undefined;
    this.failures = 0;
    const { location, announced, pollMs } = this.settings;
    const usualMs = announced ? POLL_MS.announced : isRemote(location) ? POLL_MS.remote : POLL_MS.local;
    const waitMs = (pollMs ?? Math.max(usualMs, (Date.now() - startedAt) / MAX_TIME_SHARE)) || Infinity;
    this.dueAt = Date.now() + (changing.length > 0 ? Math.min(waitMs, SETTLE_MS) : waitMs);
  }

  /** For when the listing came, but a file in it did not. */
  retrySoon(): void {
    this.dueAt = Math.min(this.dueAt, Date.now() + (this.settings.pollMs || MAX_RETRY_MS / 3));
  }

  fail(error: unknown): void {
    this.error = error;
    const firstMs = Math.min(this.settings.pollMs || SETTLE_MS, SETTLE_MS);
    this.dueAt = Date.now() + Math.min(MAX_RETRY_MS, firstMs * 2 ** this.failures++);
  }
}

/** Marks the versions that changed since the last look, and holds back a model whose config file did. */
function settle(
  model: FoundModel,
  listed: FoundModel | undefined,
  known: FoundModel | undefined,
): FoundModel {
  // A config file that is caught half-written would read as other settings.
  if (known !== undefined && listed !== undefined && configRevisionOf(model) !== configRevisionOf(listed))
    return known;
  const before = new Map(listed?.versions.map(({ version, files }) => [version, files]));
  const versions = model.versions.map((found) =>
    isDeepStrictEqual(found.files, before.get(found.version)) ? found : { ...found, changing: true },
  );
  return { ...model, versions };
}

export function configRevisionOf({ location, files }: FoundModel): string {
  return `${location}\0${revisionOf(files.filter(({ path }) => isConfigFile(path)))}`;
}
