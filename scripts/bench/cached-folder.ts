/** What the benchmarks build or fetch once: models, inputs and Python's answers. */
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { cachePath } from '../../contracts/installation.ts';

/** A folder in the cache, which `fill` makes unless it is there. A fill that fails leaves none. */
export function cachedFolder(name: string, fill: (draft: string) => unknown): string {
  const folder = cachePath('bench', name);
  if (existsSync(folder)) return folder;
  const draft = `${folder}.draft`;
  rmSync(draft, { recursive: true, force: true });
  mkdirSync(draft, { recursive: true });
  fill(draft);
  renameSync(draft, folder);
  return folder;
}

/** For a folder's name, so that it is made again when one of these files changes. */
export function revisionOf(...files: readonly string[]): string {
  const hash = createHash('sha256');
  for (const file of files) hash.update(readFileSync(file));
  return hash.digest('hex').slice(0, 12);
}
