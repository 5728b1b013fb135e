import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { cachePath, packagePath } from '../../contracts/installation.ts';
import { pythonProgram } from '../../scripts/python.ts';

export { pythonProgram };

/**
 * The folder that `test/fixtures/<name>.py` fills, built once for each revision of that script.
 * `environment` is the name of one, or the path of an interpreter. The script gets the folder, and then `args`.
 * Treat it as read-only. Call this at the top of a test file, where no time limit applies.
 */
export function fixtures(name: string, environment = 'tensorflow', args: readonly string[] = []): string {
  const script = packagePath('test/fixtures', `${name}.py`);
  const revision = createHash('sha256')
    .update(readFileSync(script))
    .update(args.join())
    .digest('hex')
    .slice(0, 12);
  const folder = cachePath('fixtures', `${name}-${revision}`);
  if (existsSync(folder)) return folder;

  mkdirSync(cachePath('fixtures'), { recursive: true });
  const draft = mkdtempSync(join(cachePath('fixtures'), '.draft-'));
  try {
    execFileSync(
      isAbsolute(environment) ? environment : pythonProgram(environment),
      [script, draft, ...args],
      {
        env: process.env,
        stdio: 'pipe',
        maxBuffer: 2 ** 26,
      },
    );
    // Another test process may have built the same folder meanwhile.
    if (!existsSync(folder)) renameSync(draft, folder);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return folder;
}
