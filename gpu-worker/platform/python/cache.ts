/**
 * The folders of environments and tools on this disk, which processes share. A folder is filled as a draft and appears
 * by one rename, so one that exists is whole. Who is making or using one is known by `flock`, which the kernel
 * releases however a process ends.
 */
import { closeSync, constants, mkdirSync, openSync, type Stats } from 'node:fs';
import {
  chmod,
  lstat,
  mkdir,
  mkdtemp,
  readdir,
  readFile,
  rename,
  rm,
  stat,
  statfs,
  utimes,
  writeFile,
} from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { cachePath } from '../../../contracts/installation.ts';
import { koffi } from '../ffi.ts';
import { type Progress, step } from './progress.ts';

export interface Held {
  readonly folder: string;
  /** Lets the folder be evicted. */
  release(): void;
}

export interface HoldOptions {
  readonly progress: Progress;
  /** A folder inside the entry. If something has been added to it or removed from it, the entry is made again. */
  readonly guarded?: string;
}

/** What an entry says of itself. It is written last. */
interface Seal {
  readonly sizeBytes: number;
  readonly listing: string;
}

export const SEAL_FILE = '.tensorlane.json';
const DRAFTS = '.drafts';
/** The packages that uv and micromamba have downloaded, from which environments are hard-linked. */
const DOWNLOADS = 'downloads';
const DEFAULT_MAX_BYTES = 40 * 2 ** 30;
const NEARLY_FULL_BYTES = 256 * 2 ** 20;
const POLL_MS = 100;

/** One for each call of `hold` that has not been released. */
const holds = new Set<{ readonly name: string }>();

export function environmentsPath(...parts: string[]): string {
  return cachePath('environments', ...parts);
}

/** The entry called `name`, which `fill` makes unless it is there. `fill` is given a path that does not exist yet. */
export async function hold(
  name: string,
  fill: (folder: string) => Promise<void>,
  { progress, guarded = '.' }: HoldOptions,
): Promise<Held> {
  const folder = environmentsPath(name);
  const release = await lock(`${name}.use`, 'shared');
  try {
    if (!(await isIntact(folder, guarded))) {
      await exclusively(name, progress, async () => {
        if (await isIntact(folder, guarded)) return;
        if (await readSeal(folder)) progress.warn(`Something has changed ${folder}, so it is made again.`);
        await make(name, fill, guarded);
      });
    }
    await touch(folder);
    const held = { name };
    holds.add(held);
    return {
      folder,
      release() {
        holds.delete(held);
        release();
      },
    };
  } catch (error) {
    release();
    throw explain(error);
  }
}

/** The names of the entries that this process holds, for another that is to go on using them. */
export function heldEntries(): string[] {
  return [...holds].map(({ name }) => name);
}

/** Keeps an entry that is there from being evicted, for as long as this process lives. */
export async function keepEntry(name: string): Promise<void> {
  await lock(`${name}.use`, 'shared');
}

export async function holdDownloads(): Promise<Held> {
  const folder = environmentsPath(DOWNLOADS);
  const release = await lock(`${DOWNLOADS}.use`, 'shared');
  await mkdir(folder, { recursive: true });
  await touch(folder);
  return { folder, release };
}

/** Runs `work` while no other caller, in any process, runs work of the same name. */
export async function exclusively<T>(name: string, progress: Progress, work: () => Promise<T>): Promise<T> {
  const release =
    tryLock(`${name}.make`, 'exclusive') ??
    (await step(progress, 'Waiting for another process that is installing or exporting', () =>
      lock(`${name}.make`, 'exclusive'),
    ));
  try {
    return await work();
  } finally {
    release();
  }
}

