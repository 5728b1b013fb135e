import type { Bucket } from './bucket.ts';
import { descriptionKey, modelDocsKey } from './bucket-keys.ts';
import type { ModelDocs } from './model-docs.ts';
import { ignoreLater } from './stored-format.ts';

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

export interface DescribedTensor {
  readonly name: string;
  readonly dtype: string;
  readonly shape?: readonly number[];
}

export interface DescribedSignature {
  readonly name: string;
  readonly inputs: readonly DescribedTensor[];
  readonly outputs: readonly DescribedTensor[];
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
  readonly trial?: { readonly mode: 'canary' | 'shadow'; readonly version: number; readonly percent: number };
  /** Those of the default version, if it has ever been loaded. */
  readonly signatures?: readonly DescribedSignature[];
  /** A worker's own answers to GET requests, by path, with names as `encodeURIComponent` gives them. */
  readonly replies: Readonly<Record<string, StoredReply>>;
  /** Milliseconds since the epoch. */
  readonly writtenAt: number;
}

export function readDescription(bucket: Bucket, name: string): Promise<ModelDescription | undefined> {
  return bucket.getJson<ModelDescription>(descriptionKey(name)).then(ignoreLater);
}

export function readModelDocs(bucket: Bucket, name: string): Promise<ModelDocs | undefined> {
  return bucket.getJson<ModelDocs>(modelDocsKey(name)).then(ignoreLater);
}

/** The paths whose replies describe a model, or one version of it. Only `metadata` needs the model in memory. */
export function descriptionPaths(name: string, version?: number): { status: string[]; metadata: string[] } {
  const model = `models/${encodeURIComponent(name)}${version === undefined ? '' : `/versions/${version}`}`;
  return {
    status: [`/v1/${model}`, `/v2/${model}/ready`],
    metadata: [`/v1/${model}/metadata`, `/v2/${model}`, `/v2/${model}/config`],
  };
}
