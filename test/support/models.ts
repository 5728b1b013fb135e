import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from './tensorlane.ts';

/** A new repository. Each model is a folder to copy, or that folder and the text of its `model.yaml`. */
export function repositoryOf(models) {
  const root = scratchFolder();
  for (const [name, model] of Object.entries(models)) {
    const [folder, yaml] = [model].flat();
    cpSync(folder, join(root, name), { recursive: true });
    if (yaml) writeFileSync(join(root, name, 'model.yaml'), yaml);
  }
  return root;
}