/** Gives `work` an empty folder on the cache's disk. If the process is killed, a later `trim` removes it. */
export async function withDraft<T>(work: (draft: string) => Promise<T>): Promise<T> {
  await mkdir(environmentsPath(DRAFTS), { recursive: true });
  // Between these two calls the folder would look abandoned.
  const unpause = await lock(DRAFTS, 'shared');
  const draft = await mkdtemp(environmentsPath(DRAFTS, 'draft-')).catch((error) => {
    unpause();
    throw error;
  });
  const release = tryLockPath(draft, 'exclusive');
  unpause();
  try {
    return await work(draft);
  } finally {
    await remove(draft);
    release?.();
  }
}

async function make(name: string, fill: (folder: string) => Promise<void>, guarded: string): Promise<void> {
  const maxBytes = await capacity();
  await removeAbandonedDrafts();
  await withDraft(async (draft) => {
    const made = join(draft, 'new');
    try {
      await fill(made);
    } catch (error) {
      const { bavail, bsize } = await statfs(draft);
      // The next try then has all the room that there is.
      if (bavail * bsize < NEARLY_FULL_BYTES) await trim(0);
      throw error;
    }
    await seal(made, guarded);
    await rename(environmentsPath(name), join(draft, 'old')).catch(() => {});
    await rename(made, environmentsPath(name));
  });
  await trim(maxBytes);
}

/** Makes the files read-only. Folders stay writable, so that the user can delete the cache. */
async function seal(folder: string, guarded: string): Promise<void> {
  let sizeBytes = 0;
  for (const { path, stats } of await walk(folder)) {
    if (!stats.isFile()) continue;
    sizeBytes += stats.size;
    if (stats.mode & 0o222) await chmod(join(folder, path), stats.mode & 0o555);
  }
  const record: Seal = { sizeBytes, listing: await listingOf(join(folder, guarded)) };
  await writeFile(join(folder, SEAL_FILE), JSON.stringify(record), { mode: 0o444 });
}

async function readSeal(folder: string): Promise<Seal | undefined> {
  return readFile(join(folder, SEAL_FILE), 'utf8')
    .then((text): Seal => JSON.parse(text))
    .catch(() => undefined);
}

async function isIntact(folder: string, guarded: string): Promise<boolean> {
  const record = await readSeal(folder);
  return record !== undefined && record.listing === (await listingOf(join(folder, guarded)));
}

async function listingOf(folder: string): Promise<string> {
  const names = await readdir(folder).catch((): string[] => []);
  return names
    .filter((name) => name !== SEAL_FILE && name !== '__pycache__')
    .sort()
    .join('/');
}

export interface Walked {
  /** From the folder that was walked. */
  readonly path: string;
  readonly stats: Stats;
}

/** Everything under `root`, each folder before its contents. Links are not followed. */
export async function walk(root: string, folder = ''): Promise<Walked[]> {
  const found = await Promise.all(
    (await readdir(join(root, folder))).sort().map(async (name): Promise<Walked[]> => {
      const path = join(folder, name);
      const stats = await lstat(join(root, path));
      return [{ path, stats }, ...(stats.isDirectory() ? await walk(root, path) : [])];
    }),
  );
  return found.flat();
}

async function capacity(): Promise<number> {
  const setting = process.env.TENSORLANE_ENVIRONMENT_CACHE_MB;
  if (!setting) {
    const { blocks, bsize } = await statfs(environmentsPath());
    return Math.min(DEFAULT_MAX_BYTES, (blocks * bsize) / 4);
  }
  if (Number(setting) >= 0) return Number(setting) * 2 ** 20;
  throw invalid(
    `TENSORLANE_ENVIRONMENT_CACHE_MB is ${quote(setting)}, but must be a number of MiB, such as 8192.`,
  );
}

