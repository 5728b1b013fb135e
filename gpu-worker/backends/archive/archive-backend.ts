import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join, posix } from 'node:path';
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import type { Backend, Candidate, ListedFile, LoadOptions, Model } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { listFiles, refuseFullDisk } from '../model-files.ts';
import { extractTar } from './extract-tar.ts';

const FOLDER_PREFIX = 'tensorlane-archive-';

/** What macOS adds to an archive. `._model.onnx` would pass for a second model. */
const FINDER_FILES = /(^|\/)(\._|__MACOSX\/)/;

/** A model in an archive, and the outermost folder in which it is detected. */
interface PackedModel {
  readonly folder: string;
  readonly candidate: Candidate;
}

/** Serves the model inside a `.tar.gz`, at any depth, with whichever of `backends` first detects one. */
export function archiveBackend(backends: readonly Backend[]): Backend {
  async function load(file: string, options: LoadOptions): Promise<Model> {
    await removeLeftovers();
    const root = join(tmpdir(), `${FOLDER_PREFIX}${process.pid}-${randomUUID()}`);
    const remove = (): Promise<void> => rm(root, { recursive: true, force: true });
    try {
      await mkdir(root, { mode: 0o700 });
      await extractTar(file, root, (path) => (FINDER_FILES.test(path) ? undefined : path));
      const files = await listFiles(root, Infinity);
      const { folder, candidate } = chooseModel(files, quote(basename(file)), backends, options);
      const model = await candidate.load(join(root, folder), options);
      const close = model.close.bind(model);
      // The files stay until the model is closed, since a graph may open its assets at any time. An archive's
      // metadata describes only the signatures that can be called.
      return Object.assign(model, { close: () => close().finally(remove), signatureDefs: undefined });
    } catch (error) {
      await remove();
      refuseFullDisk(file, error);
      throw error;
    }
  }
  return fileBackend({ name: 'archive', usualName: 'model.tar.gz', pattern: /\.(tar\.gz|tgz|tar)$/i, load });
}

/** The only model, or the last of one model's numbered versions. */
function chooseModel(
  files: readonly ListedFile[],
  archive: string,
  backends: readonly Backend[],
  { log }: LoadOptions,
): PackedModel {
  const listings = listingsByFolder(files);
  for (const backend of backends) {
    const models = new Map<string, PackedModel>();
    for (const [folder, listing] of listings) {
      const candidate = backend.detect(listing, {});
      if (candidate === undefined) continue;
      const path = posix.join(folder, candidate.path);
      if (!models.has(path)) models.set(path, { folder, candidate });
    }
    const versionOf = ({ folder }: PackedModel): number => Number(posix.basename(folder));
    const [newest] = [...models].sort(([, a], [, b]) => versionOf(b) - versionOf(a));
    if (newest === undefined) continue;

    if (models.size > 1) {
      const folders = [...models.values()].map(({ folder }) => folder);
      const areVersions =
        folders.every((folder) => /(^|\/)\d+$/.test(folder)) &&
        new Set(folders.map(posix.dirname)).size === 1;
      if (!areVersions)
        throw invalid(`${archive} holds several models: ${quoteAll(models.keys())}. Pack each by itself.`);
      log.info(`${archive} holds several versions; serving ${quote(newest[0])}`);
    }
    if (files.some(({ path }) => path === 'code/inference.py')) {
      log.warn(
        `${archive} holds SageMaker's code/inference.py, which is not run: requests go straight to the model`,
      );
    }
    return newest[1];
  }
  const paths = files.map(({ path }) => path);
  throw invalid(`${archive} holds no model. Its files are: ${quoteAll(paths, 10)}.`);
}

/** Each folder's own listing. A folder comes before those inside it. */
function listingsByFolder(files: readonly ListedFile[]): Map<string, ListedFile[]> {
  const listings = new Map<string, ListedFile[]>();
  for (const { path, sizeBytes } of files) {
    const parts = path.split('/');
    for (const depth of parts.keys()) {
      const folder = parts.slice(0, depth).join('/') || '.';
      if (!listings.has(folder)) listings.set(folder, []);
      listings.get(folder)?.push({ path: parts.slice(depth).join('/'), sizeBytes });
    }
  }
  return listings;
}

/** Removes the folders of processes that ended without closing their models. */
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
