import { existsSync } from 'node:fs';
import { mkdtemp, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join, relative } from 'node:path';
import { quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import type { Backend, LoadOptions, TensorModel } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { extractTar } from './extract-tar.ts';

const FOLDER_PREFIX = 'tensorlane-archive-';

/** What macOS adds to an archive. `._model.onnx` would pass for a second model. */
const FINDER_FILES = /(^|\/)(\._|__MACOSX\/)/;

/** Serves the model inside a `.tar.gz`, at any depth, with whichever of `backends` first finds one. */
export function archiveBackend(backends: readonly Backend[]): Backend {
  return fileBackend('model.tar.gz', /\.(tar\.gz|tgz|tar)$/i, async (file, options) => {
    await removeLeftovers();
    const folder = await mkdtemp(join(tmpdir(), `${FOLDER_PREFIX}${process.pid}-`));
    const remove = (): Promise<void> => rm(folder, { recursive: true, force: true });
    try {
      await extractTar(file, folder, (path) => (FINDER_FILES.test(path) ? undefined : path));
      const model = await loadInside(folder, quote(basename(file)), backends, options);
      // The files stay while the model does: a graph may open its assets at any time.
      return {
        kind: 'tensor',
        format: model.format,
        device: model.device,
        tags: model.tags,
        signatures: model.signatures,
        concurrency: model.concurrency,
        withheldOutputs: model.withheldOutputs,
        copiesPerBucket: model.copiesPerBucket,
        run: model.run.bind(model),
        onReload: model.onReload?.bind(model),
        close: () => model.close().finally(remove),
      };
    } catch (error) {
      await remove();
      throw error;
    }
  });
}

async function loadInside(
  root: string,
  archive: string,
  backends: readonly Backend[],
  options: LoadOptions,
): Promise<TensorModel> {
  const entries = await readdir(root, { recursive: true, withFileTypes: true });
  const folders = [
    root,
    ...entries.filter((entry) => entry.isDirectory()).map((entry) => join(entry.parentPath, entry.name)),
  ];

  for (const backend of backends) {
    /** Each model, and the outermost folder in which it is found. */
    const models = new Map<string, string>();
    for (const folder of folders.toSorted()) {
      const found = await backend.find(folder);
      if (found !== undefined && !models.has(found)) models.set(found, folder);
    }
    if (models.size === 0) continue;

    const chosen = newestVersion(models);
    if (chosen === undefined) {
      const paths = [...models.keys()].map((path) => relative(root, path) || '.');
      throw new TensorlaneError(
        'invalid',
        `${archive} holds several models: ${quoteAll(paths)}. Pack each by itself.`,
      );
    }
    if (models.size > 1)
      options.log.info(`${archive} holds several versions; serving ${quote(relative(root, chosen))}`);
    if (existsSync(join(root, 'code/inference.py'))) {
      options.log.warn(
        `${archive} holds SageMaker's code/inference.py, which is not run: requests go straight to the model`,
      );
    }
    return backend.load(chosen, options);
  }
  const names = entries
    .filter((entry) => entry.isFile())
    .map((entry) => relative(root, join(entry.parentPath, entry.name)));
  throw new TensorlaneError('invalid', `${archive} holds no model. Its files are: ${quoteAll(names, 10)}.`);
}

/** The only model, or the last of the numbered versions of one model. */
function newestVersion(models: ReadonlyMap<string, string>): string | undefined {
  const folders = [...models.values()];
  const areVersions =
    folders.every((folder) => /^\d+$/.test(basename(folder))) && new Set(folders.map(dirname)).size === 1;
  if (models.size > 1 && !areVersions) return undefined;
  return [...models].sort(([, a], [, b]) => Number(basename(b)) - Number(basename(a)))[0]?.[0];
}

/** Removes what processes that crashed had unpacked. */
async function removeLeftovers(): Promise<void> {
  for (const name of await readdir(tmpdir())) {
    if (!name.startsWith(FOLDER_PREFIX)) continue;
    try {
      process.kill(Number.parseInt(name.slice(FOLDER_PREFIX.length), 10), 0);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') continue;
      await rm(join(tmpdir(), name), { recursive: true, force: true }).catch(() => {});
    }
  }
}
