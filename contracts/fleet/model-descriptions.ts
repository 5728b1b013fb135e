import type { Bucket } from '../aws/bucket.ts';
import { descriptionKey, modelDocsKey } from '../aws/bucket-keys.ts';
import type { ModelDocs } from '../openapi/model-docs.ts';
import { ignoreNewerFormat } from '../stored-format.ts';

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

/** Which versions a model has, and what is wrong with any of them. */
export interface ModelHealth {
  readonly name: string;
  /** Highest first. Empty until a worker has checked the model. */
  readonly versions: readonly DescribedVersion[];
  readonly labels: Readonly<Record<string, number>>;
  /** What unlabelled calls get, if anything can serve them. */
  readonly defaultVersion?: number;
  /** Where the default version was fetched from, such as `hf://ORG/NAME@REVISION`. */
  readonly source?: string;
  /** What is wrong with the model as a whole. */
  readonly reason?: string;
}

/** What workers publish of a model, at `descriptionKey(name)`, so that it can be described with none awake. */
export interface ModelDescription extends ModelHealth {
  readonly version: 1;
  readonly trial?: { readonly mode: 'canary' | 'shadow'; readonly version: number; readonly percent: number };
  /** Those of the default version, if it has ever been loaded. */
  readonly signatures?: readonly DescribedSignature[];
  /** A worker's own answers to GET requests, by path, with names as `encodeURIComponent` gives them. */
  readonly replies: Readonly<Record<string, StoredReply>>;
  /** Tells which files of the model its writer had seen. Release 0.1.0 did not give it. */
  readonly filesRevision?: string;
  /** Absent if a worker wrote it. */
  readonly writtenBy?: 'cpu-lane';
  /** Milliseconds since the epoch. */
  readonly writtenAt: number;
}

/** What is wrong with a version, as a sentence. It may serve all the same, from files that it loaded earlier. */
export function problemOf({ version, state, reason }: DescribedVersion): string | undefined {
  if (reason === undefined) return undefined;
  if (state === 'failed') return `Version ${version} failed to load: ${reason}`;
  return state === 'loading' ? `Version ${version} is not ready: ${reason}` : `Version ${version}: ${reason}`;
}

/** Why a call to this version, or with none named to the default one, cannot be answered however long it waits. */
export function whyUnavailable(model: ModelHealth, version = model.defaultVersion): string | undefined {
  const { versions, reason } = model;
  if (version === undefined) return reason ?? versions.map(problemOf).find(Boolean);
  const found = versions.find((each) => each.version === version);
  if (found === undefined) {
    const known = versions.map((each) => each.version).join(', ');
    return known === '' ? reason : `There is no version ${version}. Its versions: ${known}.`;
  }
  if (found.state === 'available' || found.state === 'standby') return undefined;
  if (found.state === 'loading' || found.reason !== undefined) return problemOf(found);
  return `Version ${version} is not being served. To serve it, set versions or a label in model.yaml.`;
}

export function readDescription(bucket: Bucket, name: string): Promise<ModelDescription | undefined> {
  return bucket.getJson<ModelDescription>(descriptionKey(name)).then(ignoreNewerFormat);
}

export function readModelDocs(bucket: Bucket, name: string): Promise<ModelDocs | undefined> {
  return bucket.getJson<ModelDocs>(modelDocsKey(name)).then(ignoreNewerFormat);
}

/** The paths whose replies describe a model, or one version of it. Only `metadata` needs the model in memory. */
export function descriptionPaths(name: string, version?: number): { status: string[]; metadata: string[] } {
  const model = `models/${encodeURIComponent(name)}${version === undefined ? '' : `/versions/${version}`}`;
  return {
    status: [`/v1/${model}`, `/v2/${model}/ready`],
    metadata: [`/v1/${model}/metadata`, `/v2/${model}`, `/v2/${model}/config`],
  };
}

/** A description as a worker would write it once `version`, which is not the default one, has been deleted. */
export function withoutVersion(description: ModelDescription, version: number): ModelDescription {
  const { name, versions, trial } = description;
  const own = Object.values(descriptionPaths(name, version)).flat();
  const replies = Object.fromEntries(
    Object.entries(description.replies).filter(([path]) => !own.includes(path)),
  );
  const dropFrom = (path: string, field: string): void => {
    const reply = replies[path];
    if (reply?.status !== 200) return;
    const body: Record<string, (string | { version: string })[]> = JSON.parse(reply.body);
    const others = body[field]?.filter(
      (each) => Number(typeof each === 'string' ? each : each.version) !== version,
    );
    replies[path] = { ...reply, body: JSON.stringify({ ...body, [field]: others }) };
  };
  dropFrom(`/v1/models/${encodeURIComponent(name)}`, 'model_version_status');
  dropFrom(`/v2/models/${encodeURIComponent(name)}`, 'versions');
  return {
    ...description,
    versions: versions.filter((each) => each.version !== version),
    trial: trial?.version === version ? undefined : trial,
    replies,
  };
}
