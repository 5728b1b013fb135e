import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { packagePath } from '../contracts/installation.ts';

const GENERATED = /^(\..*|node_modules|dist|cdk\.out)$/;

function filesUnder(folder) {
  return readdirSync(packagePath(folder), { withFileTypes: true })
    .filter(({ name }) => !GENERATED.test(name))
    .flatMap((entry) =>
      entry.isDirectory() ? filesUnder(join(folder, entry.name)) : join(folder, entry.name),
    );
}

const files = filesUnder('.');
const filesLike = (pattern) => files.filter((path) => pattern.test(path));
const read = (path) => readFileSync(packagePath(path), 'utf8');
const prose = (page) => read(page).replace(/^```.*?^```/gms, '');

/** As GitHub makes them: a repeated heading gets -1, -2 and so on. */
function anchorsOf(page) {
  const slugs = [...prose(page).matchAll(/^#+ (.+)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, at) => {
    const earlier = slugs.slice(0, at).filter((other) => other === slug).length;
    return earlier === 0 ? slug : `${slug}-${earlier}`;
  });
}

/** `target` is a path from the top of the package, with or without an anchor. */
function resolves(target) {
  const [path, anchor] = decodeURI(target).split('#');
  if (!existsSync(packagePath(path))) return false;
  return anchor === undefined || (path.endsWith('.md') && anchorsOf(path).includes(anchor));
}

function linksIn(page) {
  const text = prose(page).replace(/`[^`\n]*`/g, '');
  return [...text.matchAll(/\]\(([^)\s]+)[^)]*\)/g)]
    .map(([, link]) => link)
    .filter((link) => !/^[a-z]+:/.test(link))
    .map((link) => (link.startsWith('#') ? page + link : join(dirname(page), link)));
}

function expectAllToResolve(paths, targetsIn) {
  const references = paths.flatMap((from) => targetsIn(from).map((target) => ({ from, target })));
  expect(references).not.toEqual([]);
  expect(references.filter(({ target }) => !resolves(target))).toEqual([]);
}

test('every relative link in a Markdown file leads to a file, and to a heading if it names one', () => {
  expectAllToResolve(filesLike(/\.md$/), linksIn);
});

test('every page and heading of the manual that the source names exists', () => {
  const sources = filesLike(/\.(tsx?|js|json|py|sh|ya?ml)$|Dockerfile$/);
  expectAllToResolve(sources, (path) => read(path).match(/\bdocs\/[\w-]+\.md(#[\w-]+)?/g) ?? []);
});

test('every pattern that the manual gives to npm test matches a test file', () => {
  const testFiles = filesLike(/^test\/.*\.test\.ts$/);
  const patterns = filesLike(/\.md$/)
    .flatMap((page) => [...read(page).matchAll(/npm test -- (\w[\w /-]*)/g)])
    .flatMap(([, words]) => words.trim().split(/ +/));
  expect(patterns).not.toEqual([]);
  expect(patterns.filter((pattern) => !testFiles.some((file) => file.includes(pattern)))).toEqual([]);
});

test('every alarm has its heading in the runbook', () => {
  expectAllToResolve(['infra/monitoring.ts'], (path) =>
    [...read(path).matchAll(/^ {4}([A-Z]\w+): /gm)].map(
      ([, name]) => `docs/runbook.md#${name.toLowerCase()}`,
    ),
  );
});

test('the README links to every page of the manual', () => {
  const linked = linksIn('README.md').map((target) => target.split('#')[0]);
  expect(filesLike(/^docs\/.*\.md$/).filter((page) => !linked.includes(page))).toEqual([]);
});
