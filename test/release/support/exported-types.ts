/** The package's types as statements, one for each export, member and alternative. */
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../../contracts/installation.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

// The compiler begins each declaration at the margin, and each of its members four spaces in.
const DECLARATION =
  /^(?:export )?(?:declare )?((?:interface|class|type|const|function) (\w+).*(?:\n[ }].*)*)/gm;
const MEMBER = /^ {4}[^ }].*(?:\n {4}[ }].*)*/gm;
const LINK = /^(import|export) (?:type )?\{(.*)\} from '(\..*)\.ts';/gm;

const oneLine = (text) => text.replace(/\s+/g, ' ').trim().replace(/;$/, '');

function readModule(file) {
  const text = readFileSync(file, 'utf8');
  const links = [...text.matchAll(LINK)].flatMap(([, , names, path]) =>
    names.match(/\b(?!type )\w+/g).map((name) => [name, join(file, '..', `${path}.d.ts`)]),
  );
  const declarations = [...text.matchAll(DECLARATION)].map(([, body, name]) => [name, body]);
  return { links: new Map(links), declarations: new Map(declarations) };
}

/** A call that was valid stays so when an optional parameter is added, so each shorter form is stated too. */
function forms(member) {
  const shorter = member.replace(/(?:, |(\())\w+\?: (?:[^,()<]|<[^()]*>)+\)(?=:|$)/, '$1)');
  return shorter === member ? [member] : [member, ...forms(shorter)];
}

export function statementsOf(name, declaration) {
  const [head] = declaration.split('\n');
  if (!head.endsWith('{')) {
    const [, start, alternatives] = /^(.*?(?: =|:)) (.*)$/.exec(oneLine(declaration));
    const list = /^readonly \[(.*)\]$/.exec(alternatives)?.[1].split(', ');
    return (list ?? alternatives.split(/ \| (?![^(]*\)|[^<(]*>)/)).map((each) => `${start} ${each}`);
  }
  const members = declaration.match(MEMBER)?.map(oneLine) ?? [];
  const visible = members.filter((member) => !/^(private |#private)/.test(member));
  const required = visible.flatMap((member) => /^(?:readonly )?(\w+):/.exec(member)?.[1] ?? []);
  return [
    head.slice(0, -2),
    ...visible.flatMap(forms).map((member) => `${name}: ${member}`),
    // Users write these, so a new field that is required breaks them.
    ...(/(Props|Options)$/.test(name) ? [`${name} requires ${required.sort().join(', ') || 'nothing'}`] : []),
  ];
}

export function exportedTypes() {
  const folder = scratchFolder();
  const flags = ['--project', packagePath('tsconfig.types.json'), '--removeComments', '--outDir', folder];
  execFileSync(packagePath('node_modules/.bin/tsc'), flags);

  const seen = new Set();
  function follow(file, name) {
    if (seen.has(`${file} ${name}`)) return [];
    seen.add(`${file} ${name}`);
    const { links, declarations } = readModule(file);
    if (links.has(name)) return follow(links.get(name), name);
    if (!declarations.has(name)) return [];
    const statements = statementsOf(name, declarations.get(name));
    return [
      ...statements,
      ...statements
        .join(' ')
        .match(/\b[A-Z]\w+/g)
        .flatMap((word) => follow(file, word)),
    ];
  }
  return Object.entries({ tensorlane: 'infra', 'tensorlane/client': 'client' }).flatMap(([entry, part]) => {
    const index = join(folder, part, 'index.d.ts');
    return [...readModule(index).links.keys()].flatMap((name) => [
      `${entry} exports ${name}`,
      ...follow(index, name),
    ]);
  });
}
