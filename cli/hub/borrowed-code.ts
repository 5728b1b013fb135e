/**
 * A repository's `auto_map` may name a class in another repository, as `ORG/NAME--module.Class`, which `transformers` would
 * fetch as it loads. A worker never calls the Hub, so that code is put beside the model, and `auto_map` is made to name it there.
 */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { invalid, quote } from '../../contracts/errors.ts';
import { isRepositoryName } from '../../contracts/hub-reference.ts';
import { tell } from '../terminal/output.ts';
import { openHubRepository } from './download.ts';
import type { FolderContent } from './link-folder.ts';

/** The files that may have an `auto_map`. */
const CONFIG_FILE = /^(\w+_)?config\.json$/;
const BORROWED_CLASS = /"([\w.-]+\/[\w.-]+?)--(\w+\.\w+)"/g;

/** `own` are the model's own files. Call this only for a repository whose code is trusted. */
export async function withBorrowedCode(own: FolderContent['links']): Promise<Required<FolderContent>> {
  const links = new Map(own);
  const texts = new Map<string, string>();
  const lenders = new Set<string>();
  for (const [path, target] of [...own].filter(([path]) => CONFIG_FILE.test(path))) {
    const text = await readFile(target, 'utf8');
    const changed = text.replace(BORROWED_CLASS, (whole, repository: string, name: string) => {
      if (!isRepositoryName(repository)) return whole;
      lenders.add(repository);
      return `"${name}"`;
    });
    if (changed === text) continue;
    links.delete(path);
    texts.set(path, changed);
  }

  const lenderOf = new Map<string, string>();
  for (const repository of lenders) {
    const lender = await openHubRepository({ repository });
    const paths = lender.files.map(({ path }) => path).filter((path) => /^\w+\.py$/.test(path));
    await lender.fetch(paths);
    await lender.remember?.();
    tell(`Taking the code that its auto_map names from hf://${repository}@${lender.source?.revision}.`);
    for (const path of paths.filter((each) => each !== '__init__.py')) {
      const other = lenderOf.get(path);
      if (other !== undefined) {
        const remedy = 'Download the model, put the code that it needs in its folder, and name that folder.';
        throw invalid(
          `It takes code from ${other} and ${repository}, which both have ${quote(path)}. ${remedy}`,
        );
      }
      lenderOf.set(path, repository);
      links.set(path, join(lender.folder, path));
    }
  }
  return { links, texts };
}
