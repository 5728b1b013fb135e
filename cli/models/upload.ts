/** Decides which files `push` uploads, checks them by loading the model on this machine, and uploads them. */

import { statSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { parseDocument } from 'yaml';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { UPLOADING_FILE } from '../../contracts/aws/bucket-keys.ts';
import { kindOf, messageOf, quote, TensorlaneError, withFullStop } from '../../contracts/errors.ts';
import { readModelDocs } from '../../contracts/fleet/model-descriptions.ts';
import { announceModelChange } from '../../contracts/fleet/signals.ts';
import type { ModelDocs } from '../../contracts/openapi/model-docs.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import {
  type FoundModel,
  type FoundVersion,
  importFileAccess,
  importModelLoader,
  importRepository,
  type LoadOrder,
  type ModelConfig,
  type StoredFile,
} from '../../gpu-worker/index.ts';
import { type Transfer, uploadFiles } from '../files.ts';
import { tell } from '../terminal/output.ts';
import { type DeployedModel, modelFolder, rolloutPlanOf } from './deployed-model.ts';

const { YAML_FILES, TRITON_FILE, isConfigFile, versionsOf, describeEmpty } = await importRepository();
const { readModelConfig, readYamlIn, mergeConfigs, withoutRollout } = await importRepository();
const { readText, fileSource, bufferSource, s3Failure } = await importFileAccess();
const { describeModel, loadFromOrder } = await importModelLoader();

/** The files that a push takes from this machine. */
export interface UploadPlan {
  /** Its files go into the new version's folder. */
  readonly version: FoundVersion;
  /** Its files go beside the versions, over those of the same name. It has none unless it has settings. */
  readonly beside: Pick<FoundModel, 'location' | 'files'>;
  /** The text of each file that the push writes into the version's folder, by its path. */
  readonly written?: Readonly<Record<string, string>>;
}

/** The highest version of `local`. Settings stay where they lie: with the version, or beside the versions. */
export async function planUpload(local: FoundModel): Promise<UploadPlan> {
  const config = await readModelConfig(local);
  const [found] = versionsOf(local, config);
  if (found === undefined) throw new TensorlaneError('not-found', describeEmpty(local));
  const version = { ...found, files: found.files.filter(({ path }) => path !== UPLOADING_FILE) };
  const { location } = local;
  const files = local.files.some(({ path }) => isConfigFile(path)) ? local.files : [];

  // In a bare export the two places are one. Settings that travel with a version are rolled back with it.
  const yaml = version.location === location ? await readYamlIn(local) : undefined;
  if (yaml === undefined || !isDeepStrictEqual(yaml, withoutRollout(yaml))) {
    return { version, beside: { location, files } };
  }
  const isYaml = ({ path }: StoredFile): boolean => isConfigFile(path) && path !== TRITON_FILE;
  return {
    version: { ...version, files: [...version.files, ...files.filter(isYaml)] },
    beside: { location, files: files.filter((file) => !isYaml(file)) },
  };
}

/** The model's settings once the upload's files have replaced those in the bucket. */
export async function configAfter({ beside }: UploadPlan, deployed: FoundModel): Promise<ModelConfig> {
  const latest = (wanted: (path: string) => boolean): Promise<ModelConfig> => {
    const from = beside.files.some(({ path }) => wanted(path)) ? beside : deployed;
    return readModelConfig({ ...deployed, ...from, files: from.files.filter(({ path }) => wanted(path)) });
  };
  const [own, theirs] = [beside, deployed].map(({ files }) =>
    files.find(({ path }) => isConfigFile(path) && path !== TRITON_FILE),
  );
  if (own && theirs && own.path !== theirs.path) {
    const remedy = `Call yours ${theirs.path} too, since a model cannot have both.`;
    throw new TensorlaneError('conflict', `${deployed.location} has ${quote(theirs.path)}. ${remedy}`);
  }
  return mergeConfigs(
    await latest((path) => path === TRITON_FILE),
    await latest((path) => path !== TRITON_FILE),
  );
}

/** Puts a file in the version's folder in the bucket. The files on this machine stay as they are. */
export function withFile(plan: UploadPlan, path: string, text: string): UploadPlan {
  return { ...plan, written: { ...plan.written, [path]: text } };
}

