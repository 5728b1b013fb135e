import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/**
 * Makes `folder` hold just `files`, which are given by absolute path. It touches none that is already right,
 * since `npx tensorlane` and `npx cdk` may build in a clone while a server runs from it.
 */
export function syncFolder(folder: string, files: ReadonlyMap<string, Uint8Array>): void {
  for (const [path, contents] of files) {
    if (existsSync(path) && readFileSync(path).equals(contents)) continue;
    mkdirSync(dirname(path), { recursive: true });
    const isProgram = Buffer.from(contents.subarray(0, 2)).toString() === '#!';
    writeFileSync(`${path}.draft`, contents, { mode: isProgram ? 0o755 : 0o644 });
    renameSync(`${path}.draft`, path);
  }
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    if (entry.isFile() && !files.has(path)) rmSync(path);
  }
}
