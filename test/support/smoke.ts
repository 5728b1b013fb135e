import { execFile } from 'node:child_process';
import { packagePath } from '../../contracts/installation.ts';

/** Runs what `npm run smoke` runs after its set-up. */
export function smoke(args, env) {
  const options = { cwd: packagePath(), env: { ...process.env, ...env } };
  return new Promise((resolve) => {
    execFile(
      process.execPath,
      ['--import', 'tsx', 'scripts/smoke.ts', ...args],
      options,
      (error, stdout, stderr) => resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
  });
}