/** Turns on a setting of `load`, among those that travel with the version. */
export async function withSetting(plan: UploadPlan, name: 'map_outputs' | 'run_code'): Promise<UploadPlan> {
  const { version, written } = plan;
  const own = version.files.find(({ path }) => YAML_FILES.includes(path));
  const path = own?.path ?? 'model.yaml';
  const document = parseDocument(
    written?.[path] ?? (own ? await readText(join(version.location, path)) : ''),
  );
  document.setIn(['load', name], true);
  return withFile(plan, path, String(document));
}

/** Whether the model is new, or its newest version has the setting too. Otherwise its callers would get other answers. */
export async function mayTurnOn(setting: 'mapOutputs' | 'runCode', model: FoundModel): Promise<boolean> {
  const [newest] = model.versions;
  return newest === undefined || (await readYamlIn(newest))?.load?.[setting] === true;
}

function filesIn(folder: string, paths: Iterable<string>, taken: readonly StoredFile[]): StoredFile[] {
  return [...new Set(paths)].flatMap((path) => {
    const stats = statSync(join(folder, path), { throwIfNoEntry: false });
    if (!stats?.isFile() || taken.some((file) => file.path === path)) return [];
    return [{ path, sizeBytes: stats.size, revision: '' }];
  });
}

/** A model that was named by its file may need others that lie next to it, such as a tokenizer. */
export function withNeighbours(plan: UploadPlan, paths: Iterable<string>): UploadPlan {
  const { location, files } = plan.version;
  return { ...plan, version: { ...plan.version, files: [...files, ...filesIn(location, paths, files)] } };
}

/** Beside the versions, keeps only the settings and the files that a load has shown them to need. */
function withOnlyNeeded(plan: UploadPlan, needed: ReadonlySet<string>): UploadPlan {
  const { beside } = plan;
  const settings = beside.files.filter(({ path }) => isConfigFile(path));
  const others = settings.length > 0 ? filesIn(beside.location, needed, settings) : [];
  return { ...withNeighbours(plan, needed), beside: { ...beside, files: [...others, ...settings] } };
}

/**
 * Loads and runs the planned version on this machine, with the settings and neighbours that it will have in the bucket. An output
 * that needs a setting gets it, unless the model has callers who do not expect that output. `subject` names the model in a failure.
 */
export async function checkUpload(
  plan: UploadPlan,
  { model, config }: Pick<LoadOrder, 'model' | 'config'>,
  subject: string,
): Promise<{ readonly docs: ModelDocs; readonly needed: UploadPlan }> {
  const { version, beside } = plan;
  const read = new Set<string>();
  const overlay = beside.files.length > 0 ? beside.location : undefined;
  try {
    const order: LoadOrder = { model, version, config, overlay, onRead: (path) => read.add(path) };
    const { docs, withheld } = await loadAndDescribe(order);
    const needed = withOnlyNeeded(plan, read);
    if (!withheld || !(await mayTurnOn('mapOutputs', model))) return { docs, needed };
    tell('Its model.yaml in the bucket gets "load: {map_outputs: true}", so that every output is served.');
    const mapped = mergeConfigs(config, { load: { mapOutputs: true } });
    const whole = await loadAndDescribe({ ...order, config: mapped });
    return { docs: whole.docs, needed: await withSetting(needed, 'map_outputs') };
  } catch (cause) {
    const isTheMachine = ['too-large', 'busy', 'device'].includes(kindOf(cause));
    const remedy = isTheMachine ? ' If only this machine cannot run it, give --no-check.' : '';
    const message = `Nothing was uploaded, since ${subject} failed its check: ${messageOf(cause)}${remedy}`;
    throw new TensorlaneError(kindOf(cause), message, { cause });
  }
}

/** How the version that unlabelled calls get now is called. If no worker has said, it is loaded here. */
export async function servingDocs(bucket: Bucket, deployed: DeployedModel): Promise<ModelDocs | undefined> {
  const { found: model, config } = deployed;
  const { stable } = rolloutPlanOf(deployed);
  const published = await readModelDocs(bucket, model.name);
  if (published !== undefined && published.version === stable) return published;
  const version = model.versions.find((each) => each.version === stable);
  return version && (await loadAndDescribe({ model, version, config })).docs;
}

