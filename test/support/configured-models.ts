import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { scratchFolder } from './tensorlane.ts';

/** A new repository. Each model is `[folder to copy, its model.yaml, other files by path]`. */
export function configuredModels(models) {
  const repository = scratchFolder();
  for (const [name, [source, yaml, files = {}]] of Object.entries(models)) {
    cpSync(source, join(repository, name), { recursive: true, dereference: true });
    for (const [path, content] of Object.entries({ ...(yaml && { 'model.yaml': yaml }), ...files })) {
      mkdirSync(dirname(join(repository, name, path)), { recursive: true });
      writeFileSync(join(repository, name, path), content);
    }
  }
  return repository;
}
