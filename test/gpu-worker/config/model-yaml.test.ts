import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { packagePath } from '../../../contracts/installation.ts';
import { modelYamlJsonSchema } from '../../../gpu-worker/config/model-yaml.ts';
import { readModelYaml } from '../../../gpu-worker/config/read-model-yaml.ts';
import { propertyRuns } from '../../support/property.ts';

const read = (text) => readModelYaml(Buffer.from(text), 'model.yaml');
const packaged = (path) => readFileSync(packagePath(path), 'utf8');

const CLEAN = `versions: [1, 2]
labels:
  stable: 1
canary:
  version: 2
  percent: 5
pinned: true
outputs: [scores]
batching:
  max_batch_size: 8
`;
const MEANING = {
  versions: { kind: 'specific', versions: [1, 2] },
  labels: { stable: 1 },
  trial: { mode: 'canary', version: 2, percent: 5, maxErrorPercent: 5, minRequests: 20 },
  pinned: true,
  outputs: ['scores'],
  batching: { maxBatchSize: 8 },
};

describe('a file as people save it reads like a clean one', () => {
  test.each([
    ['clean', CLEAN],
    ['with a byte-order mark and CRLF', `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`],
    ['in UTF-16', Buffer.from(`\ufeff${CLEAN}`, 'utf16le')],
    ['pasted from a web page', CLEAN.replaceAll('  ', '\u00a0\u00a0')],
    ['with a document marker', `---\n${CLEAN}`],
    ['with yes for true', CLEAN.replace('true', 'Yes')],
    ['with a quoted number', CLEAN.replace(': 8', ': "8"')],
    ['with a percent sign', CLEAN.replace(': 5', ': 5%')],
    ['with one item for a list', CLEAN.replace('[scores]', 'scores')],
    ['with a section commented out', `${CLEAN}shadow:\n  # version: 3\n`],
  ])('%s', (_, text) => {
    expect(read(text)).toEqual(MEANING);
  });

  test.each(['[2]', '["2"]', '[002]'])('versions: %s is that one version', (value) => {
    expect(read(`versions: ${value}`).versions).toEqual({ kind: 'specific', versions: [2] });
  });

  test('an empty file sets nothing', () => {
    expect(read('# nothing yet\n')).toEqual({});
  });
});

test.each([
  ['pinned: true\ncanery: {version: 2}', 'line 2: "canery" is not a setting. Did you mean canary?'],
  [
    'batching:\n  maxBatchSize: 8',
    '"maxBatchSize" is not a setting of batching. Did you mean max_batch_size?',
  ],
  ['max_batch_size: 8', 'It belongs, indented, under batching.'],
  ['batching:\n  pinned: true', 'It belongs at the top level, with no indent.'],
  ['image:\n  resize: corp', 'must be one of stretch, crop, pad. Did you mean crop?'],
  ['load:\n  inputs: [{name: x, dtpe: float32}]', 'of load.inputs[0]. Did you mean dtype?'],
  ['versions: lastest', 'Did you mean latest?'],
  ['versions: {lates: 2}', 'Did you mean latest?'],
  ['versions: [-1]', 'versions[0] is -1, but must be at least 0'],
  ['versions: 2', 'must be latest, all, a list such as [1, 3], or a count such as {latest: 2}'],
  ['zzzzzz: 1', 'The settings are versions, labels,'],
  ['canary: {version: 2, percent: 150}', 'canary.percent is 150, but must be at most 100.'],
  ['canary: {percent: 5}', 'canary.version is missing.'],
  ['canary: {version: 2}\nshadow: {version: 2}', 'line 2: shadow cannot be set together with canary'],
  ['labels: {a/b: 1}', 'cannot have "/" or ":" in its name'],
  ['pinned: true\npinned: false', 'line 2: Map keys must be unique'],
  ['batching:\n\tenabled: true', 'line 2: Tabs are not allowed'],
  ['signature: “score”', 'is in curly quotes'],
  ['defaults: {id: 9007199254740993}', 'would lose digits'],
  ['pinned: true\n---\npinned: false', 'a second document starts here'],
  ['```yaml\npinned: true\n```', 'line 1: remove the ``` lines'],
  ['- pinned', 'the file is a list, but must be a section'],
  [Buffer.from('signature: caf\xe9', 'latin1'), 'is not UTF-8 text'],
  [`a: &a [${'x,'.repeat(20)}]\nb: &b [${'*a,'.repeat(20)}]\nc: [${'*b,'.repeat(20)}]`, 'alias count'],
])('%j is refused with its cause', (text, message) => {
  expect(() => read(text)).toThrow(message);
});

test('any edit of a file gives settings or a refusal that names the file', () => {
  const piece = fc.constantFrom('', ...':-[]{}#&*!|>"\'%?,\n \t0x', 'null', '<<', '__proto__');
  const edit = fc.tuple(fc.nat(CLEAN.length), fc.nat(6), piece);
  const property = fc.property(fc.array(edit, { maxLength: 5 }), (edits) => {
    const text = edits.reduce((old, [at, cut, put]) => old.slice(0, at) + put + old.slice(at + cut), CLEAN);
    let outcome = 'model.yaml was read';
    try {
      read(text);
    } catch (error) {
      outcome = error.kind === 'invalid' ? error.message : error.stack;
    }
    expect(outcome).toMatch(/^model\.yaml/);
  });
  fc.assert(property, propertyRuns(300));
});

test('model.schema.json is what "npx tsx scripts/model-schema.ts" writes', () => {
  expect(JSON.parse(packaged('model.schema.json'))).toEqual(modelYamlJsonSchema());
});

test('the manual names every key, and its examples are valid', () => {
  const manual = packaged('docs/models.md');
  const isNamed = (section, key) =>
    manual.includes(`\`${section}.${key}\``) ||
    new RegExp(`^\\| \`${section}\` .*\`${key}\``, 'm').test(manual);
  const unnamed = Object.entries(modelYamlJsonSchema().properties).flatMap(([section, schema]) => {
    const keys = Object.keys((schema.properties ?? schema.anyOf?.[0].properties) || {});
    if (keys.length === 0) return manual.includes(`| \`${section}\``) ? [] : [section];
    return keys.filter((key) => !isNamed(section, key)).map((key) => `${section}.${key}`);
  });
  expect(unnamed).toEqual([]);
  const examples = [...manual.matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => read(text));
  expect(examples[0].trial).toMatchObject({ mode: 'canary', version: 3, maxErrorPercent: 2 });
});
