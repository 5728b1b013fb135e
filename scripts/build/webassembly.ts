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
export async function compileWebAssembly(source: string): Promise<Uint8Array> {
  const compiler = readFileSync(packagePath('node_modules/assemblyscript/package.json'));
  const hash = createHash('sha256')
    .update(compiler)
    .update(FLAGS.join())
    .update(readFileSync(packagePath(source)));
  const kept = packagePath('node_modules/.cache/webassembly', `${hash.digest('hex')}.wasm`);
  if (!existsSync(kept)) {
    const { main } = await import('assemblyscript/asc');
    const draft = `${kept}.${process.pid}`;
    mkdirSync(dirname(kept), { recursive: true });
    const { error, stderr } = await main([source, '--baseDir', packagePath(), '--outFile', draft, ...FLAGS]);
    if (error) throw new Error(`${source} does not compile:\n${stderr}`, { cause: error });
    renameSync(draft, kept);
  }
  return readFileSync(kept);
}
