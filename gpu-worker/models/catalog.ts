import type { Servable } from '../scheduling/servable.ts';

/** With neither `version` nor `label`, the version that unlabelled calls get. */
export interface ModelRef {
  readonly name: string;
  readonly version?: number;
  readonly label?: string;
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
}

/** The models of a worker, as protocols and jobs see them. */
export interface Catalog {
  /**
   * Runs `work` on one version, which stays loaded until `work` settles. Rejects with `not-found` for an
   * unknown model or version, `invalid` for an unknown label, and `unavailable`, with the reason, for a
   * model that is present but cannot be served.
   */
  use<T>(ref: ModelRef, work: (servable: Servable) => Promise<T>): Promise<T>;

  status(name: string): ModelStatus | undefined;

  /** Every known model, loaded or not, by name. */
  list(): readonly ModelStatus[];

  /** The versions in memory now. */
  loaded(): readonly Servable[];

  /** Calls `listener` after a model's status has changed. Returns a function that stops it. */
  onChange(listener: (name: string) => void): () => void;
}
