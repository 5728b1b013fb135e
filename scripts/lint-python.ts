import { spawnSync } from 'node:child_process';
import { cachePath, packagePath } from '../contracts/installation.ts';
import { pythonProgram } from './python.ts';

/** The Python that ships. The libraries that it hosts are not installed here, so only its own types are checked. */
const HOST = 'gpu-worker/backends/python/tensorlane_host';

for (const [program, ...args] of [
  ['ruff', 'check', '--quiet', '--no-cache'],
  [
    'mypy',
    '--strict',
    '--ignore-missing-imports',
    '--no-error-summary',
    '--cache-dir',
    cachePath('mypy'),
    HOST,
  ],
] as const) {
  const { status } = spawnSync(pythonProgram('lint', program), args, {
    cwd: packagePath(),
    stdio: 'inherit',
  });
  if (status !== 0) process.exitCode = 1;
}