async function loadAndDescribe(order: LoadOrder): Promise<{ docs: ModelDocs; withheld: boolean }> {
  const servable = await loadFromOrder(order);
  const docs = await describeModel(servable).finally(() => servable.close());
  const { model } = servable;
  return { docs, withheld: 'withheldOutputs' in model && model.withheldOutputs !== undefined };
}

/** A number above every one that is or was in use, so that no decision about an earlier version applies to it. */
export function nextVersion({ found, record, description }: DeployedModel): number {
  const listed = [...found.versions, ...(description?.versions ?? [])].map(({ version }) => version);
  const { rolledBack, promoted = 0, canary, deleted = 0 } = record;
  const decided = [...Object.keys(rolledBack).map(Number), promoted, canary?.version ?? 0, deleted];
  return [...listed, ...decided].reduce((a, b) => Math.max(a, b)) + 1;
}

/** Uploads the plan's files as version `first`, or the next that no other push has taken. Workers see all of it or none. */
export async function uploadVersion(
  bucket: Bucket,
  name: string,
  first: number,
  plan: UploadPlan,
): Promise<number> {
  const version = await claimVersion(bucket, name, first);
  await fillVersion(bucket, name, version, plan).catch((cause) => {
    const remedy = `What arrived is never served. Push again, and remove it with: tensorlane delete ${shellWord(name)} ${version}`;
    throw new TensorlaneError(kindOf(cause), `${withFullStop(messageOf(cause))} ${remedy}`, { cause });
  });
  return version;
}

/** Takes the first free version number. Its marker file is written only if absent, so it also locks the number. */
export async function claimVersion(bucket: Bucket, name: string, first: number): Promise<number> {
  try {
    for (let version = first; ; version++) {
      const folder = `${modelFolder(name)}${version}/`;
      if ((await bucket.list(folder)).length > 0) continue;
      if (!(await bucket.put(folder + UPLOADING_FILE, '', { IfNoneMatch: '*' }))) continue;
      if ((await bucket.list(folder)).length === 1) return version;
      // Another push began and ended between the two calls before.
      await releaseVersion(bucket, name, version);
    }
  } catch (error) {
    throw s3Failure(error, 's3:PutObject', bucket.name, modelFolder(name));
  }
}

/** Ends a claim. Workers then take whatever the version's folder holds. */
export function releaseVersion(bucket: Bucket, name: string, version: number): Promise<void> {
  return bucket.delete(`${modelFolder(name)}${version}/${UPLOADING_FILE}`);
}

/** Uploads the plan's files into a version that has been claimed, and releases it. */
export async function fillVersion(
  bucket: Bucket,
  name: string,
  version: number,
  { version: own, beside, written = {} }: UploadPlan,
): Promise<void> {
  const prefix = modelFolder(name);
  const folder = `${prefix}${version}/`;
  const transfers = ({ location, files }: UploadPlan['beside'], to: string): Transfer[] =>
    files.map(({ path }) => ({ key: to + path, source: fileSource(join(location, path)) }));
  try {
    const side = transfers(beside, prefix);
    const isSetting = ({ key }: Transfer): boolean => isConfigFile(key.slice(prefix.length));
    const unchanged = own.files.filter(({ path }) => written[path] === undefined);
    // Settings take effect at once, so they follow the files that they name.
    await uploadFiles(bucket, [
      transfers({ ...own, files: unchanged }, folder),
      Object.entries(written).map(([path, text]) => ({
        key: folder + path,
        source: bufferSource(path, Buffer.from(text)),
      })),
      side.filter((transfer) => !isSetting(transfer)),
      side.filter(isSetting),
    ]);
    // A version of an ensemble is an empty folder.
    if (own.files.length === 0) await bucket.put(folder, '');
    await releaseVersion(bucket, name, version);
  } catch (error) {
    const isLocal = (error as NodeJS.ErrnoException).path !== undefined;
    throw isLocal ? error : s3Failure(error, 's3:PutObject', bucket.name, folder);
  }
  // S3's own notification says the same, a few seconds later.
  await announceModelChange(bucket).catch(() => {});
}
