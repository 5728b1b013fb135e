import { distance } from 'fastest-levenshtein';
import type { z } from 'zod';
import { quote } from '../../contracts/errors.ts';
import { modelYamlJsonSchema } from './model-yaml.ts';

type JsonSchema = z.core.JSONSchema.JSONSchema;
type Path = readonly PropertyKey[];

export interface Problem {
  readonly path: Path;
  readonly text: string;
}

/** Given to zod as `error`, this turns off its own wording, and leaves the messages that the schema sets. */
export const NO_DEFAULT_MESSAGE = (): string => '';

const TYPE_WORDS: Readonly<Record<string, string>> = {
  object: 'a section of keys and values',
  record: 'a section of keys and values',
  array: 'a list',
  tuple: 'a list',
  string: 'text',
  number: 'a number',
  int: 'a whole number',
  boolean: 'true or false',
};

/** Where a key has several forms and its value plainly means one of them, zod's issues with that form. */
export function narrowIssue(issue: z.core.$ZodIssue): z.core.$ZodIssue[] {
  if (issue.code !== 'invalid_union') return [issue];
  const isOtherForm = (inner: z.core.$ZodIssue): boolean =>
    inner.path.length === 0 &&
    (inner.code === 'invalid_type' ||
      (inner.code === 'invalid_value' && !closest(String(inner.input), inner.values.map(String))));
  const [meant, other] = issue.errors.filter((issues) => !issues.some(isOtherForm));
  if (meant === undefined || other !== undefined) return [issue];
  return meant.flatMap((inner) => narrowIssue({ ...inner, path: [...issue.path, ...inner.path] }));
}

/**
 * Words one of zod's issues with `model.yaml`, giving the key, its value, what is allowed and what was likely meant.
 */
export function explainIssue(issue: z.core.$ZodIssue): Problem[] {
  const { path, input } = issue;
  if (issue.code === 'unrecognized_keys') {
    return issue.keys
      .slice(0, 10)
      .map((key) => ({ path: [...path, key], text: explainUnknownKey(path, key) }));
  }
  const key = path.length === 0 ? 'the file' : formatPath(path);
  if (issue.code === 'custom') return [{ path, text: `${key} ${issue.message}.` }];
  if (issue.code === 'invalid_key') return [{ path, text: `${key} cannot have "/" or ":" in its name.` }];
  if (input === undefined) return [{ path, text: `${key} is missing.` }];
  const value =
    typeof input === 'object' && input !== null ? (Array.isArray(input) ? 'a list' : 'a section') : input;
  const shown = typeof input === 'string' ? quote(input) : String(value);
  return [{ path, text: `${key} is ${shown}, but ${requirementOf(issue)}` }];
}

function requirementOf(issue: z.core.$ZodIssue): string {
  const items = (bound: unknown): string => `${bound} ${bound === 1 ? 'item' : 'items'}`;
  switch (issue.code) {
    case 'invalid_type':
      return `must be ${TYPE_WORDS[issue.expected] ?? issue.expected}.`;
    case 'invalid_value': {
      const allowed = issue.values.map(String);
      const meant = closest(String(issue.input), allowed);
      return `must be one of ${allowed.join(', ')}.${meant ? ` Did you mean ${meant}?` : ''}`;
    }
    case 'too_small':
      if (issue.origin === 'string') return 'must not be empty.';
      if (issue.origin === 'array') return `must have at least ${items(issue.minimum)}.`;
      return `must be ${issue.inclusive ? 'at least' : 'above'} ${issue.minimum}.`;
    case 'too_big':
      if (issue.origin === 'array') return `must have at most ${items(issue.maximum)}.`;
      return `must be at most ${issue.maximum}.`;
    default:
      // Only a rule that was given words in the schema has a message. See `NO_DEFAULT_MESSAGE`.
      if (issue.message) return `${issue.message}.`;
      return `that is not allowed. ${schemasAt(issue.path)[0]?.description ?? ''}`.trim();
  }
}

function explainUnknownKey(path: Path, key: string): string {
  const unknown = `${quote(key)} is not a setting${path.length === 0 ? '' : ` of ${formatPath(path)}`}.`;
  const here = keysAt(path);
  const meant = closest(key, here);
  if (meant !== undefined && simplify(meant) === simplify(key)) return `${unknown} Did you mean ${meant}?`;
  // A right name in the wrong place is most often a slip of indentation.
  const top = keysAt([]);
  if (top.includes(key)) return `${unknown} It belongs at the top level, with no indent.`;
  const sections = top.filter((section) => keysAt([section]).includes(key));
  if (meant !== undefined) return `${unknown} Did you mean ${meant}?`;
  if (sections.length > 0) return `${unknown} It belongs, indented, under ${sections.join(' or ')}.`;
  return `${unknown} The settings are ${here.join(', ')}.`;
}

/** The nearest word, if it is near enough to be a typo. Case and punctuation do not count. */
export function closest(word: string, known: readonly string[]): string | undefined {
  const typed = simplify(word).slice(0, 64);
  const scored = known.map((name) => ({ name, edits: distance(typed, simplify(name)) }));
  const [best] = scored.sort((a, b) => a.edits - b.edits);
  if (best !== undefined && best.edits <= Math.max(typed.length > 3 ? 2 : 1, typed.length / 3))
    return best.name;
  return typed.length < 3 ? undefined : known.find((name) => simplify(name).includes(typed));
}

function simplify(word: string): string {
  return word.toLowerCase().replace(/[-_ ]/g, '');
}

function keysAt(path: Path): string[] {
  return schemasAt(path).flatMap((schema) => Object.keys(schema.properties ?? {}));
}

let root: JsonSchema | undefined;

/** Every form that the value at `path` may take. */
function schemasAt(path: Path): JsonSchema[] {
  root ??= modelYamlJsonSchema();
  let schemas = [root];
  for (const step of path) {
    schemas = schemas
      .map((schema) => (typeof step === 'number' ? schema.items : schema.properties?.[String(step)]))
      .filter((schema): schema is JsonSchema => typeof schema === 'object' && !Array.isArray(schema))
      .flatMap((schema) => [schema, ...(schema.anyOf ?? [])]);
  }
  return schemas;
}

function formatPath(path: Path): string {
  const steps = path.map((step) =>
    typeof step === 'number' ? `[${step}]` : `.${String(step).slice(0, 80)}`,
  );
  return steps.join('').slice(1);
}
