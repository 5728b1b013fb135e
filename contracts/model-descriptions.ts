export interface StoredReply {
  readonly status: number;
  readonly contentType: string;
  readonly body: string;
}

export interface DescribedVersion {
  readonly version: number;
  readonly state: 'loading' | 'available' | 'standby' | 'unloading' | 'unloaded' | 'failed';
  readonly reason?: string;
}

/** What workers publish of a model, at `descriptionKey(name)`, so that it can be described with none awake. */
export interface ModelDescription {
  readonly version: 1;
  readonly name: string;
  /** Highest first. */
  readonly versions: readonly DescribedVersion[];
  readonly labels: Readonly<Record<string, number>>;
  /** What unlabelled calls get, if anything can serve them. */
  readonly defaultVersion?: number;
  /** What is wrong with the model as a whole. */
  readonly reason?: string;
  /** A worker's own answers to GET requests, by path and query, with names as `encodeURIComponent` gives them. */
  readonly replies: Readonly<Record<string, StoredReply>>;
  /** Milliseconds since the epoch. */
  readonly writtenAt: number;
}

/** Where a worker gives the OpenAPI document of one model alone. */
export function modelOpenApiPath(name: string): string {
  return `/openapi.json?model=${encodeURIComponent(name)}`;
}
