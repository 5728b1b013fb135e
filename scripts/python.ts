import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, isAbsolute, join } from 'node:path';
import { cachePath, packagePath } from '../contracts/installation.ts';

const UV_VERSION = '0.13.15';

/**
 * The path of a program in the Python environment that `test/python/<environment>.txt` lists, or the file
 * at that path. It is installed on first use. Python builds fixtures and runs real clients and peers.
 */
export function pythonProgram(environment: string, program = 'python'): string {
  const requirements = isAbsolute(environment)
    ? environment
    : packagePath('test/python', `${environment}.txt`);
  const name = basename(requirements, '.txt');
  const revision = createHash('sha256').update(readFileSync(requirements)).digest('hex').slice(0, 12);
  const folder = cachePath('python', `${name}-${revision}`);
  const stamp = join(folder, '.installed');
  if (!existsSync(stamp)) {
    process.stderr.write(`Installing the "${name}" Python environment\n`);
    run(uv(), 'venv', '--quiet', '--allow-existing', '--python', 'python3', folder);
    run(uv(), 'pip', 'install', '--quiet', '--python', folder, '--requirements', requirements);
    writeFileSync(stamp, '');
  }
  return join(folder, 'bin', program);
}

function uv(): string {
  const folder = cachePath('python', `uv-${UV_VERSION}`);
  const program = join(folder, 'bin/uv');
  if (!existsSync(program)) {
    run('python3', '-m', 'venv', folder);
    run(join(folder, 'bin/pip'), 'install', '--quiet', `uv==${UV_VERSION}`);
  }
  return program;
}

function run(program: string, ...args: string[]): void {
  execFileSync(program, args, { stdio: ['ignore', 'ignore', 'inherit'] });
}
