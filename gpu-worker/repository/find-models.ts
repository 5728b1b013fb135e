import { posix } from 'node:path';
import { kindOf } from '../../contracts/errors.ts';
import {
  type FoundModel,
  isConfigFile,
  layoutOf,
  modelIn,
  modelLayoutOf,
  modelsIn,
  versionNumberOf,
  withoutFolders,
} from './layout.ts';
import { storeOf } from './stores/open-store.ts';
import type { Store, StoredFile } from './stores/store.ts';

const { basename, dirname, parse } = posix;

export interface Place {
  /** As `normalizeLocation` gives it. */
  readonly location: string;
  /** Says that the location is one model, and names it. */
  readonly name?: string;
  /** Says that the location is a repository, whatever it looks like. */
  readonly repository?: boolean;
}

/** The models at a repository, a model's folder of versions, a version's folder or a model's own file. */
export async function findModels({ location, name, repository }: Place): Promise<FoundModel[]> {
  const store = await storeOf(location);
  const files = await store.list(location);
  if (repository) return modelsIn(location, files);
  const found = await findOne(store, location, files, name !== undefined);
  if (found === undefined) return modelsIn(location, files);
  return [{ ...found, name: name ?? found.name }];
}

async function findOne(
  store: Store,
  location: string,
  files: readonly StoredFile[],
  named: boolean,
): Promise<FoundModel | undefined> {
  const [folder, last] = [dirname(location), basename(location)];
  if (files.length === 0 && parse(last).ext !== '' && !folder.endsWith(':')) {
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

/** ONNX keeps large weights beside the model under a longer name, and TF.js keeps them in shards. */
function belongsWith(filename: string, name: string): boolean {
  if (name.startsWith(filename) || isConfigFile(name)) return true;
  return filename.endsWith('.json') && /\.bin$|shard\d+of\d+$/.test(name);
}

async function fromFile(
  store: Store,
  folder: string,
  own: StoredFile[],
  filename: string,
): Promise<FoundModel> {
  if (/^saved_model\.pb(txt)?$/.test(filename)) return fromVersion(store, folder, await store.list(folder));
  const model = await fromVersion(store, folder, own);
  const stem = parse(filename).name;
  const named = stem !== 'model' && model.location === folder;
  return {
    ...model,
    name: named ? stem : model.name,
    versions: model.versions.map((version) => ({ ...version, filename })),
  };
}

/** A numbered folder takes its name and settings from the folder above it. */
async function fromVersion(
  store: Store,
  location: string,
  listed: readonly StoredFile[],
): Promise<FoundModel> {
  const files = withoutFolders(listed);
  const version = versionNumberOf(basename(location));
  if (version === undefined) {
    const versions = [{ version: 1, location, files: files.filter(({ path }) => !isConfigFile(path)) }];
    return {
      name: basename(location),
      location,
      files: files.filter(({ path }) => isConfigFile(path)),
      versions,
    };
  }
  const above = dirname(location);
  const settings = await store.listDirect(above, isConfigFile).catch((error) => {
    // Access is often granted to one version alone.
    if (kindOf(error) !== 'forbidden') throw error;
    return [];
  });
  return {
    name: basename(above) || 'model',
    location: above,
    files: settings,
    versions: [{ version, location, files }],
  };
}
