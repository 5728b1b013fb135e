/** Which models and versions a location holds, going by the names of its files. */

import { posix } from 'node:path';
import { MODELS_PREFIX, UPLOADING_FILE } from '../../contracts/aws/bucket-keys.ts';
import { kindOf, quoteAll } from '../../contracts/errors.ts';
import { digest } from '../../contracts/jobs/keys.ts';
import { detectModel, isLoneRepository, mayBePythonModel } from '../backends/load-model.ts';
import { MLFLOW_FILE } from '../backends/python/table-files.ts';
import { isTableName, USUAL_TABLE_NAME } from '../backends/python/tables.ts';
import { storeOf } from './stores/open-store.ts';
import { revisionOf, type Store, type StoredFile } from './stores/store.ts';

const { basename, dirname, parse } = posix;

export const YAML_FILES: readonly string[] = ['model.yaml', 'model.yml'];
export const TRITON_FILE = 'config.pbtxt';

type Files = readonly StoredFile[];

export interface FoundVersion {
  readonly version: number;
  /** The folder that `files` are under. */
  readonly location: string;
  /** None for an empty folder, which is all that a version of an ensemble is. */
  readonly files: Files;
  /** The model's own file, where the user named one. */
  readonly filename?: string;
  /** Whether its files differ from those of the scan before, so that more may be on their way. */
  readonly changing?: boolean;
}

export interface FoundModel {
  readonly name: string;
  /** The folder that holds its config file. */
  readonly location: string;
  /** What lies beside the versions. */
  readonly files: Files;
  /** Highest first. */
  readonly versions: readonly FoundVersion[];
}

export interface Place {
  /** As `normalizeLocation` gives it. */
  readonly location: string;
  /** Says that the location is one model, and names it. */
  readonly name?: string;
  /** Says that the location is a repository, whatever it looks like. */
  readonly repository?: boolean;
}

/** Files that may be a model, and as often are something else. */
const COMMON_FILE = /^(checkpoint|[^/]+\.(tar|engine|trt))$/i;

/** What says which packages a model in Python needs. */
const PACKAGE_FILE = /^((requirements|constraints).*\.txt|python\.lock|.+\.whl)$/;

/** The files that stand for the whole folder that they are in. */
const FOLDER_FILE = /^(saved_model\.pb(txt)?|model\.py|MLmodel)$/;

/** Files that no backend detects, but that mark a folder as a model, so that its owner is told why it cannot load. */
const UNDETECTED_MODEL_FILE =
  /^(model\.savedmodel\/.*|onnx\/[^/]+\.onnx|model[^/]*\.json|[^/]+\.(pb|meta|ort|safetensors))$/i;

/** The repository in a deployment's own bucket. */
export function deploymentRoot(bucket: string): string {
  return `s3://${bucket}/${MODELS_PREFIX.slice(0, -1)}`;
}

/** The models at a repository, a model's folder of versions, a version's folder or a model's own file. */
export async function findModels({ location, name, repository }: Place): Promise<FoundModel[]> {
  const files = await (await storeOf(location)).list(location);
  const found = repository ? undefined : await findOne(location, files, name !== undefined);
  return found === undefined ? modelsIn(location, files) : [{ ...found, name: name ?? found.name }];
}

async function findOne(location: string, files: Files, named: boolean): Promise<FoundModel | undefined> {
  const store = await storeOf(location);
  const [folder, last] = [dirname(location), basename(location)];
  const mayBeFile = parse(last).ext !== '' || last === MLFLOW_FILE || isTableName(last);
  if (files.length === 0 && mayBeFile && !folder.endsWith(':')) {
    const own = await store.listDirect(folder, (name) => belongsWith(last, name));
    if (own.some(({ path }) => path === last)) return fromFile(store, folder, own, last);
  }
  const layout = named ? modelLayoutOf(files) : layoutOf(files);
  if (layout === 'repository') return undefined;
  if (layout === 'model') return modelIn(last, location, files);
  if (last !== 'model.savedmodel') return fromVersion(store, location, files);
  const inside = files.map((file) => ({ ...file, path: `${last}/${file.path}` }));
  return fromVersion(store, folder, inside);
}

