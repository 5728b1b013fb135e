import { InvalidArgumentError } from 'commander';
import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { DESCRIPTIONS_PREFIX, MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { invalid, kindOf, messageOf, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelDescription, readDescription } from '../../contracts/fleet/model-descriptions.ts';
import { MODEL_LIMITS } from '../../contracts/limits.ts';
import {
  type FoundModel,
  importRepository,
  type ModelConfig,
  type Plan,
  type RolloutRecord,
} from '../../gpu-worker/index.ts';

const { modelsIn, modelIn, isUploading, isHidden, readModelConfig, versionsOf, versionNumberOf } =
  await importRepository();
const { readRollout, planVersions, deploymentRoot, reachBucketThrough, s3Store } = await importRepository();

export const READS_AT_ONCE = 16;

/** One model as a deployment's bucket shows it, whether or not a worker is up. */
export interface DeployedModel {
  /** Holds no files for a model that is new, or is served from another bucket. */
  readonly found: FoundModel;
  /** Highest first, without those that are still being uploaded. */
  readonly versions: readonly number[];
  readonly config: ModelConfig;
  /** Why its settings cannot be read. */
  readonly problem?: string;
  readonly record: RolloutRecord;
  /** The last that a worker said of it. */
  readonly description?: ModelDescription;
}

export const modelFolder = (name: string): string => `${MODELS_PREFIX}${name}/`;

export function checkModelName(name: string): string {
  const fits = name !== '' && Buffer.byteLength(name) <= MODEL_LIMITS.nameBytes;
  if (fits && !isHidden(name) && !/[/\\\p{Cc}]/u.test(name)) return name;
  throw invalid(
    `${quote(name)} cannot name a model. A name is that of one visible folder: ` +
      `up to ${MODEL_LIMITS.nameBytes} bytes, with no slash and no dot at its start.`,
  );
}

export function parseVersion(text: string): number {
  const version = versionNumberOf(text);
  if (version !== undefined) return version;
  throw new InvalidArgumentError('A version is a whole number. "tensorlane models" lists them.');
}

/** The model's files in the deployment's own bucket. A name that is not in use has none. */
export async function listModel(bucket: Bucket, name: string): Promise<FoundModel> {
  reachBucketThrough(bucket);
  const location = `${deploymentRoot(bucket.name)}/${checkModelName(name)}`;
  return modelIn(name, location, await s3Store.list(location));
}

export function isEmpty({ versions, files }: FoundModel): boolean {
  return versions.length + files.length === 0;
}

/** A name that is not in use gives a model with no versions. */
export async function readDeployedModel(bucket: Bucket, name: string): Promise<DeployedModel> {
  return complete(bucket, await listModel(bucket, name));
}

export async function requireDeployedModel(bucket: Bucket, name: string): Promise<DeployedModel> {
  const model = await readDeployedModel(bucket, name);
  if (!isEmpty(model.found) || model.description) return model;
  throw await unknownModel(bucket, name);
}

export async function unknownModel(bucket: Bucket, name: string): Promise<TensorlaneError> {
  const known = quoteAll(await bucket.folders(MODELS_PREFIX), 20);
  return new TensorlaneError('not-found', `There is no model ${quote(name)}. Known models: ${known}.`);
}

/** The models whose files are in the deployment's own bucket. */
export async function listModels(bucket: Bucket): Promise<FoundModel[]> {
  reachBucketThrough(bucket);
  const root = deploymentRoot(bucket.name);
  return modelsIn(root, await s3Store.list(root));
}

export async function readDeployedModels(bucket: Bucket): Promise<DeployedModel[]> {
  const root = deploymentRoot(bucket.name);
  const models = new Map((await listModels(bucket)).map((model) => [model.name, model]));
  for (const { key } of await bucket.list(DESCRIPTIONS_PREFIX)) {
    const name = key.slice(DESCRIPTIONS_PREFIX.length, -'.json'.length);
    if (!models.has(name)) models.set(name, modelIn(name, `${root}/${name}`, []));
  }
  const sorted = [...models.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
  return pLimit(READS_AT_ONCE).map(sorted, (found) => complete(bucket, found));
}

/** What workers do with the model once they have caught up with the bucket. */
export function rolloutPlanOf(model: DeployedModel): Plan {
  const usable = (version: number): boolean => failureOf(model.description, version) === undefined;
  return planVersions(model.versions, model.config, model.record, usable);
}

/** The canary or shadow. A worker's automatic rollback shows in its description a moment before it reaches the record. */
export function versionOnTrial(model: DeployedModel): number | undefined {
  const { candidate } = rolloutPlanOf(model);
  const seen = model.description?.versions.find(({ version }) => version === candidate);
  // A version that is out of service has a reason only if it was rolled back.
  const rolledBack = (seen?.state === 'unloading' || seen?.state === 'unloaded') && seen.reason !== undefined;
  return rolledBack ? undefined : candidate;
}

/** For a message. */
export function listVersions({ versions }: DeployedModel): string {
  return versions.slice(0, 20).join(', ') || 'none';
}

/** Why a worker could not load that version, if one has tried and failed. */
export function failureOf(description: ModelDescription | undefined, version: number): string | undefined {
  return description?.versions.find((each) => each.version === version && each.state === 'failed')?.reason;
}

async function complete(bucket: Bucket, found: FoundModel): Promise<DeployedModel> {
  const [{ record }, description, { config, problem }] = await Promise.all([
    readRollout(bucket, found.name),
    readDescription(bucket, found.name),
    readSettings(found),
  ]);
  if (description !== undefined && isEmpty(found)) {
    // Its files are in another bucket, of which only the workers know.
    const { labels, trial } = description;
    const versions = description.versions.map(({ version }) => version);
    const known = { labels, trial: trial && { ...trial, maxErrorPercent: 0, minRequests: 0 } };
    return { found, versions, config: known, problem: description.reason, record, description };
  }
  const whole = versionsOf(found, config).filter((version) => !isUploading(version));
  return { found, versions: whole.map(({ version }) => version), config, problem, record, description };
}

export async function readSettings(found: FoundModel): Promise<Pick<DeployedModel, 'config' | 'problem'>> {
  try {
    return { config: await readModelConfig(found) };
  } catch (error) {
    if (kindOf(error) === 'unavailable' || kindOf(error) === 'forbidden') throw error;
    return { config: {}, problem: messageOf(error) };
  }
}
