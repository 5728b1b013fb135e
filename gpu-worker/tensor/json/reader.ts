import { isUtf8 } from 'node:buffer';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';

export const END = -1;
export const QUOTE = 0x22;
export const COMMA = 0x2c;
export const OPEN_LIST = 0x5b;
export const CLOSE_LIST = 0x5d;
export const OPEN_OBJECT = 0x7b;
export const CLOSE_OBJECT = 0x7d;
export const COLON = 0x3a;
export const BACKSLASH = 0x5c;
const LOWER_U = 0x75;
const SHORT_ESCAPES: readonly number[] = [...Buffer.from('n"\\/trbf')];
const HEX_DIGITS: readonly number[] = [...Buffer.from('0123456789abcdefABCDEF')];
const NAME_BYTES = 32;
const NAME_SLOTS = 1024;

const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
const WORDS: ReadonlyMap<string, unknown> = new Map<string, unknown>([
  ['true', true],
  ['false', false],
  ['null', null],
  // Not JSON, but Python writes them, and both TensorFlow Serving and Triton read them.
  ['NaN', Number.NaN],
  ['Infinity', Number.POSITIVE_INFINITY],
  ['-Infinity', Number.NEGATIVE_INFINITY],
]);

/** The text is not JSON. Any other refusal is about what the JSON says. */
export class JsonSyntaxError extends TensorlaneError {
  constructor(problem: string, offset: number) {
    super('invalid', `JSON Parse error: ${problem} at offset: ${offset}`);
  }
}

let readers = 0;

/** Short strings that were read lately. Each request has the keys of the last, which are cheaper to find than to make. */
const names: string[] = new Array(NAME_SLOTS).fill('');

function nameAt(bytes: Buffer, start: number, end: number, hash: number): string {
  const known = names[hash] as string;
  let same = known.length === end - start;
  for (let at = start; same && at < end; at++) same = known.charCodeAt(at - start) === bytes[at];
  if (!same) names[hash] = bytes.toString('latin1', start, end);
  return names[hash] as string;
}

/** A cursor over JSON bytes. Its caller says what comes next, so that no tree of values is ever built. */
export class JsonReader {
  /** Tells readers apart, without keeping their bytes alive. Those must not change. */
  readonly id: number = ++readers;
  readonly bytes: Buffer;
  position: number;
  /** Where the text stops. Move both to read a buffer line by line. */
  end: number;

  constructor(bytes: Uint8Array, position = 0, end = bytes.length) {
    this.bytes = Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    this.position = position;
    this.end = end;
  }

