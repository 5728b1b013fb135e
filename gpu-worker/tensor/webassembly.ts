import { readFileSync } from 'node:fs';
import { packagePath } from '../../contracts/installation.ts';

/** The exports of what the build made of `NAME.wasm.ts`, with a memory of their own. */
export function instantiate<Exports>(name: string): Exports {
  const code = new WebAssembly.Module(readFileSync(packagePath(`dist/${name}.wasm`)));
  return new WebAssembly.Instance(code).exports as Exports;
}
