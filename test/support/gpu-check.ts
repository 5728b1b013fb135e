import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../contracts/installation.ts';
import { scratchFolder } from './tensorlane.ts';

/** Runs a command that saves its rows in $OUT. */
export function runForRows([program, ...args], env) {
  const out = scratchFolder();
  return new Promise((resolve) => {
    execFile(program, args, { cwd: packagePath(), env: { ...env, OUT: out } }, (error, stdout, stderr) => {
      const results = join(out, 'results.json');
      const { rows } = existsSync(results) ? JSON.parse(readFileSync(results, 'utf8')) : { rows: [] };
      resolve({ status: error?.code ?? 0, stdout, stderr, rows, out });
    });
  });
}

/** `npm run gpu-check`, on what is already built. */
export function gpuCheck(args, env = {}) {
  const command = [process.execPath, '--import=tsx', 'scripts/gpu-check/launch.ts', ...args];
  return runForRows(command, { ...process.env, ...env });
}

export function outcomes(rows, wanted) {
  return rows.filter(({ result }) => result === wanted).map(({ check, subject }) => `${check}. ${subject}`);
}
