import { kindOf, messageOf } from '../../contracts/errors.ts';
import type { FoundModel, FoundVersion } from './layout.ts';
import type { Resident } from './resident.ts';
import { revisionOf } from './stores/store.ts';

/** Storage comes back, so such a load is tried for ever. Any other gets TensorFlow Serving's five more tries. */
const RETRIES = {
  storage: { firstMs: 1_000, maxMs: 30_000, count: Infinity },
  other: { firstMs: 60_000, maxMs: 60_000, count: 5 },
} as const;

export interface Failure {
  readonly reason: string;
  /** What was being loaded. A change to it earns a new try at once. */
  readonly recipe: string;
  readonly tries: number;
  /** Milliseconds since the epoch, or infinity. */
  retryAt: number;
}

/** What has become of one version on this worker. */
export class VersionSlot {
  resident: Resident | undefined;
  /** What `resident` was loaded from. */
  loadedRecipe: string | undefined;
  loading: Promise<void> | undefined;
  failure: Failure | undefined;
  /** Earlier residents that still have calls to finish. */
  unloading = 0;
  /** Until then it stays for a job, though live calls may have moved on. */
  keptUntil = 0;
  /** The files beside the versions that its loads have asked for. */
  readonly sideFiles = new Set<string>();

  /** Everything that a load depends on. `settings` stands for the model's config. */
  recipeOf(model: FoundModel, version: FoundVersion, settings: number): string {
    const beside = model.files.filter(({ path }) => this.sideFiles.has(path));
    return [settings, version.location, revisionOf(version.files), revisionOf(beside)].join('\n');
  }

  isDue(recipe: string): boolean {
    if (this.loading !== undefined || (this.resident !== undefined && this.loadedRecipe === recipe))
      return false;
    return this.failure?.recipe !== recipe || this.failure.retryAt <= Date.now();
  }

  fail(error: unknown, recipe: string): Failure {
    const tries = this.failure?.recipe === recipe ? this.failure.tries + 1 : 1;
    const kind = kindOf(error);
    // A disk can also fill up inside a backend, as while an archive is unpacked.
    const storage = kind === 'unavailable' || kind === 'forbidden' || /ENOSPC|EDQUOT/.test(messageOf(error));
    const { firstMs, maxMs, count } = storage ? RETRIES.storage : RETRIES.other;
    const retryAt = tries > count ? Infinity : Date.now() + Math.min(maxMs, firstMs * 2 ** (tries - 1));
    this.failure = { reason: messageOf(error), recipe, tries, retryAt };
    return this.failure;
  }
}

/** Why a version cannot be loaded as things stand. */
export interface Obstacle {
  readonly state: 'loading' | 'failed';
  readonly reason: string;
}
