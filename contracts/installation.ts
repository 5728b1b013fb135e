import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** A path inside this package, whether the caller runs from the source or from `dist/`. */
export function packagePath(...parts: string[]): string {
  let folder = dirname(fileURLToPath(import.meta.url));
  while (!existsSync(join(folder, 'package.json')) && dirname(folder) !== folder) folder = dirname(folder);
  return join(folder, ...parts);
}

/** For a Node process of ours. From Node 22 on, one that ends in order leaves its compiled code, and the next starts sooner. */
export function compileCacheVariable(): Record<string, string> {
  return { NODE_COMPILE_CACHE: process.env.NODE_COMPILE_CACHE ?? cachePath('compiled') };
}

/** A path inside the per-user cache, which holds only what can be fetched or built again. */
export function cachePath(...parts: string[]): string {
  const { TENSORLANE_CACHE_DIR, XDG_CACHE_HOME } = process.env;
  const root = TENSORLANE_CACHE_DIR || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'tensorlane');
  return join(root, ...parts);
}
