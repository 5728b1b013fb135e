import { type Document, isMap, isNode, isScalar, LineCounter, parseDocument, visit } from 'yaml';
import type { z } from 'zod';
import { invalid, messageOf, type TensorlaneError } from '../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../contracts/limits.ts';
import { decodeText } from '../platform/decode-text.ts';
import { explainIssue, NO_DEFAULT_MESSAGE, narrowIssue, type Problem } from './explain-issue.ts';
import type { ModelConfig } from './model-config.ts';
import { modelYamlSchema, toModelConfig } from './model-yaml.ts';

const MAX_PROBLEMS_SHOWN = 5;

const BOOLEAN = /^(?:(true|yes|on)|false|no|off)$/i;

/** Throws an `invalid` error that gives each mistake's line and its remedy. `source` names the file in it. */
export function readModelYaml(bytes: Uint8Array, source: string): ModelConfig {
  if (bytes.length > MODEL_LIMITS.yamlBytes) {
    const remedy = 'Keep long lists of class names in a file of their own.';
    throw invalid(`${source} is over the limit of ${MODEL_LIMITS.yamlBytes} bytes. ${remedy}`);
  }
  const lineCounter = new LineCounter();
  const content = tidy(decodeText(bytes, source));
  const document = parseDocument(content, { lineCounter, prettyErrors: false, merge: true });
  const refusal = (problems: readonly { offset: number; text: string }[]): TensorlaneError => {
    const shown = problems
      .toSorted((a, b) => a.offset - b.offset)
      .slice(0, MAX_PROBLEMS_SHOWN)
      .map(({ offset, text }) => `line ${lineCounter.linePos(offset).line}: ${text}`);
    return invalid(`${source}, ${shown.join(' Also, ')}`);
  };

  const [syntax] = [...document.errors, ...document.warnings];
  if (syntax !== undefined) {
    const fence = content.search(/^```/m);
    if (fence >= 0)
      throw refusal([{ offset: fence, text: 'remove the ``` lines, which belong to Markdown.' }]);
    const text = syntax.code === 'MULTIPLE_DOCS' ? 'a second document starts here; keep one' : syntax.message;
    throw refusal([{ offset: syntax.pos[0], text: `${text.slice(0, 200)}.` }]);
  }
  const check = (): ReturnType<typeof modelYamlSchema.safeParse> => {
    try {
      const settings = document.toJS() ?? {};
      return modelYamlSchema.safeParse(settings, { reportInput: true, error: NO_DEFAULT_MESSAGE });
    } catch (error) {
      throw refusal([{ offset: 0, text: `${messageOf(error)}.` }]);
    }
  };
  const misread = misreadScalars(document);
  if (misread.length > 0) throw refusal(misread);

  let result = check();
  // Mending one value can bring the next to light, as when a lone number becomes a list and then text.
  while (result.error?.issues.flatMap(narrowIssue).filter((issue) => mend(document, issue)).length)
    result = check();
  if (result.success) return toModelConfig(result.data);
  const problems = result.error.issues.flatMap(narrowIssue).flatMap(explainIssue);
  throw refusal(problems.map((problem) => ({ offset: offsetOf(document, problem), text: problem.text })));
}

/** The line of a setting, in a file that `readModelYaml` has accepted. */
export function lineOfSetting(bytes: Uint8Array, source: string, path: readonly string[]): number {
  const lineCounter = new LineCounter();
  const document = parseDocument(tidy(decodeText(bytes, source)), { lineCounter, merge: true });
  return lineCounter.linePos(offsetOf(document, { path })).line;
}

/** Undoes what old editors and pasting from a web page do to the layout. */
function tidy(text: string): string {
  return text
    .replace(/\r\n?/g, '\n')
    .replace(/^[ \u00a0]+|:\u00a0/gm, (spaces) => spaces.replaceAll('\u00a0', ' '));
}

/** Values that YAML would read, without complaint, as something other than what was meant. */
function misreadScalars(document: Document): { offset: number; text: string }[] {
  const found: { offset: number; text: string }[] = [];
  visit(document, {
    Scalar(_, { value, source = '', range, type }) {
      const offset = range?.[0] ?? 0;
      if (typeof value === 'number' && /^[-+]?\d+$/.test(source) && !Number.isSafeInteger(value)) {
        const text = `${source.slice(0, 40)} would lose digits. Whole numbers go up to 2^53 - 1.`;
        found.push({ offset, text });
      } else if (type === 'PLAIN' && /^[“‘„]/.test(source)) {
        found.push({ offset, text: `${source.slice(0, 40)} is in curly quotes. Use " or '.` });
      }
    },
  });
  return found;
}

/** Rewrites a value whose meaning is plain though its type is wrong: `yes`, `"8"`, `10%`, one item for a list. */
function mend(document: Document, issue: z.core.$ZodIssue): boolean {
  if (issue.path.length === 0) return false;
  const node = document.getIn(issue.path, true);
  if (!isScalar(node)) return false;
  // A section whose every line is commented out.
  if (node.value === null && typeof issue.path.at(-1) === 'string') return document.deleteIn(issue.path);
  if (issue.code !== 'invalid_type' || node.value === null) return false;

  const text = node.source ?? String(node.value);
  const digits = String(issue.path.at(-1)).endsWith('percent') ? text.replace(/ ?%$/, '') : text;
  const isNumber = typeof node.value === 'string' && /^-?\d+(\.\d+)?$/.test(digits);
  const [boolean, truth] = BOOLEAN.exec(text) ?? [];
  if (issue.expected === 'array') document.setIn(issue.path, document.createNode([node]));
  else if (issue.expected === 'string') node.value = text;
  else if (issue.expected === 'boolean' && boolean) node.value = truth !== undefined;
  else if (issue.expected === 'number' && isNumber) node.value = Number(digits);
  else return false;
  return true;
}

/** Where the key at the end of the problem's path stands, or else the nearest thing around it. */
function offsetOf(document: Document, { path }: Pick<Problem, 'path'>): number {
  for (let length = path.length; length > 0; length--) {
    const parent = document.getIn(path.slice(0, length - 1), true);
    const node = isMap(parent)
      ? parent.items.find(({ key }) => String(key) === String(path[length - 1]))?.key
      : document.getIn(path.slice(0, length), true);
    if (isNode(node) && node.range) return node.range[0];
  }
  return 0;
}
