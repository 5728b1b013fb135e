/** Turns a Hugging Face repository into a model's folder: the files that it needs, and a model.yaml that says where they came from. */
import { basename, join } from 'node:path';
import { type Document, parseDocument } from 'yaml';
import { invalid } from '../../contracts/errors.ts';
import {
  formatHubReference,
  isHubReference,
  nameOf,
  parseHubReference,
} from '../../contracts/hub-reference.ts';
import { importModelFiles, type ModelConfig } from '../../gpu-worker/index.ts';
import type { HubOptions } from '../flags/hub.ts';
import { tell } from '../terminal/output.ts';
import { withBorrowedCode } from './borrowed-code.ts';
import { chooseFiles, type HubRepository, type RepositoryFile, readJson } from './choose-files.ts';
import { openHubRepository } from './download.ts';
import { type FolderContent, linkFolder } from './link-folder.ts';
import { findLocalRepository } from './local-repository.ts';

const { listWhole, loadsModelPy, readModelYaml, readText, refusePointer } = await importModelFiles();

export interface GatherOptions extends HubOptions {
  /** Sees the model's files, its parsed `config.json` and its settings, before the weights are downloaded. It may throw. */
  beforeDownload?(
    model: { readonly files: readonly RepositoryFile[]; readonly config?: unknown },
    settings: ModelConfig,
  ): void;
}

/** `location` is one that `isFromHub`. The folder has the model's name, and must not be written to. */
export async function gatherModel(location: string, options: GatherOptions): Promise<string> {
  const { settings, config } = await readSettings(options.settings);
  const trustRemoteCode = options.trustRemoteCode || config.load?.runCode;
  const reference = isHubReference(location) ? parseHubReference(location) : undefined;
  const repository = await (reference ? openHubRepository(reference) : openLocal(location));
  const { folder, source } = repository;
  const { files, filename, note } = await chooseFiles(repository, { file: reference?.file, trustRemoteCode });
  if (note !== undefined) tell(note);
  options.beforeDownload?.(
    {
      files: [...files].map(([path, { sizeBytes }]) => ({ path, sizeBytes })),
      config: files.has('config.json') ? await readJson(repository, 'config.json') : undefined,
    },
    config,
  );
  await repository.fetch([...files.values()].map(({ path }) => path));
  await repository.remember?.();

  if (source) settings.set('source', formatHubReference({ ...source, file: reference?.file }));
  if (trustRemoteCode) settings.setIn(['load', 'run_code'], true);
  if (filename !== undefined) settings.setIn(['load', 'filename'], filename);
  if (options.precision) settings.set('precision', options.precision);
  if (options.export === false) settings.set('export', false);
  const name = source ? nameOf(source) : basename(folder);
  const own = new Map([...files].map(([place, { path }]) => [place, join(folder, path)]));
  const { links, texts = [] } = trustRemoteCode ? await withRemoteCode(own) : { links: own };
  // A repository's own model.py is seldom for Tensorlane, but one in a local folder may be the user's.
  if (!reference && !links.has('model.py') && repository.files.some(({ path }) => path === 'model.py')) {
    tell(`warning: ${join(folder, 'model.py')} is not run. If it is yours, add a model.yaml beside it.`);
  }
  const yaml = settings.toString({ lineWidth: 0 });
  // A folder whose name is a number would be taken for a version.
  return linkFolder(name.replace(/^\d+$/, 'model-$&'), {
    links,
    texts: new Map([...texts, ['model.yaml', yaml]]),
  });
}

/** The code that transformers may load. A `model.py` that it does not load is left out, or a worker would run it. */
async function withRemoteCode(own: FolderContent['links']): Promise<Required<FolderContent>> {
  const { links, texts } = await withBorrowedCode(own);
  const atTop = [...own, ...links].flatMap(([place, path]) => (place.includes('/') ? [] : [path]));
  if (!links.has('model.py') || (await loadsModelPy(atTop))) return { links, texts };
  return { links: new Map([...links].filter(([place]) => place !== 'model.py')), texts };
}

/** The file of `--settings`, as a document to add to, and as what it means. */
async function readSettings(path?: string): Promise<{ settings: Document; config: ModelConfig }> {
  const text = path === undefined ? '' : await readText(path);
  const config = readModelYaml(Buffer.from(text), path ?? '');
  if (config.source !== undefined) {
    throw invalid(`${path} sets "source", which is taken from the model's name. Remove that line.`);
  }
  const settings: Document = parseDocument(text);
  // A file may be empty, and a section may have all its lines commented out.
  if (settings.toJS() === null) settings.contents = settings.createNode({});
  if (settings.get('load') == null) settings.delete('load');
  return { settings, config };
}

async function openLocal(location: string): Promise<HubRepository> {
  const { folder, source } = findLocalRepository(location) ?? { folder: location };
  return {
    source,
    folder,
    files: await listWhole(folder),
    async fetch(paths) {
      for (const path of paths) await refusePointer(join(folder, path));
    },
  };
}
