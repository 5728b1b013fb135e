import type { Stats } from 'node:fs';
import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { byPath, checkFileCount, checkReadSize, isHidden, type Store, type StoredFile } from './store.ts';

/** Folders on this machine. Links are followed, as Kubernetes volumes and the Hugging Face cache need. */
export const localStore: Store = {
  async list(location) {
    const stats = await statOf(location);
    const files: StoredFile[] = [];
    if (stats.isDirectory()) await walk(location, '', [identityOf(stats)], files);
    // A folder that vanished halfway must not pass for one whose models were deleted.
    await statOf(location);
    return files.sort(byPath);
  },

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

async function statOf(location: string): Promise<Stats> {
  const stats = await unlessGone(location, stat(location));
  if (stats === undefined) throw new TensorlaneError('not-found', `${location} does not exist.`);
  return stats;
}

async function walk(root: string, prefix: string, ancestors: string[], files: StoredFile[]): Promise<void> {
  const entries = await entriesOf(join(root, prefix), (name) => !isHidden(name));
  if (entries.length === 0 && prefix !== '') files.push({ path: prefix, sizeBytes: 0, revision: '' });
  for (const [name, stats] of entries) {
    const identity = identityOf(stats);
    if (stats.isFile()) files.push(stored(prefix + name, stats));
    else if (
      stats.isDirectory() &&
      ancestors.length <= MODEL_LIMITS.folderDepth &&
      !ancestors.includes(identity)
    ) {
      await walk(root, `${prefix}${name}/`, [...ancestors, identity], files).catch(unlessForbidden);
    }
  }
  checkFileCount(root, files.length);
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

/** Another user's folder among the models must not hide the rest. */
function unlessForbidden(error: TensorlaneError): void {
  if (error.kind !== 'forbidden') throw error;
}
