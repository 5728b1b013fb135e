import { spawnSync } from 'node:child_process';
import { packagePath } from '../contracts/installation.ts';
import { pythonProgram } from './python.ts';

const options = { cwd: packagePath(), stdio: 'inherit' } as const;
process.exitCode =
  spawnSync(pythonProgram('lint', 'ruff'), ['check', '--quiet', '--no-cache'], options).status ?? 1;
