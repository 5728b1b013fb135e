import { distance } from 'fastest-levenshtein';
import { quote } from '../contracts/errors.ts';
import { LIMITS } from '../contracts/limits.ts';

const BODY_KEYS = ['instances', 'inputs', 'signature_name', 'output_filter'];
/** A string, which may lack its closing quote, or punctuation, or a run of anything else. */
const TOKEN = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}[\],:]|[^ \t\r\n{}[\],:"]+/g;
/** The server reads NaN and the infinities too. */
const BARE_VALUE = /^(?:true|false|null|NaN|-?Infinity|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)$/;

interface Token {
  /** Empty at the end of the text. */
  readonly text: string;
  readonly start: number;
}

/** Something wrong with a request body, and where. */
export class JsonError extends Error {
  /** With `name`, the text is JSON, but a name in it is not the one that seems meant. */
  readonly kind: 'syntax' | 'name';
  readonly start: number;
  readonly end: number;

  constructor(kind: JsonError['kind'], { text, start }: Token, message: string) {
    super(message);
    this.kind = kind;
    this.start = start;
    this.end = start + text.length;
  }
}

export interface Expected {
  /** The keys of an instance. */
  readonly inputNames: readonly string[];
  readonly signatureName: string;
  /** Whether a body that names no signature gets this one. */
  readonly isDefault: boolean;
}

/**
 * The first syntax error in a predict request or, if it has none, a key that looks misspelt or a call to another
 * signature. `JSON.parse` cannot do this: it refuses NaN, and does not always say where it stopped.
 */
export function findJsonError(json: string, expected: Expected): JsonError | undefined {
  const { inputNames, signatureName, isDefault } = expected;
  const matches = json.matchAll(TOKEN);
  let token: Token = { text: '', start: 0 };
  let misspelt: JsonError | undefined;
  let named: Token | undefined;

  function take(): Token {
    const taken = token;
    const { value: match } = matches.next();
    token = match ? { text: match[0], start: match.index } : { text: '', start: json.trimEnd().length };
    return taken;
  }

  function unexpected(wanted: string): JsonError {
    const found = token.text === '' ? 'the text ends' : `found ${token.text.slice(0, 40)}`;
    return new JsonError('syntax', token, `Expected ${wanted}, but ${found}.`);
  }

  function readString(): string {
    try {
      return JSON.parse(token.text);
    } catch {
      const rules = 'It must end with " on the same line, and a tab or backslash in it must be escaped.';
      throw new JsonError('syntax', token, `This text is not written as JSON wants. ${rules}`);
    }
  }

  /** Reads what lies between the bracket at hand and its match. */
  function readItems(close: string, readItem: () => void): void {
    const open = take();
    while (token.text !== close) {
      if (token.text === '') throw new JsonError('syntax', open, `This ${open.text} is never closed.`);
      readItem();
      if (token.text === close || token.text === '') continue;
      if (token.text !== ',') throw unexpected(`a comma or ${close}`);
      const comma = take();
      if (token.text === close) throw new JsonError('syntax', comma, `Remove the comma before ${close}.`);
    }
    take();
  }

  /** `names` are the keys that an object here should have, or each object of a list here. */
  function readValue(names: readonly string[], depth: number): void {
    if (depth > LIMITS.jsonDepth) throw new JsonError('syntax', token, 'The brackets nest too deeply here.');
    if (token.text === '[') readItems(']', () => readValue(names, depth + 1));
    else if (token.text === '{') readObject(names, depth);
    else {
      if (token.text.startsWith('"')) readString();
      else if (!BARE_VALUE.test(token.text)) throw unexpected('a number, "text", true, false or null');
      take();
    }
  }

  function readObject(names: readonly string[], depth: number): void {
    const keys = new Map<string, Token>();
    readItems('}', () => {
      if (!token.text.startsWith('"')) throw unexpected('a name in double quotes');
      const key = readString();
      keys.set(key, take());
      if (token.text !== ':') throw unexpected('a colon');
      take();
      if (depth === 0 && key === 'signature_name' && token.text.startsWith('"')) named = token;
      readValue(depth === 0 && ['instances', 'inputs'].includes(key) ? inputNames : [], depth + 1);
    });
    const absent = names.filter((name) => !keys.has(name));
    for (const [key, where] of keys) {
      const meant = misspelt || names.includes(key) ? undefined : nearest(key, absent);
      if (meant)
        misspelt = new JsonError('name', where, `${quote(key)} is unknown. Did you mean ${quote(meant)}?`);
    }
  }

  function otherSignature(open: Token): JsonError | undefined {
    const called: string = named ? JSON.parse(named.text) : '';
    if (called === signatureName || (called === '' && isDefault)) return undefined;
    const remedy = `For the chosen one, write "signature_name": ${quote(signatureName)}.`;
    const problem = `This calls ${called ? 'another' : 'the default'} signature.`;
    return new JsonError('name', named ?? open, `${problem} ${remedy}`);
  }

  try {
    take();
    if (token.text !== '{') throw unexpected('an object such as {"instances": [...]}');
    const open = token;
    readObject(BODY_KEYS, 0);
    if (token.text as string) throw unexpected('nothing after the last }');
    return misspelt ?? otherSignature(open);
  } catch (error) {
    if (error instanceof JsonError) return error;
    throw error;
  }
}

/** The name that `word` is a slip for, if any. Case does not count. */
function nearest(word: string, names: readonly string[]): string | undefined {
  const typed = word.slice(0, 200).toLowerCase();
  const [best] = names
    .map((name) => ({ name, edits: distance(typed, name.toLowerCase()) }))
    .sort((a, b) => a.edits - b.edits);
  return best && best.edits <= Math.max(typed.length > 2 ? 2 : 0, typed.length / 3) ? best.name : undefined;
}
