import { existsSync } from 'node:fs';
import { describe } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';

/** A path inside the third-party test data, which is kept beside the checkout. */
export const testdata = (...parts) => packagePath('../shared/testdata', ...parts);

/** Like `describe`, but skipped, with the missing path in its name, unless every path exists. */
export function describeWith(paths, name, body) {
  const missing = paths.find((path) => !existsSync(path));
  if (missing === undefined) describe(name, body);
  else describe.skip(`${name} (needs ${missing})`, body);
}

export const describeShared = (name, body) => describeWith([testdata()], name, body);
