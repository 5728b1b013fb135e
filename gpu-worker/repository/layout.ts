import type { StoredFile } from './stores/store.ts';

export const YAML_FILES: readonly string[] = ['model.yaml', 'model.yml'];
export const TRITON_FILE = 'config.pbtxt';

/** While a version's folder holds this file, the version is not served. `tensorlane push` removes it last. */
export const UPLOADING_FILE = '_UPLOADING';

export interface FoundVersion {
  readonly version: number;
  /** The folder that `files` are under. */
  readonly location: string;
  /** None for an empty folder, which is all that a version of an ensemble is. */
  readonly files: readonly StoredFile[];
  /** The model's own file, where the user named one. */
  readonly filename?: string;
  /** Whether its files differ from those of the look before, so that more may be on their way. */
  readonly changing?: boolean;
}

export interface FoundModel {
  readonly name: string;
  /** The folder that holds its config file. */
  readonly location: string;
  /** What lies beside the versions. */
  readonly files: readonly StoredFile[];
  /** Highest first. */
  readonly versions: readonly FoundVersion[];
}

export type Layout = 'repository' | 'model' | 'version';

type Files = readonly StoredFile[];

/** Includes formats that no backend runs, so that their owners get a refusal that names the format. */
const MODEL_FILE =
  /^(saved_model\.pbtxt|model\.savedmodel\/.*|onnx\/[^/]+\.onnx|model[^/]*\.json|[^/]+\.(pb|graphdef|meta|onnx|ort|h5|hdf5|keras|tflite|plan|pt|pth|safetensors|tar\.gz|tgz))$/i;

export function isConfigFile(path: string): boolean {
  return path === TRITON_FILE || YAML_FILES.includes(path);
}

export function isUploading({ files }: FoundVersion): boolean {
  return files.some(({ path }) => path === UPLOADING_FILE);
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
export function layoutOf(files: Files): Layout {
  if (files.some(({ path }) => path === 'saved_model.pb')) return 'version';
  if (files.some(({ path }) => isConfigFile(path))) return modelLayoutOf(files);
  const versions = versionFolders(files).filter(([, inside]) => holdsModelFile(inside)).length;
  const models = [...foldersOf(files).values()].filter((inside) =>
    versionFolders(inside).some(([, version]) => holdsModelFile(version)),
  ).length;
  if (models > versions) return 'repository';
  if (versions > 0) return 'model';
  if (holdsModelFile(files)) return 'version';
  return versionFolders(files).length > 0 ? 'model' : 'repository';
}

/** For a folder that is known to be one model's: whether it holds versions, or is the only version itself. */
export function modelLayoutOf(files: Files): 'model' | 'version' {
  if (versionFolders(files).some(([, inside]) => inside.length > 0)) return 'model';
  return holdsModelFile(files) ? 'version' : 'model';
}

/** One model, from the listing of its folder. With no version folders, the folder itself is version 1. */
export function modelIn(name: string, location: string, files: Files): FoundModel {
  if (modelLayoutOf(files) === 'version') {
    const versions = [{ version: 1, location, files: withoutFolders(files).filter(isNoConfig) }];
    return { name, location, files: files.filter(({ path }) => isConfigFile(path)), versions };
  }
  // Of two folders with one number, the later wins, as in TensorFlow Serving.
  const versions = new Map<number, FoundVersion>();
  for (const [folder, inside] of versionFolders(files)) {
    const version = Number(folder);
    if (inside.length === 0 && versions.has(version)) continue;
    versions.set(version, { version, location: `${location}/${folder}`, files: withoutFolders(inside) });
  }
  return {
    name,
    location,
    files: withoutFolders(files).filter(
      ({ path }) => versionNumberOf(path.split('/')[0] ?? '') === undefined,
    ),
    versions: [...versions.values()].sort((a, b) => b.version - a.version),
  };
}

export function modelsIn(location: string, files: Files): FoundModel[] {
  return [...foldersOf(files)]
    .filter(([, inside]) => inside.length > 0)
    .map(([name, inside]) => modelIn(name, `${location}/${name}`, inside));
}

export function withoutFolders(files: Files): StoredFile[] {
  return files.filter(({ path }) => !path.endsWith('/'));
}

function isNoConfig({ path }: StoredFile): boolean {
  return !isConfigFile(path);
}

function versionFolders(files: Files): [string, StoredFile[]][] {
  return [...foldersOf(files)].filter(([name]) => versionNumberOf(name) !== undefined);
}

/** A Hugging Face snapshot keeps its model in `onnx/`. */
function holdsModelFile(files: Files): boolean {
  return files.some(({ path }) => MODEL_FILE.test(path));
}