/**
 * ONNX keeps large weights beside the model under a longer name, and TF.js keeps them in shards. A pickle or a Keras
 * file may name a class in any Python file beside it.
 */
function belongsWith(filename: string, name: string): boolean {
  if (name.startsWith(filename) || isConfigFile(name)) return true;
  const mayNeedCode = mayBePythonModel(filename) || /\.(keras|h5|hdf5)$/i.test(filename);
  if (name.endsWith('.py')) return mayNeedCode;
  if (PACKAGE_FILE.test(name)) return mayNeedCode || /\.(json|txt)$/.test(filename);
  return filename.endsWith('.json') && /\.bin$|shard\d+of\d+$/.test(name);
}

async function fromFile(store: Store, folder: string, own: Files, filename: string): Promise<FoundModel> {
  if (FOLDER_FILE.test(filename)) return fromVersion(store, folder, await store.list(folder));
  const model = await fromVersion(store, folder, own);
  const stem = parse(
    isTableName(filename) ? filename.replace(/\.(gz|z|bz2|xz|lzma|lz4)$/, '') : filename,
  ).name;
  const named = stem !== 'model' && model.location === folder;
  const versions = model.versions.map((version) => ({ ...version, filename }));
  return { ...model, name: named ? stem : model.name, versions };
}

/** A numbered folder takes its name and settings from the folder above it. */
async function fromVersion(store: Store, location: string, listed: Files): Promise<FoundModel> {
  const version = versionNumberOf(basename(location));
  if (version === undefined) return loneVersionIn(basename(location), location, listed);
  const above = dirname(location);
  const settings = await store.listDirect(above, isConfigFile).catch((error) => {
    // Access is often granted to one version alone.
    if (kindOf(error) !== 'forbidden') throw error;
    return [];
  });
  const versions = [{ version, location, files: withoutFolders(listed) }];
  return { name: basename(above) || 'model', location: above, files: settings, versions };
}

export function isConfigFile(path: string): boolean {
  return path === TRITON_FILE || YAML_FILES.includes(path);
}

export function isUploading({ files }: FoundVersion): boolean {
  return files.some(({ path }) => path === UPLOADING_FILE);
}

/** Equal for two listings of a model if they show the same settings and versions. One that is uploading is left out. */
export function filesRevisionOf({ files, versions }: FoundModel): string {
  const settings = revisionOf(files.filter(({ path }) => isConfigFile(path)));
  const whole = versions.filter((each) => !isUploading(each));
  return digest(JSON.stringify([settings, whole.map((each) => [each.version, revisionOf(each.files)])]), 32);
}

/** Leading zeros are allowed, as in TensorFlow Serving. */
export function versionNumberOf(folder: string): number | undefined {
  return /^\d+$/.test(folder) && Number.isSafeInteger(Number(folder)) ? Number(folder) : undefined;
}

/** Each folder's files, by its name, with paths from that folder. */
function foldersOf(files: Files): Map<string, StoredFile[]> {
  const folders = new Map<string, StoredFile[]>();
  for (const file of files) {
    const slash = file.path.indexOf('/');
    if (slash < 0) continue;
    const name = file.path.slice(0, slash);
    const inside = folders.get(name) ?? [];
    folders.set(name, inside);
    if (slash < file.path.length - 1) inside.push({ ...file, path: file.path.slice(slash + 1) });
  }
  return folders;
}

/** What a folder is, going by the names in it. One that gives no sign is a repository yet to be filled. */
function layoutOf(listed: Files): 'repository' | 'model' | 'version' {
  if (listed.some(({ path }) => path === 'saved_model.pb' || path === MLFLOW_FILE)) return 'version';
  if (isLoneRepository(listed)) return 'version';
  if (listed.some(({ path }) => isConfigFile(path))) return modelLayoutOf(listed);
  const files = mostTelling(listed);
  const versions = versionFolders(files).filter(([, inside]) => holdsModelFile(inside)).length;
  const models = [...foldersOf(files).values()].filter((inside) =>
    versionFolders(inside).some(([, version]) => holdsModelFile(version)),
  ).length;
  if (models > versions) return 'repository';
  if (versions > 0) return 'model';
  // A stray file of a common kind, such as a backup, must not hide the models in the folders beside it.
  const hasModelFolders = [...foldersOf(files).values()].some(holdsModelFile);
  const own = hasModelFolders ? files.filter(({ path }) => !COMMON_FILE.test(path)) : files;
  if (holdsModelFile(own)) return 'version';
  return versionFolders(files).length > 0 ? 'model' : 'repository';
}

