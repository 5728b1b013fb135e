import { statSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { parseDocument } from 'yaml';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelConfig, mergeConfigs, withoutRollout } from '../../gpu-worker/config/model-config.ts';
import {
  type FoundModel,
  type FoundVersion,
  isConfigFile,
  TRITON_FILE,
  UPLOADING_FILE,
  YAML_FILES,
} from '../../gpu-worker/repository/layout.ts';
import { readModelConfig, readYamlIn, versionsOf } from '../../gpu-worker/repository/read-config.ts';
import { describeEmpty } from '../../gpu-worker/repository/status.ts';
import { readText } from '../../gpu-worker/repository/stores/open-store.ts';
import type { StoredFile } from '../../gpu-worker/repository/stores/store.ts';

/** What a push takes from this machine. */
export interface Shipment {
  /** Its files go into the new version's folder. */
  readonly version: FoundVersion;
  /** Its files go beside the versions, over those of the same name. It has none unless it has settings. */
  readonly beside: Pick<FoundModel, 'location' | 'files'>;
  /** The text of the version's own `model.yaml`, where the push has added a setting to it. */
  readonly settings?: { readonly path: string; readonly text: string };
}

/** The highest version of `local`. Settings stay where they lie: with the version, or beside the versions. */
export async function shipmentOf(local: FoundModel): Promise<Shipment> {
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

/** The model's settings once the shipment's files have replaced those in the bucket. */
export async function configAfter({ beside }: Shipment, deployed: FoundModel): Promise<ModelConfig> {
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

/** Adds `load.map_outputs` to the settings that travel with the version. The files on this machine stay as they are. */
export async function withMapOutputs(shipment: Shipment): Promise<Shipment> {
  const { version } = shipment;
  const own = version.files.find(({ path }) => YAML_FILES.includes(path));
  const document = parseDocument(own ? await readText(join(version.location, own.path)) : '');
  document.setIn(['load', 'map_outputs'], true);
  return {
    ...shipment,
    version: { ...version, files: version.files.filter((file) => file !== own) },
    settings: { path: own?.path ?? 'model.yaml', text: String(document) },
  };
}

/** Beside the versions, keeps only the settings and the files that a load has shown them to need. */
export function withOnlyNeeded({ version, beside }: Shipment, needed: ReadonlySet<string>): Shipment {
  const neededIn = (folder: string, taken: readonly StoredFile[]): StoredFile[] =>
    [...needed].flatMap((path) => {
      const stats = statSync(join(folder, path), { throwIfNoEntry: false });
      if (!stats?.isFile() || taken.some((file) => file.path === path)) return [];
      return [{ path, sizeBytes: stats.size, revision: '' }];
    });
  // A model that was named by its file may need a tokenizer that lies next to it.
  const own = [...version.files, ...neededIn(version.location, version.files)];
  const settings = beside.files.filter(({ path }) => isConfigFile(path));
  const others = settings.length > 0 ? neededIn(beside.location, settings) : [];
  return { version: { ...version, files: own }, beside: { ...beside, files: [...others, ...settings] } };
}
