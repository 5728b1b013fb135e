import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pythonProgram } from './python.ts';
import { scratchFolder } from './tensorlane.ts';

/** Has models run in an interpreter with NumPy, pandas, Pillow and pyarrow, so that no environment is made. */
export const OWN_PYTHON = { TENSORLANE_PYTHON: pythonProgram('tables') };

/** A new folder of files. Texts lose their common indentation, and `{ copy }` stands for a copy of that path. */
export function folderOf(entries) {
  const root = scratchFolder();
  for (const [path, content] of Object.entries(entries)) {
    const target = join(root, path);
    mkdirSync(dirname(target), { recursive: true });
    if (typeof content.copy === 'string') cpSync(content.copy, target, { recursive: true });
    else writeFileSync(target, typeof content === 'string' ? dedent(content) : content);
  }
  return root;
}

function dedent(text) {
  const [, indent] = /^\n( *)/.exec(text) ?? [];
  return indent === undefined ? text : `${text.replaceAll(`\n${indent}`, '\n').trim()}\n`;
}