/**
 * A pickle or a script is as often something else as a model. It counts only where no file is more surely one: a model
 * of another kind comes first, and then a file with a model's usual name.
 */
function mostTelling(files: Files): Files {
  const others = files.filter(({ path }) => !mayBePythonModel(path));
  const usual = files.filter(({ path }) => !mayBePythonModel(path) || USUAL_TABLE_NAME.test(basename(path)));
  const holdsModels = (inside: Files, depth = 2): boolean =>
    holdsModelFile(inside.filter(({ path }) => !COMMON_FILE.test(path))) ||
    (depth > 0 && [...foldersOf(inside).values()].some((folder) => holdsModels(folder, depth - 1)));
  const hasVersions = files.some(({ path }) => /^([^/]+\/)?\d+\/./.test(path));
  return [others, ...(hasVersions ? [] : [usual])].find((each) => holdsModels(each)) ?? files;
}

/** For a folder that is known to be one model's: whether it holds versions, or is the only version itself. */
function modelLayoutOf(files: Files): 'model' | 'version' {
  const versions = versionFolders(files);
  if (versions.some(([, inside]) => inside.length > 0)) return 'model';
  // An empty folder is a version of an ensemble, and a stray pickle beside it is none.
  const own = versions.length > 0 ? files.filter(({ path }) => !mayBePythonModel(path)) : files;
  return holdsModelFile(own) ? 'version' : 'model';
}

/** One model, from the listing of its folder. With no version folders, the folder itself is version 1. */
export function modelIn(name: string, location: string, files: Files): FoundModel {
  if (modelLayoutOf(files) === 'version') return loneVersionIn(name, location, files);
  // Of two folders with one number, the later wins, as in TensorFlow Serving.
  const versions = new Map<number, FoundVersion>();
  for (const [folder, inside] of versionFolders(files)) {
    const version = Number(folder);
    if (inside.length === 0 && versions.has(version)) continue;
    versions.set(version, { version, location: `${location}/${folder}`, files: withoutFolders(inside) });
  }
  const isInVersion = ({ path }: StoredFile): boolean =>
    versionNumberOf(path.split('/')[0] ?? '') !== undefined;
  const beside = withoutFolders(files).filter((file) => !isInVersion(file));
  const highestFirst = [...versions.values()].sort((a, b) => b.version - a.version);
  return { name, location, files: beside, versions: highestFirst };
}

export function modelsIn(location: string, files: Files): FoundModel[] {
  return [...foldersOf(files)]
    .filter(([, inside]) => inside.length > 0)
    .map(([name, inside]) => modelIn(name, `${location}/${name}`, inside));
}

function withoutFolders(files: Files): StoredFile[] {
  return files.filter(({ path }) => !path.endsWith('/'));
}

/** Why a model has no version, and the remedy. */
export function describeEmpty({ location, files }: FoundModel): string {
  const names = new Set(files.map(({ path }) => path.replace(/\/.*/s, '/')));
  const holds = names.size === 0 ? '' : ` It holds ${quoteAll(names, 8)}.`;
  return `${location} has no version.${holds} Put the model in a folder whose name is a number, such as 1/.`;
}

/** A folder that is itself a model's only version. Its config files count as lying beside that version. */
function loneVersionIn(name: string, location: string, listed: Files): FoundModel {
  const files = withoutFolders(listed);
  const versions = [{ version: 1, location, files: files.filter(({ path }) => !isConfigFile(path)) }];
  return { name, location, files: files.filter(({ path }) => isConfigFile(path)), versions };
}

function versionFolders(files: Files): [string, StoredFile[]][] {
  return [...foldersOf(files)].filter(([name]) => versionNumberOf(name) !== undefined);
}

function holdsModelFile(files: Files): boolean {
  return files.some(({ path }) => UNDETECTED_MODEL_FILE.test(path)) || detectModel(files) !== undefined;
}
