import { randomUUID } from 'node:crypto';
import { rmSync } from 'node:fs';
import { cp, mkdir, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join, posix } from 'node:path';
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import type { PythonNeeds } from '../../platform/python/requirements.ts';
import type { Backend, Candidate, ListedFile, LoadOptions, Model } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { listFiles, refuseFullDisk, refuseStandIn } from '../model-files.ts';
import { hasHandlers, ignoringHandlers, servedWithoutCode, withHandlers } from '../python/sagemaker.ts';

const FOLDER_PREFIX = 'tensorlane-archive-';

/** What macOS adds to an archive. `._model.onnx` would pass for a second model. */
const FINDER_FILES = /(^|\/)(\._|__MACOSX\/)/;

/** A model in an archive, and the outermost folder in which it is detected. */
interface PackedModel {
  readonly folder: string;
  readonly candidate: Candidate;
  /** For the log, where the archive left a choice. */
  readonly note?: string;
}

interface OpenArchive extends PackedModel {
  /** The folder into which it was unpacked. */
  readonly root: string;
  remove(): Promise<void>;
}

/**
 * Serves the model inside a `.tar.gz`, at any depth, with whichever of `backends` first detects one. SageMaker's code,
 * inside the archive or beside it, serves in their place, unless the model is one of the `released` backends'.
 */
export function archiveBackend(
  backends: readonly Backend[],
  released: readonly Backend[] = backends,
): Backend {
  /** The caller removes the folder. */
  async function open(
    file: string,
    codeFolder: string | undefined,
    runCode: boolean | undefined,
  ): Promise<OpenArchive> {
    await removeLeftovers();
    const root = join(tmpdir(), `${FOLDER_PREFIX}${process.pid}-${randomUUID()}`);
    const remove = (): Promise<void> => rm(root, { recursive: true, force: true });
    try {
      await refuseStandIn(file);
      await mkdir(root, { mode: 0o700 });
      const { extractTar } = await import('./extract-tar.ts');
      await extractTar(file, root, (path) => (FINDER_FILES.test(path) ? undefined : path));
      if (codeFolder !== undefined) {
        await rm(join(root, 'code'), { recursive: true, force: true });
        await cp(codeFolder, join(root, 'code'), { recursive: true, dereference: true });
      }
      const files = await listFiles(root, Infinity);
      const wasServed = (): boolean =>
        [...listingsByFolder(files).values()].some((listing) => servedWithoutCode(listing, released));
      if (hasHandlers(files) && (runCode ?? !wasServed()))
        return { root, remove, folder: '.', candidate: withHandlers(files) };
      const found = chooseModel(files, quote(basename(file)), backends, runCode);
      return {
        root,
        remove,
        ...found,
        candidate: hasHandlers(files) ? ignoringHandlers(found.candidate) : found.candidate,
      };
    } catch (error) {
      await remove();
      refuseFullDisk(file, error);
      throw error;
    }
  }

  // An archive is found by its name, and all that follows takes its content.
  const byName = fileBackend({
    name: 'archive',
    usualName: 'model.tar.gz',
    pattern: /\.(tar\.gz|tgz|tar)$/i,
    load: async (file, options) => load(await open(file, undefined, options.runCode), options),
  });
  return {
    ...byName,
    detect(files, options) {
      const candidate = byName.detect(files, options);
      // Of several archives none is chosen, and the load says so.
      if (candidate === undefined || !files.some(({ path }) => path === candidate.path)) return candidate;
      const openIn = (directory: string): Promise<OpenArchive> =>
        open(
          join(directory, candidate.path),
          hasHandlers(files) ? join(directory, 'code') : undefined,
          options.runCode,
        );
      return {
        ...candidate,
        load: async (directory, loadOptions) => load(await openIn(directory), loadOptions),
        pythonNeeds: async (directory, loadOptions) => pythonNeeds(await openIn(directory), loadOptions),
        async ignoredCode(directory) {
          const { root, folder, candidate: packed, remove } = await openIn(directory);
          return Promise.resolve(packed.ignoredCode?.(join(root, folder))).finally(remove);
        },
      };
    },
  };
}

async function load(
  { root, folder, candidate, note, remove }: OpenArchive,
  options: LoadOptions,
): Promise<Model> {
  if (note !== undefined) options.log.info(note);
  try {
    const model = await candidate.load(join(root, folder), options);
    const close = model.close.bind(model);
    // The files stay until the model is closed, since a graph may open its assets at any time. An archive's
    // metadata describes only the signatures that can be called.
    return Object.assign(model, { close: () => close().finally(remove), signatureDefs: undefined });
  } catch (error) {
    await remove();
    throw error;
  }
}

async function pythonNeeds(
  { root, folder, candidate, remove }: OpenArchive,
  options: LoadOptions,
): Promise<PythonNeeds | undefined> {
  let needs: PythonNeeds | undefined;
  try {
    needs = await candidate.pythonNeeds?.(join(root, folder), options);
    return needs;
  } finally {
    // A requirements.txt may name the files beside it, which are read when the caller locks it.
    if (needs?.requirements.length)
      process.once('exit', () => rmSync(root, { recursive: true, force: true }));
    else await remove();
  }
}

/** The only model, or the last of one model's numbered versions. */
function chooseModel(
  files: readonly ListedFile[],
  archive: string,
  backends: readonly Backend[],
  runCode: boolean | undefined,
): PackedModel {
  const listings = listingsByFolder(files);
  for (const backend of backends) {
    const models = new Map<string, PackedModel>();
    for (const [folder, listing] of listings) {
      const candidate = backend.detect(listing, { runCode });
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
      return { ...newest[1], note: `${archive} holds several versions; serving ${quote(newest[0])}` };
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
