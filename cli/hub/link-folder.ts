/** Gathers a model's files in a folder of its own, so that a worker sees those and no others. */
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cachePath } from '../../contracts/installation.ts';

/** Both are keyed by paths in the folder. */
export interface FolderContent {
  /** The file that each link leads to. */
  readonly links: ReadonlyMap<string, string>;
  /** The text of each file that is written. */
  readonly texts?: ReadonlyMap<string, string>;
}

/** A folder in the cache that is called `name`. Equal arguments give the same folder, which appears whole or not at all. */
export async function linkFolder(name: string, { links, texts = new Map() }: FolderContent): Promise<string> {
  const key = createHash('sha256').update(JSON.stringify([name, [...links], [...texts]]));
  const parent = cachePath('hub', 'folders', key.digest('hex').slice(0, 16));
  const folder = join(parent, name);
  if (existsSync(folder)) return folder;
  await mkdir(parent, { recursive: true });
  const draft = await mkdtemp(join(parent, '.draft-'));
  try {
    for (const [path, target] of links) {
      await mkdir(dirname(join(draft, path)), { recursive: true });
      await symlink(target, join(draft, path));
    }
    for (const [path, text] of texts) await writeFile(join(draft, path), text, { flag: 'wx' });
    await rename(draft, folder);
  } catch (error) {
    await rm(draft, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}
