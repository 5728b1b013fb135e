import { readdirSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { packagePath } from '../../contracts/installation.ts';

const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;

/** The licence of each package that one of the bundled `files` belongs to. Packages with the same text share it. */
export function licenceNotices(files: readonly string[]): string {
  const packagesByText = new Map<string, string[]>();
  for (const folder of new Set(files.flatMap((file) => PACKAGE_FOLDER.exec(file)?.[0] ?? []).sort())) {
    const read = (file: string): string => readFileSync(resolve(packagePath(), folder, file), 'utf8').trim();
    const { name, version, license }: Record<string, string> = JSON.parse(read('package.json'));
    const notices = readdirSync(resolve(packagePath(), folder)).filter((file) =>
      /^(licen[cs]e|notice|copying)/i.test(file),
    );
    const text = notices.map(read).join('\n\n') || `Licensed under ${license}.`;
    packagesByText.set(text, [...(packagesByText.get(text) ?? []), `${name} ${version}`]);
  }
  const rule = '='.repeat(80);
  return [...packagesByText].map(([text, names]) => [rule, ...names, rule, text, ''].join('\n')).join('\n');
}
