/** The tokens of protobuf's text format, and the single values that they spell. */

import { isUtf8 } from 'node:buffer';
import type { Enum } from 'protobufjs';
import { invalid, quote } from '../../../contracts/errors.ts';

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
  private offset = 0;
  private next: Token;

  constructor(
    private readonly text: string,
    private readonly source: string,
  ) {
    this.next = this.scan();
  }

  peek(): Token {
    return this.next;
  }

  take(): Token {
    const token = this.next;
    this.next = this.scan();
    return token;
  }

  /** Takes the next token if it is this symbol. */
  accept(symbol: string): boolean {
    if (this.next.text !== symbol) return false;
    this.take();
    return true;
  }

  fail(offset: number, problem: string): never {
    const lines = this.text.slice(0, offset).split(LINE_BREAK);
    const column = (lines.at(-1) as string).length + 1;
    throw invalid(`${this.source}:${lines.length}:${column}: ${problem}`);
  }

  expected(what: string, found: Token = this.next): never {
    const shown =
      found.kind === 'string' ? `the string ${quote(found.text.slice(1, -1))}` : quote(found.text);
    const instead = found.kind === 'end' ? 'the file ends' : `found ${shown}`;
    this.fail(found.offset, `expected ${what}, but ${instead}`);
  }

  private scan(): Token {
    while (this.match(BLANK) !== undefined);
    const offset = this.offset;
    const first = this.text[offset];
    if (first === undefined) return { kind: 'end', text: '', offset };
    if (first === '"' || first === "'") return { kind: 'string', text: this.scanString(first), offset };
    for (const [kind, pattern] of PATTERNS) {
      const text = this.match(pattern);
      if (text !== undefined) return { kind, text, offset };
    }
    const character = String.fromCodePoint(this.text.codePointAt(offset) as number);
    this.fail(offset, `unexpected character ${quote(character)}${adviceOn(character)}`);
  }

  private scanString(mark: string): string {
    const start = this.offset;
    for (let at = start + 1; at < this.text.length; at++) {
      const character = this.text[at];
      if (character === '\n' || character === '\r') break;
      if (character === '\\') at++;
      if (character !== mark) continue;
      this.offset = at + 1;
      return this.text.slice(start, this.offset);
    }
    this.fail(start, `this string has no closing ${mark} on its line`);
  }

  private match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.offset;
    const text = pattern.exec(this.text)?.[0];
    this.offset += text?.length ?? 0;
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

type Scalar = string | number | boolean | Uint8Array;

const BOOLEANS: ReadonlyMap<string, boolean> = new Map([
  ...['true', 'True', 't', '1'].map((word): [string, boolean] => [word, true]),
  ...['false', 'False', 'f', '0'].map((word): [string, boolean] => [word, false]),
]);

const ESCAPE =
  /(\\(?:[0-7]{1,3}|[xX][\da-fA-F]{1,2}|u[\da-fA-F]{4}(?:\\u[\da-fA-F]{4})*|U[\da-fA-F]{8}|[\s\S]))/;
const ESCAPED_BYTES: Readonly<Record<string, number>> = {
  ...{ a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13 },
  ...{ '"': 34, "'": 39, '?': 63, '\\': 92 },
};

/** Reads one value of a built-in type such as `int64`, for the field called `name`. */
export function readScalar(scanner: Scanner, type: string, name: string): Scalar {
  if (type === 'bytes') return readBytes(scanner, name);
  if (type === 'string') return readString(scanner, name);
  if (type === 'float' || type === 'double') return readFloat(scanner, name);
  if (type !== 'bool') return readInteger(scanner, type, name);
  const token = scanner.take();
  return BOOLEANS.get(token.text) ?? scanner.expected(`true or false for ${name}`, token);
}

/** Reads a value of an enum, by name or by number, and returns its name. */
export function readEnum(scanner: Scanner, type: Enum, name: string): string {
  const token = scanner.take();
  if (Object.hasOwn(type.values, token.text)) return token.text;
  const numbered = token.kind === 'number' ? type.valuesById[Number(token.text)] : undefined;
  const unquoted = token.kind === 'string' ? ', without quotes' : '';
  const allowed = Object.keys(type.values).join(', ');
  return numbered ?? scanner.expected(`one of ${allowed} for ${name}${unquoted}`, token);
}

function readInteger(scanner: Scanner, type: string, name: string): number {
  const { offset } = scanner.peek();
  const negative = scanner.accept('-');
  const token = scanner.take();
  if (!/^(?:0[xX][\da-fA-F]{1,32}|0[0-7]{0,32}|[1-9]\d{0,32})$/.test(token.text)) {
    const octal = /^0\d+$/.test(token.text) ? ' (a leading zero means octal)' : '';
    scanner.expected(`a whole number for ${name}${octal}`, token);
  }
  const value = BigInt(token.text.replace(/^0(?=\d)/, '0o')) * (negative ? -1n : 1n);
  const span = 2n ** (type.endsWith('64') ? 64n : 32n);
  const least = /^(?:uint|fixed)/.test(type) ? 0n : -span / 2n;
  if (value < least || value >= least + span) {
    scanner.fail(offset, `${name} is ${value}, but must be from ${least} to ${least + span - 1n}`);
  }
  return Number(value);
}

function readFloat(scanner: Scanner, name: string): number {
  const sign = scanner.accept('-') ? -1 : 1;
  const token = scanner.take();
  if (/^nan$/i.test(token.text)) return Number.NaN;
  if (/^inf(?:inity)?$/i.test(token.text)) return sign * Number.POSITIVE_INFINITY;
  if (!/^(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?f?$/i.test(token.text)) {
    scanner.expected(`a number for ${name}`, token);
  }
  return sign * Number.parseFloat(token.text);
}

function readString(scanner: Scanner, name: string): string {
  const { offset } = scanner.peek();
  const bytes = readBytes(scanner, name);
  if (!isUtf8(bytes)) scanner.fail(offset, `the escapes in ${name} do not spell UTF-8 text`);
  return bytes.toString();
}

/** Strings that follow one another are one value. */
function readBytes(scanner: Scanner, name: string): Buffer {
  if (scanner.peek().kind !== 'string') scanner.expected(`a string in quotes for ${name}`);
  const pieces: Uint8Array[] = [];
  while (scanner.peek().kind === 'string') {
    const token = scanner.take();
    if (token.text.includes('\ufffd')) {
      scanner.fail(token.offset, `${name} holds a character that is not UTF-8. Save the file as UTF-8`);
    }
    for (const [index, part] of token.text.slice(1, -1).split(ESCAPE).entries()) {
      pieces.push(index % 2 === 0 ? Buffer.from(part) : readEscape(scanner, token, part));
    }
  }
  return Buffer.concat(pieces);
}

function readEscape(scanner: Scanner, token: Token, sequence: string): Uint8Array {
  const [, letter = '', ...rest] = sequence;
  const hex = Number.parseInt(rest.join(''), 16);
  // JSON joins surrogate pairs as protobuf does.
  if (letter === 'u' && rest.length > 0) return Buffer.from(JSON.parse(`"${sequence}"`));
  if (letter === 'U' && hex <= 0x10ffff) return Buffer.from(String.fromCodePoint(hex));
  const byte = /x/i.test(letter) ? hex : (ESCAPED_BYTES[letter] ?? Number.parseInt(sequence.slice(1), 8));
  if (byte <= 0xff) return Uint8Array.of(byte);
  scanner.fail(token.offset, `${quote(sequence)} is not an escape. Write a backslash as \\\\`);
}