/** Evicts the least recently used entries until the rest fit in `maxBytes`. Those in use stay, even past the limit. */
export async function trim(maxBytes: number): Promise<void> {
  const entries: { name: string; sizeBytes: number; usedAt: number }[] = [];
  for (const name of await readdir(environmentsPath())) {
    const folder = environmentsPath(name);
    const sizeBytes = name === DOWNLOADS ? await unsharedBytes(folder) : (await readSeal(folder))?.sizeBytes;
    const stats = await stat(folder).catch(() => undefined);
    // Whatever else is in the folder is not the cache's to remove.
    if (sizeBytes !== undefined && stats !== undefined)
      entries.push({ name, sizeBytes, usedAt: stats.mtimeMs });
  }
  let total = entries.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  for (const { name, sizeBytes } of entries.sort((a, b) => a.usedAt - b.usedAt)) {
    if (total <= maxBytes) return;
    if (await evict(name)) total -= sizeBytes;
  }
}

function evict(name: string): Promise<boolean> {
  return withDraft(async (draft) => {
    const release = tryLock(`${name}.use`, 'exclusive');
    if (release === undefined) return false;
    // Another process may have evicted it first.
    await rename(environmentsPath(name), join(draft, name)).catch(() => {});
    release();
    return true;
  });
}

/** A file that an environment links to is counted there. */
async function unsharedBytes(folder: string): Promise<number> {
  const files = await walk(folder).catch((): Walked[] => []);
  return files.reduce((sum, { stats }) => sum + (stats.nlink === 1 ? stats.size : 0), 0);
}

async function removeAbandonedDrafts(): Promise<void> {
  const unpause = await lock(DRAFTS, 'exclusive');
  const names = await readdir(environmentsPath(DRAFTS)).catch((): string[] => []);
  unpause();
  for (const name of names) {
    const draft = environmentsPath(DRAFTS, name);
    try {
      const release = tryLockPath(draft, 'exclusive');
      if (release !== undefined) await remove(draft).finally(release);
    } catch {
      // Its owner has just removed it.
    }
  }
}

/** A tool that outlived a killed build may still be writing there, and the next sweep gets what is left. */
async function remove(folder: string): Promise<void> {
  await rm(folder, { recursive: true, force: true }).catch(() => {});
}

/** A cache that is baked into an image may be read-only. */
async function touch(folder: string): Promise<void> {
  const now = new Date();
  await utimes(folder, now, now).catch(() => {});
}

function explain(error: unknown): unknown {
  if (error instanceof TensorlaneError || (error as NodeJS.ErrnoException).syscall === undefined)
    return error;
  return new TensorlaneError(
    'unavailable',
    `Cannot write to ${environmentsPath()} (${messageOf(error)}). TENSORLANE_CACHE_DIR moves it.`,
    { cause: error },
  );
}

const flock: (fd: number, operation: number) => number = koffi.load(null).func('int flock(int, int)');
const OPERATIONS = { shared: 1, exclusive: 2 } as const;
const NON_BLOCKING = 4;

type Mode = keyof typeof OPERATIONS;
type Unlock = () => void;

async function lock(name: string, mode: Mode): Promise<Unlock> {
  for (;;) {
    const unlock = tryLock(name, mode);
    if (unlock !== undefined) return unlock;
    await sleep(POLL_MS);
  }
}

/** Lock files are empty and are never removed, since two processes could then lock two files of one name. */
function tryLock(name: string, mode: Mode): Unlock | undefined {
  try {
    mkdirSync(environmentsPath('.locks'), { recursive: true });
    return tryLockPath(environmentsPath('.locks', name), mode, constants.O_CREAT);
  } catch (error) {
    throw explain(error);
  }
}

function tryLockPath(path: string, mode: Mode, flags = 0): Unlock | undefined {
  let fd: number | undefined = openSync(path, constants.O_RDONLY | flags);
  const unlock = (): void => {
    if (fd !== undefined) closeSync(fd);
    fd = undefined;
  };
  if (flock(fd, OPERATIONS[mode] | NON_BLOCKING) === 0) return unlock;
  const errno = koffi.errno();
  unlock();
  if (errno === koffi.os.errno.EWOULDBLOCK) return undefined;
  throw new TensorlaneError(
    'unavailable',
    `Cannot lock ${path} (error ${errno}). Set TENSORLANE_CACHE_DIR to a folder on a local disk.`,
  );
}
