/** Gathers a model's files in a folder of its own, so that a worker sees those and no others. */
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cachePath } from '../../contracts/installation.ts';

/**
 * A folder in the cache that is called `name`. It holds a link to each file of `targets`, which are keyed by their paths in it,
 * and `yaml` as its model.yaml. Equal arguments give the same folder, which appears whole or not at all.
 */
export async function linkFolder(
  name: string,
  targets: ReadonlyMap<string, string>,
  yaml?: string,
): Promise<string> {
  const key = createHash('sha256').update(JSON.stringify([name, [...targets], yaml]));
  const parent = cachePath('hub', 'folders', key.digest('hex').slice(0, 16));
  const folder = join(parent, name);
  if (existsSync(folder)) return folder;
  await mkdir(parent, { recursive: true });
  const draft = await mkdtemp(join(parent, '.draft-'));
  try {
    for (const [path, target] of targets) {
      await mkdir(dirname(join(draft, path)), { recursive: true });
      await symlink(target, join(draft, path));
    }
    if (yaml !== undefined) await writeFile(join(draft, 'model.yaml'), yaml, { flag: 'wx' });
    await rename(draft, folder);
  } catch (error) {
    await rm(draft, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}
