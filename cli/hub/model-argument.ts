/** Lets a command take a model from the Hugging Face Hub, or a repository downloaded from it, where it takes a path. */
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { invalid, quote } from '../../contracts/errors.ts';
import { isHubReference, isRepositoryName } from '../../contracts/hub-reference.ts';
import { compileCacheVariable, packagePath } from '../../contracts/installation.ts';
import { importLocks } from '../../gpu-worker/index.ts';
import { type HubOptions, hubFlags, refuseHubOptions } from '../flags/hub.ts';
import { tell } from '../terminal/output.ts';
import { findLocalRepository } from './local-repository.ts';

/** The arguments of `localModels`, on their way to another process. */
export interface HubOrder {
  readonly locations: readonly string[];
  readonly options: HubOptions;
}

/** `entries` are those of the cache that the folders link to. */
export type HubOutcome =
  { readonly folders: string[]; readonly entries: string[] } | { readonly failure: string };

/** The folder to load for a Hugging Face repository, exported to ONNX where that works. Any other location comes back as it is. */
export async function localModel(location: string, options: HubOptions): Promise<string> {
  const [folder = location] = await localModels([location], options);
  return folder;
}

/** As `localModel`. The options apply to each Hugging Face repository among the locations. */
export async function localModels(locations: readonly string[], options: HubOptions): Promise<string[]> {
  const fromHub = locations.filter((location) => isFromHub(location, options));
  if (fromHub.length === 0) {
    refuseHubOptions(options);
    return [...locations];
  }
  // Imported here, so that no other model's command loads the Hub's client.
  const { gatherModel } = await import('./gather-model.ts');
  const { exportFolder } = await import('../models/export.ts');
  const folders: string[] = [];
  for (const location of locations) {
    folders.push(
      fromHub.includes(location) ? await exportFolder(await gatherModel(location, options)) : location,
    );
  }
  return folders;
}

/**
 * As `localModels`, for a process that lives long. The work is done in another, since the Hub's client would otherwise keep
 * 40 MB for good, and an export's comparison more.
 */
export async function localModelsApart(locations: readonly string[], options: HubOptions): Promise<string[]> {
  if (!locations.some(isHubReference)) return localModels(locations, options);
  const child = fork(packagePath('dist/hub-models.js'), {
    env: { ...process.env, ...compileCacheVariable() },
  });
  const closed = once(child, 'exit').then(([code, signal]): [HubOutcome] => [
    { failure: `The process that fetches and exports models ended early (${signal ?? `status ${code}`}).` },
  ]);
  child.send({ locations, options } satisfies HubOrder, () => {});
  const answered = Promise.race([once(child, 'message'), closed]) as Promise<[HubOutcome]>;
  try {
    const [[outcome], { keepEntry }] = await Promise.all([answered, importLocks()]);
    if ('failure' in outcome) throw new Error(outcome.failure);
    for (const name of outcome.entries) await keepEntry(name);
    return outcome.folders;
  } finally {
    if (child.connected) child.disconnect();
  }
}

/**
 * Whether only some of a location's files are to be taken, with its code left out: for an `hf://` name, and for a downloaded
 * repository. A flag says the same of any folder that is laid out as one.
 */
export function isFromHub(location: string, options: HubOptions): boolean {
  if (isHubReference(location)) return true;
  const [, page] = /^https?:\/\/(?:huggingface\.co|hf\.co)\/([^/]+\/[^/?#]+)/i.exec(location) ?? [];
  if (page !== undefined)
    throw invalid(`${quote(location, 200)} is a web page. Name its model as hf://${page}.`);
  if (isRepositoryName(location) && !existsSync(dirname(location))) {
    tell(
      `note: ${location} is taken for a path. For a model on the Hugging Face Hub, write hf://${location}.`,
    );
  }
  const local = findLocalRepository(location);
  return local !== undefined && (local.isDownloaded || hubFlags(options).length > 0);
}
