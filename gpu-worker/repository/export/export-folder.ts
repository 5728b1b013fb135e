/** The folders in the cache that an export's outcome is kept in, each ready to be served or uploaded. */
import { createHash } from 'node:crypto';
import { mkdir, readFile, realpath, stat, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { parseDocument } from 'yaml';
import { packagePath } from '../../../contracts/installation.ts';
import { detectModel } from '../../backends/load-model.ts';
import type { ExportRecord, ModelConfig } from '../../config/model-config.ts';
import { stepSettings } from '../../config/processing-config.ts';
import { decodeText } from '../../platform/decode-text.ts';
import { hold } from '../../platform/python/cache.ts';
import type { Progress } from '../../platform/python/progress.ts';
import { YAML_FILES } from '../layout.ts';
import { readYamlIn } from '../read-config.ts';
import { localStore } from '../stores/local-store.ts';
import type { StoredFile } from '../stores/store.ts';
import { MODEL_FILE } from './exporter.ts';

/** The settings, besides the steps, that may change what comes of an export. */
const DECIDING_SETTINGS = [
  'task',
  'parameters',
  'quantize',
  'precision',
  'load',
  'signature',
  'outputs',
] as const;

export interface ExportedVersion {
  /** What serves it. With `unchanged`, the model is of no kind that is exported, and `directory` is the one given. */
  readonly path: 'onnx' | 'python' | 'unchanged';
  /** A version's folder in the cache, which stays there while this process lives. Its files may be links. */
  readonly directory: string;
  /** Lines for the user: what was compared, or why Python serves it. */
  readonly report: readonly string[];
}

/** The version that is being exported. */
export interface Version {
  readonly name: string;
  readonly directory: string;
  readonly files: readonly StoredFile[];
  readonly config: ModelConfig;
  readonly progress: Progress;
}

/** The cached folder for this version and `purpose`, which `fill` makes unless it is there. */
export async function cached(
  { directory, config, files, progress }: Version,
  purpose: string,
  fill: (folder: string) => Promise<void>,
): Promise<ExportedVersion> {
  const identityOf = async ({ path }: StoredFile): Promise<unknown> => {
    const file = await realpath(join(directory, path));
    if (YAML_FILES.includes(path)) return readFile(file, 'latin1');
    const { size, mtimeMs } = await stat(file);
    return [path, file, size, mtimeMs];
  };
  const { version: release } = JSON.parse(await readFile(packagePath('package.json'), 'utf8'));
  const settings = [stepSettings(config), DECIDING_SETTINGS.map((name) => config[name])];
  const identities = await Promise.all(files.map(identityOf));
  const key = [release, process.env.TENSORLANE_PYTHON, purpose, settings, identities];
  const hash = createHash('sha256').update(JSON.stringify(key)).digest('hex');
  const { folder } = await hold(`export-${hash.slice(0, 32)}`, fill, { progress });

  const made = await localStore.list(folder);
  const { exported, load } = (await readYamlIn({ version: 1, location: folder, files: made })) ?? {};
  const path = detectModel(made, load)?.backend === 'onnx' ? 'onnx' : 'python';
  return { path, directory: folder, report: exported ? [exported.note] : [] };
}

/** Fills `folder` with links to the version's own files. */
export async function linkOriginal(
  version: Version,
  folder: string,
  record: ExportRecord,
  filename?: string,
): Promise<void> {
  await mkdir(folder, { recursive: true });
  for (const { path } of version.files.filter(({ path }) => !YAML_FILES.includes(path))) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await symlink(await realpath(join(version.directory, path)), join(folder, path));
  }
  await writeYaml(version, folder, record, filename);
}

/** The version's own model.yaml, if it has one, with the record added. */
export async function writeYaml(
  { directory, files, config }: Version,
  folder: string,
  record: ExportRecord,
  filename?: string,
): Promise<void> {
  const own = files.find(({ path }) => YAML_FILES.includes(path))?.path;
  const document = parseDocument(own ? decodeText(await readFile(join(directory, own)), own) : '');
  if (filename !== undefined && filename !== (config.load?.filename ?? MODEL_FILE))
    document.setIn(['load', 'filename'], filename);
  document.setIn(['exported'], record);
  await writeFile(join(folder, own ?? 'model.yaml'), String(document));
}
