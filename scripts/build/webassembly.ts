import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync } from 'node:fs';
import { dirname } from 'node:path';
import { packagePath } from '../../contracts/installation.ts';

const FLAGS: readonly string[] = [
  '-O3',
  '--enable',
  'simd',
  '--runtime',
  'stub',
  '--noAssert',
  '--use',
  'abort=',
];

/** Compiles one file of AssemblyScript, which also checks its types. That takes seconds, so the result is kept. */
export function compileWebAssembly(source: string): Uint8Array {
  const compiler = readFileSync(packagePath('node_modules/assemblyscript/package.json'));
  const hash = createHash('sha256')
    .update(compiler)
    .update(FLAGS.join())
    .update(readFileSync(packagePath(source)));
  const kept = packagePath('node_modules/.cache/webassembly', `${hash.digest('hex')}.wasm`);
  if (!existsSync(kept)) {
    const draft = `${kept}.${process.pid}`;
    mkdirSync(dirname(kept), { recursive: true });
    // Imported here, the compiler would go through tsx, which takes five times as long.
    const command = [
      packagePath('node_modules/assemblyscript/bin/asc.js'),
      source,
      '--outFile',
      draft,
      ...FLAGS,
    ];
    execFileSync(process.execPath, command, { cwd: packagePath(), stdio: ['ignore', 2, 2] });
    renameSync(draft, kept);
  }
  return readFileSync(kept);
}