  /** Passes white space, and returns the next byte, or `END`, without taking it. */
  peek(): number {
    while (this.position < this.end) {
      const byte = this.bytes[this.position] as number;
      if (byte > 0x20 || (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return byte;
      this.position++;
    }
    return END;
  }

  /** Calls `readMember` for each key of an object. It must read or skip that key's value. */
  eachKey(readMember: (key: string) => void): void {
    this.expect(OPEN_OBJECT, 'an object');
    if (this.take(CLOSE_OBJECT)) return;
    do {
      const key = this.readString();
      this.expect(COLON, '":"');
      readMember(key);
    } while (this.take(COMMA));
    this.expect(CLOSE_OBJECT, '"," or "}"');
  }

  /** Calls `readItem` for each item of a list. It must read or skip that item. */
  eachItem(readItem: (index: number) => void): void {
    this.expect(OPEN_LIST, 'a list');
    if (this.take(CLOSE_LIST)) return;
    let index = 0;
    do readItem(index++);
    while (this.take(COMMA));
    this.expect(CLOSE_LIST, '"," or "]"');
  }

  /** The first key of the object that comes next, if one does. Takes nothing. */
  firstKey(): string | undefined {
    if (this.peek() !== OPEN_OBJECT) return undefined;
    const start = this.position++;
    const key = this.peek() === QUOTE ? this.readString() : undefined;
    this.position = start;
    return key;
  }

  readString(): string {
    if (this.peek() === QUOTE) {
      const { bytes } = this;
      const start = this.position + 1;
      const last = Math.min(this.end, start + NAME_BYTES);
      let hash = 0;
      for (let at = start; at < last; at++) {
        const byte = bytes[at] as number;
        if (byte < 0x20 || byte > 0x7e || byte === BACKSLASH) break;
        if (byte === QUOTE) {
          this.position = at + 1;
          return nameAt(bytes, start, at, hash);
        }
        hash = (hash * 31 + byte) & (NAME_SLOTS - 1);
      }
    }
    return this.readStringBytes().toString();
  }

  /** A string's UTF-8, which is a view of the source unless it had escapes. */
  readStringBytes(): Buffer {
    this.peek();
    const start = this.position;
    return this.skipString()
      ? Buffer.from(JSON.parse(this.bytes.toString('utf8', start, this.position)))
      : this.bytes.subarray(start + 1, this.position - 1);
  }

  /** A number, `true`, `false` or `null`, as it was written. */
  readToken(): string {
    this.peek();
    let at = this.position;
    while (at < this.end && isTokenByte(this.bytes[at] as number)) at++;
    const token = this.bytes.toString('latin1', this.position, at);
    if (!NUMBER.test(token) && !WORDS.has(token)) throw this.unexpected('a value');
    this.position = at;
    return token;
  }

  /** Takes a `null`, if one comes next. */
  takeNull(): boolean {
    return this.peek() === 0x6e && this.readToken() === 'null';
  }

  /** Any value, as `JSON.parse` gives it. This is for settings and names, not for tensors. */
  readValue(depth = 0): unknown {
    const first = this.peek();
    if (first === QUOTE) return this.readString();
    this.checkDepth(depth);
    if (first === OPEN_LIST) {
      const items: unknown[] = [];
      this.eachItem(() => items.push(this.readValue(depth + 1)));
      return items;
    }
    if (first === OPEN_OBJECT) {
      const members: [string, unknown][] = [];
      this.eachKey((key) => members.push([key, this.readValue(depth + 1)]));
      return Object.fromEntries(members);
    }
    const token = this.readToken();
    return WORDS.has(token) ? WORDS.get(token) : Number(token);
  }

  /** Checks and passes one value. */
  skipValue(depth = 0): void {
    const first = this.peek();
    this.checkDepth(depth);
    if (first === QUOTE) this.skipString();
    else if (first === OPEN_LIST) this.eachItem(() => this.skipValue(depth + 1));
    else if (first === OPEN_OBJECT) this.eachKey(() => this.skipValue(depth + 1));
    else this.readToken();
  }

  /** Passes one value by counting brackets alone. It is quick, and checks little: read that value later. */
  jumpValue(): void {
    const first = this.peek();
    if (first !== OPEN_LIST && first !== OPEN_OBJECT) {
      this.skipValue();
      return;
    }
    const { bytes, end } = this;
    let depth = 0;
    for (let at = this.position; at < end; at++) {
      const byte = bytes[at] as number;
      if (byte === QUOTE) {
        for (at++; at < end && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
      } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
        depth++;
      } else if ((byte === CLOSE_LIST || byte === CLOSE_OBJECT) && --depth === 0) {
        this.position = at + 1;
        return;
      }
    }
    // The slower path below reports what is wrong.
    this.skipValue();
  }

  /** Names the value that comes next, for a message. Takes nothing. */
  describeValue(): string {
    const first = this.peek();
    if (first === OPEN_LIST) return 'a list';
    if (first === OPEN_OBJECT) return this.firstKey() === 'b64' ? 'base64 bytes' : 'an object';
    const start = this.position;
    const text =
      first === QUOTE ? `the string ${quote(this.readString(), 40)}` : this.readToken().slice(0, 40);
    this.position = start;
    return text;
  }

  expectEnd(): void {
    if (this.peek() !== END) throw this.unexpected('nothing more');
  }

  checkDepth(depth: number): void {
    if (depth <= LIMITS.jsonDepth) return;
    throw new JsonSyntaxError(`values are nested more than ${LIMITS.jsonDepth} deep`, this.position);
  }

  unexpected(expected: string): JsonSyntaxError {
    const found =
      this.peek() === END
        ? 'the end of the text'
        : quote(this.bytes.toString('utf8', this.position, Math.min(this.end, this.position + 12)));
    return new JsonSyntaxError(`expected ${expected}, but found ${found}`, this.position);
  }

  /** Checks and passes one string, and tells whether it had escapes. */
  private skipString(): boolean {
    this.expect(QUOTE, 'a string in double quotes');
    const { bytes, end } = this;
    const start = this.position;
    let at = start;
    let escapes: 'none' | 'sound' | 'bad' = 'none';
    let highBits = 0;
    for (; at < end; at++) {
      const byte = bytes[at] as number;
      if (byte === QUOTE) break;
      highBits |= byte;
      if (byte < 0x20) throw new JsonSyntaxError('a string holds a line break or control character', at);
      if (byte !== BACKSLASH) continue;
      at++;
      if (escapes !== 'bad') escapes = isEscape(bytes, at) ? 'sound' : 'bad';
    }
    if (at >= end) throw new JsonSyntaxError('a string has no closing quote', start - 1);
    this.position = at + 1;

    if (highBits > 0x7f && !isUtf8(bytes.subarray(start, at))) {
      throw new JsonSyntaxError('a string is not UTF-8 (save it as UTF-8, or send {"b64": ...})', start - 1);
    }
    if (escapes === 'bad') throw new JsonSyntaxError('a string has a bad backslash escape', start - 1);
    return escapes === 'sound';
  }

  private take(byte: number): boolean {
    if (this.peek() !== byte) return false;
    this.position++;
    return true;
  }

  private expect(byte: number, description: string): void {
    if (!this.take(byte)) throw this.unexpected(description);
  }
}

/** Whether what follows a backslash is one of JSON's escapes. */
function isEscape(bytes: Buffer, at: number): boolean {
  if (bytes[at] !== LOWER_U) return SHORT_ESCAPES.includes(bytes[at] as number);
  for (let digit = 1; digit <= 4; digit++)
    if (!HEX_DIGITS.includes(bytes[at + digit] as number)) return false;
  return true;
}

/** Letters, digits, `+`, `-` and `.`. */
export function isTokenByte(byte: number): boolean {
  const letter = byte | 0x20;
  if (letter >= 0x61 && letter <= 0x7a) return true;
  return (byte >= 0x30 && byte <= 0x39) || byte === 0x2b || byte === 0x2d || byte === 0x2e;
}
