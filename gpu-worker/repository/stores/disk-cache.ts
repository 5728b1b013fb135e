import { mkdir, mkdtemp, readdir, rename, rm, stat, statfs, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { cachePath } from '../../../contracts/installation.ts';
import { digest } from '../../../contracts/jobs/keys.ts';

const DEFAULT_MAX_BYTES = 100 * 2 ** 30;
const DOWNLOADS_AT_ONCE = 4;
const DRAFT_PREFIX = 'draft-';
/** A draft this old was left by a process that died. */
const ABANDONED_AFTER_MS = 6 * 3_600_000;

/** Files on this machine, which stay until `release` is called. */
export interface LocalCopy {
  readonly directory: string;
  readonly release: () => void;
}

type Fill = (directory: string) => Promise<void>;

interface Entry {
  readonly name: string;
  readonly sizeBytes: number;
  readonly usedAt: number;
}

/**
 * Downloaded versions, kept across restarts. A folder is named `<digest>-<bytes>` only once it is whole, so
 * processes may share the cache. The least recently used go first; those in use stay, even past the limit.
 */
export class DiskCache {
  private readonly held = new Map<string, { count: number; sizeBytes: number; filled?: Promise<void> }>();
  private readonly downloads: LimitFunction = pLimit(DOWNLOADS_AT_ONCE);

  /** By default it takes half of its disk, up to 100 GiB. */
  constructor(
    private readonly maxBytes?: number,
    private readonly folder: string = cachePath('models'),
  ) {}

  /** The folder for `key`, which `fill` writes unless it is there already. */
  async hold(key: string, sizeBytes: number, fill: Fill): Promise<LocalCopy> {
    const name = `${digest(key, 32)}-${sizeBytes}`;
    const holding = this.held.get(name) ?? { count: 0, sizeBytes };
    this.held.set(name, holding);
    holding.count++;
    const release = (): void => {
      if (--holding.count > 0) return;
      this.held.delete(name);
      void this.touch(name);
    };
    try {
      holding.filled ??= this.ensure(name, fill);
      await holding.filled;
      return { directory: join(this.folder, name), release };
    } catch (error) {
      release();
      if (error instanceof TensorlaneError) throw error;
      if ((error as NodeJS.ErrnoException).code === 'ENOSPC') await this.clear();
      const message = `Cannot write ${sizeBytes} bytes to the model cache, ${this.folder} (${messageOf(error)}).`;
      throw new TensorlaneError('unavailable', `${message} TENSORLANE_CACHE_DIR moves it.`, { cause: error });
    }
  }

  /** Removes every entry that is not in use. */
  clear(): Promise<void> {
    return this.trim(0);
  }

  private async ensure(name: string, fill: Fill): Promise<void> {
    if (await this.touch(name)) return;
    await this.downloads(async () => {
      await mkdir(this.folder, { recursive: true });
      const { blocks, bsize } = await statfs(this.folder);
      await this.trim(this.maxBytes ?? Math.min(DEFAULT_MAX_BYTES, (blocks * bsize) / 2));
      const draft = await mkdtemp(join(this.folder, DRAFT_PREFIX));
      try {
        await fill(draft);
        await rename(draft, join(this.folder, name)).catch(async (error) => {
          // Another process may have finished the same download first.
          if (!(await this.touch(name))) throw error;
        });
      } finally {
        await rm(draft, { recursive: true, force: true });
      }
    });
  }

  /** Marks an entry as just used, and says whether it exists. */
  private touch(name: string): Promise<boolean> {
    const now = new Date();
    return utimes(join(this.folder, name), now, now).then(
      () => true,
      () => false,
    );
  }

  /** Removes entries until the rest, with those being downloaded, fit in `maxBytes`. */
  private async trim(maxBytes: number): Promise<void> {
    const entries = (await this.entries()).filter(({ name }) => !this.held.has(name));
    let total = [...entries, ...this.held.values()].reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
    for (const { name, sizeBytes, usedAt } of entries.sort((a, b) => a.usedAt - b.usedAt)) {
      const spare = name.startsWith(DRAFT_PREFIX)
        ? Date.now() - usedAt > ABANDONED_AFTER_MS
        : total > maxBytes;
      if (!spare || this.held.has(name)) continue;
      total -= sizeBytes;
      // Renamed first, so that a half-removed folder is never taken for a whole one.
      const removed = join(this.folder, `${DRAFT_PREFIX}${name}`);
      await rename(join(this.folder, name), removed).catch(() => {});
      await rm(removed, { recursive: true, force: true });
    }
  }

  private async entries(): Promise<Entry[]> {
    const entries: Entry[] = [];
    for (const name of await readdir(this.folder).catch(() => [])) {
      const size = /^[\da-f]{32}-(\d+)$/.exec(name)?.[1];
      // Whatever else is in the folder is not the cache's to remove.
      if (size === undefined && !name.startsWith(DRAFT_PREFIX)) continue;
      const stats = await stat(join(this.folder, name)).catch(() => undefined);
      if (stats !== undefined) entries.push({ name, sizeBytes: Number(size ?? 0), usedAt: stats.mtimeMs });
    }
    return entries;
  }
}
