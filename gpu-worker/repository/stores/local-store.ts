import { createHash } from 'node:crypto';
import { createReadStream, type Stats } from 'node:fs';
import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { byPath, checkFileCount, checkReadSize, isHidden, type Store, type StoredFile } from './store.ts';

/** Folders on this machine. Links are followed, as Kubernetes volumes and the Hugging Face cache need. */
export const localStore: Store = {
  // Another user's folder among the models must not hide the rest.
  list: (location) => listFolder(location, () => {}),

  async listDirect(location, wanted) {
    const entries = await entriesOf(location, wanted);
    return entries.flatMap(([name, stats]) => (stats.isFile() ? [stored(name, stats)] : [])).sort(byPath);
  },

  async read(location) {
    const stats = await unlessGone(location, stat(location));
    if (stats === undefined || stats.isDirectory()) return undefined;
    checkReadSize(location, stats.size);
    return unlessGone(location, readFile(location));
  },

  checkOut: async (location) => ({ directory: location, release: () => {} }),
};

/** As `list`, but rejects where that would leave a folder out. */
export function listWhole(location: string): Promise<StoredFile[]> {
  return listFolder(location, (reason) => {
    throw reason;
  });
}

/** A revision that a copy of the file on another machine has too. A file that has changed keeps the listed one. */
export async function contentRevisionOf(location: string, { path, revision }: StoredFile): Promise<string> {
  const hash = createHash('sha256');
  try {
    for await (const chunk of createReadStream(join(location, path))) hash.update(chunk);
    return stored(path, await stat(join(location, path))).revision === revision
      ? hash.digest('hex')
      : revision;
  } catch {
    return revision;
  }
}

async function statOf(location: string): Promise<Stats> {
  const stats = await unlessGone(location, stat(location));
  if (stats === undefined) throw new TensorlaneError('not-found', `${location} does not exist.`);
  return stats;
}

/** `onLeftOut` is told of each folder that is forbidden or too deep. */
async function listFolder(root: string, onLeftOut: (reason: TensorlaneError) => void): Promise<StoredFile[]> {
  const files: StoredFile[] = [];
  async function walk(prefix: string, ancestors: readonly string[]): Promise<void> {
    const entries = await entriesOf(join(root, prefix), (name) => !isHidden(name));
    if (entries.length === 0 && prefix !== '') files.push({ path: prefix, sizeBytes: 0, revision: '' });
    for (const [name, stats] of entries) {
      if (stats.isFile()) files.push(stored(prefix + name, stats));
      else if (stats.isDirectory()) await enter(`${prefix}${name}/`, identityOf(stats), ancestors);
    }
    checkFileCount(root, files.length);
  }
  async function enter(prefix: string, identity: string, ancestors: readonly string[]): Promise<void> {
    const { folderDepth } = MODEL_LIMITS;
    if (ancestors.includes(identity)) return;
    if (ancestors.length > folderDepth) {
      const message = `${join(root, prefix)} lies over ${folderDepth} folders deep. Name a folder further in.`;
      return onLeftOut(new TensorlaneError('too-large', message));
    }
    await walk(prefix, [...ancestors, identity]).catch((error: TensorlaneError) => {
      if (error.kind !== 'forbidden') throw error;
      onLeftOut(error);
    });
  }

  const stats = await statOf(root);
  if (stats.isDirectory()) await walk('', [identityOf(stats)]);
  // A folder that vanished halfway must not pass for one whose models were deleted.
  await statOf(root);
  return files.sort(byPath);
}

async function entriesOf(folder: string, wanted: (name: string) => boolean): Promise<[string, Stats][]> {
  const entries: [string, Stats][] = [];
  // One at a time, so that a large repository does not crowd out other users of the thread pool.
  for (const name of ((await unlessGone(folder, readdir(folder))) ?? []).filter(wanted)) {
    const stats = await unlessGone(folder, stat(join(folder, name)));
    if (stats !== undefined) entries.push([name, stats]);
  }
  return entries;
}

function identityOf({ dev, ino }: Stats): string {
  return `${dev}:${ino}`;
}

function stored(path: string, stats: Stats): StoredFile {
  return { path, sizeBytes: stats.size, revision: `${stats.ino}:${stats.mtimeMs}:${stats.mode}` };
}

/** Files come and go while they are listed. */
function unlessGone<T>(location: string, operation: Promise<T>): Promise<T | undefined> {
  return operation.catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT' || error.code === 'ENOTDIR' || error.code === 'ELOOP') return undefined;
    const kind = error.code === 'EACCES' ? 'forbidden' : 'unavailable';
    throw new TensorlaneError(kind, `Cannot read ${location}: ${messageOf(error)}`, { cause: error });
  });
}
