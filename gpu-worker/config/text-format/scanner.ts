import { quote, TensorlaneError } from '../../../contracts/errors.ts';

export interface Token {
  readonly kind: 'word' | 'number' | 'string' | 'symbol' | 'end';
  /** As written, with a string's quotes and escapes. */
  readonly text: string;
  readonly offset: number;
}

const PATTERNS: readonly (readonly [Token['kind'], RegExp])[] = [
  ['word', /[A-Za-z_]\w*/y],
  // Generous, so that `12abc` is one bad number and not a number and a field.
  ['number', /\.?\d(?:[eE][+-]|[\w.])*/y],
  ['symbol', /[{}<>[\]:,;-]/y],
];

// `\s` takes in the byte-order mark and the no-break spaces that come with text pasted from a page.
const BLANK = /[\s\u200b]+|#[^\r\n]*/y;
const LINE_BREAK = /\r\n|\r|\n/;

/** Splits protobuf text into tokens, and words errors with their place in the file. */
export class Scanner {
  readonly #text: string;
  readonly #source: string;
  #offset = 0;
  #next: Token;

  constructor(text: string, source: string) {
    this.#text = text;
    this.#source = source;
    this.#next = this.#scan();
  }

  peek(): Token {
    return this.#next;
  }

  take(): Token {
    const token = this.#next;
    this.#next = this.#scan();
    return token;
  }

  /** Takes the next token if it is this symbol. */
  accept(symbol: string): boolean {
    if (this.#next.text !== symbol) return false;
    this.take();
    return true;
  }

  fail(offset: number, problem: string): never {
    const lines = this.#text.slice(0, offset).split(LINE_BREAK);
    const column = (lines.at(-1) as string).length + 1;
    throw new TensorlaneError('invalid', `${this.#source}:${lines.length}:${column}: ${problem}`);
  }

  expected(what: string, found: Token = this.#next): never {
    const shown =
      found.kind === 'string' ? `the string ${quote(found.text.slice(1, -1))}` : quote(found.text);
    this.fail(
      found.offset,
      `expected ${what}, but ${found.kind === 'end' ? 'the file ends' : `found ${shown}`}`,
    );
  }

  #scan(): Token {
    while (this.#match(BLANK) !== undefined);
    const offset = this.#offset;
    const first = this.#text[offset];
    if (first === undefined) return { kind: 'end', text: '', offset };
    if (first === '"' || first === "'") return { kind: 'string', text: this.#scanString(first), offset };
    for (const [kind, pattern] of PATTERNS) {
      const text = this.#match(pattern);
      if (text !== undefined) return { kind, text, offset };
    }
    const character = String.fromCodePoint(this.#text.codePointAt(offset) as number);
    this.fail(offset, `unexpected character ${quote(character)}${adviceOn(character)}`);
  }

  #scanString(mark: string): string {
    const start = this.#offset;
    for (let at = start + 1; at < this.#text.length; at++) {
      const character = this.#text[at];
      if (character === '\n' || character === '\r') break;
      if (character === '\\') at++;
      if (character !== mark) continue;
      this.#offset = at + 1;
      return this.#text.slice(start, this.#offset);
    }
    this.fail(start, `this string has no closing ${mark} on its line`);
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#offset;
    const text = pattern.exec(this.#text)?.[0];
    this.#offset += text?.length ?? 0;
    return text;
  }
}

function adviceOn(character: string): string {
  if ('“”‘’„'.includes(character)) return '. Use straight quotes';
  if ('−–—'.includes(character)) return '. Use a plain hyphen as the minus sign';
  if (character === '/') return '. Comments start with #, and paths go in quotes';
  if (character === '=') return '. Write a field as name: value';
  if (character === '$') return '. Is this a template whose variables were not filled in?';
  return '';
}
