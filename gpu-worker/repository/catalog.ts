import type { ModelPin } from '../../contracts/jobs/record.ts';
import type { Lease } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';

/** With neither `version` nor `label`, the version that unlabelled calls get. */
export interface ModelRef {
  readonly name: string;
  readonly version?: number;
  readonly label?: string;
  /**
   * A job keeps to one version for its whole life. So it is never sent to a canary, and the version that it
   * names is loaded again, for as long as its files exist, after live calls have moved on.
   */
  readonly forJob?: boolean;
}

export interface VersionStatus {
  readonly version: number;
  /** `standby` is whole and known, and loads on first use. */
  readonly state: 'loading' | 'available' | 'standby' | 'unloading' | 'unloaded' | 'failed';
  /** Why it failed, or what it waits for. */
  readonly reason?: string;
}

export interface ModelStatus {
  readonly name: string;
  /** Highest first. */
  readonly versions: readonly VersionStatus[];
  readonly labels: Readonly<Record<string, number>>;
  /** What unlabelled calls get, if anything can serve them. */
  readonly defaultVersion?: number;
  /** What is wrong with the model as a whole, such as its config file. */
  readonly reason?: string;
  /** The version on trial beside the default one, and the share of unlabelled calls that it gets or sees. */
  readonly trial?: { readonly mode: 'canary' | 'shadow'; readonly version: number; readonly percent: number };
}

/** The models of a worker, as protocols and jobs see them. */
export interface Catalog {
  /**
   * Leases one version, which stays loaded until the lease is released. It waits for a model that is on its way into
   * memory, until `signal` aborts. Rejects with `not-found` for an unknown model or version, `invalid` for an unknown
   * label, and `unavailable`, with the reason, for a model that is present but cannot be served.
   */
  acquire(ref: ModelRef, signal?: AbortSignal): Promise<Lease>;

  /** As `acquire`, on exactly what was pinned. Rejects with `precondition` once the store no longer has that. */
  acquirePinned(name: string, pin: ModelPin, signal?: AbortSignal): Promise<Lease>;

  // SHIM
  use<T>(ref: ModelRef, work: (servable: Servable) => Promise<T>): Promise<T>;

  /** What a job that names `ref` should keep to. With `look`, the store is first asked whether it has changed. */
  pin(ref: ModelRef, look: boolean): Promise<ModelPin>;

  // SHIM
  usePinned<T>(name: string, pin: ModelPin, work: (servable: Servable) => Promise<T>): Promise<T>;

  status(name: string): ModelStatus | undefined;

  /** Every known model, loaded or not, by name. */
  list(): readonly ModelStatus[];

  /** The versions in memory now. */
  loaded(): readonly Servable[];

  /** Calls `listener` after a model's status has changed or it was loaded again. Returns a function that stops it. */
  onChange(listener: (name: string) => void): () => void;
}
