/** Installs the Python environments before the tests start, so that no two test files install one at once. */
import { readdirSync } from 'node:fs';
import { packagePath } from '../contracts/installation.ts';
import { pythonProgram } from './python.ts';

for (const file of readdirSync(packagePath('test/python'))) {
  if (file.endsWith('.txt')) pythonProgram(file.replace(/\.txt$/, ''));
}
