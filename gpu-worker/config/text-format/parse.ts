/**
 * Protobuf's text format, in which `config.pbtxt` and TensorFlow Serving's server files are written. The reader in
 * protobufjs 8 cannot skip an unknown field, refuses a trailing comma, and gives no line for a bad value.
 */
import { closest, distance } from 'fastest-levenshtein';
import protobuf, { type Enum, type Type } from 'protobufjs';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { decodeLeniently } from '../../platform/decode-text.ts';
import { readEnum, readScalar, Scanner, type Token } from './scanner.ts';

type Fields = Record<string, unknown>;

/** As much of a protobufjs type as parsing takes, so that a map's entry can be described too. */
interface Schema {
  readonly name: string;
  readonly fields: Readonly<Record<string, Field>>;
  readonly options?: Readonly<Record<string, unknown>>;
}

interface Field {
  readonly name: string;
  readonly type: string;
  readonly resolvedType?: Type | Enum | null;
  readonly repeated?: boolean;
  /** Only a map has one. */
  readonly keyType?: string;
  readonly partOf?: { readonly oneof: readonly string[] } | null;
}

const CLOSING: Readonly<Record<string, string>> = { '{': '}', '<': '>' };

/**
 * Reads protobuf's text format as a message of `type`, or throws an error that starts `source:line:column`.
 *
 * The result holds only the fields that were set. Enums are names, maps are objects with no prototype, and
 * integers are numbers, so those past 2^53 are rounded. A type declared with `option (open) = true` skips
 * the fields it does not know, and lists their names in `$unknown`.
 */
export function parseTextFormat<T>(type: Type, file: string | Uint8Array, source: string): T {
  if (file.length > MODEL_LIMITS.configBytes) {
    const limit = `${MODEL_LIMITS.configBytes / 2 ** 20} MiB`;
    throw new TensorlaneError('too-large', `${source} is over the limit of ${limit} for a config file`);
  }
  type.root.resolveAll();
  const scanner = new Scanner(typeof file === 'string' ? file : decodeLeniently(file), source);
  return readFields(scanner, type) as T;
}

/** With no `type`, the fields are checked for syntax and dropped. */
function readFields(scanner: Scanner, type: Schema | undefined, depth = 0, opening?: Token): Fields {
  const fields: Fields = {};
  const closing = opening === undefined ? '' : (CLOSING[opening.text] as string);
  while (!scanner.accept(closing)) {
    const name = scanner.take();
    if (opening !== undefined && name.kind === 'end') {
      scanner.fail(opening.offset, `this "${opening.text}" is never closed`);
    }
    if (name.kind !== 'word') scanner.expected(`a field's name${closing && ` or "${closing}"`}`, name);

    if (type !== undefined && Object.hasOwn(type.fields, name.text)) {
      readField(scanner, type.fields[name.text] as Field, name, fields, depth);
    } else if (type === undefined || type.options?.['(open)']) {
      skipField(scanner, depth);
      fields.$unknown ??= [];
      (fields.$unknown as string[]).push(name.text);
    } else {
      scanner.fail(name.offset, unknownField(type, name.text));
    }
    if (!scanner.accept(',')) scanner.accept(';');
  }
  return fields;
}

function readField(scanner: Scanner, field: Field, name: Token, fields: Fields, depth: number): void {
  const { resolvedType, keyType } = field;
  const nested = keyType === undefined ? resolvedType : entryOf(field, keyType);
  const isMessage = nested && 'fields' in nested;
  if (!scanner.accept(':') && !isMessage) scanner.expected(`":" after ${field.name}`);

  const readValue = (): unknown => {
    if (isMessage) return readMessage(scanner, nested, field.name, depth);
    return nested ? readEnum(scanner, nested, field.name) : readScalar(scanner, field.type, field.name);
  };

  if (keyType !== undefined) {
    fields[field.name] ??= Object.create(null);
    readList(scanner, () => {
      const { key = keyType === 'string' ? '' : 0, value = zeroOf(field) } = readValue() as Fields;
      (fields[field.name] as Fields)[String(key)] = value;
    });
  } else if (field.repeated) {
    fields[field.name] ??= [];
    readList(scanner, () => (fields[field.name] as unknown[]).push(readValue()));
  } else {
    const rival = (field.partOf?.oneof ?? [field.name]).find((other) => Object.hasOwn(fields, other));
    if (rival === field.name) scanner.fail(name.offset, `${field.name} is set twice, but takes one value`);
    if (rival !== undefined) scanner.fail(name.offset, `${field.name} and ${rival} cannot both be set`);
    fields[field.name] = readValue();
  }
}

function readMessage(scanner: Scanner, type: Schema | undefined, name: string, depth: number): Fields {
  const opening = scanner.take();
  if (!Object.hasOwn(CLOSING, opening.text)) scanner.expected(`"{" after ${name}`, opening);
  if (depth >= MODEL_LIMITS.configDepth) {
    scanner.fail(opening.offset, `messages are nested more than ${MODEL_LIMITS.configDepth} deep`);
  }
  return readFields(scanner, type, depth + 1, opening);
}

/** Reads `[a, b]`, or one bare value. */
function readList(scanner: Scanner, readOne: () => unknown): void {
  if (!scanner.accept('[')) {
    readOne();
    return;
  }
  while (!scanner.accept(']')) {
    readOne();
    if (!scanner.accept(',') && scanner.peek().text !== ']') scanner.expected('"," or "]"');
  }
}

function skipField(scanner: Scanner, depth: number): void {
  scanner.accept(':');
  readList(scanner, () => {
    if (Object.hasOwn(CLOSING, scanner.peek().text)) return readMessage(scanner, undefined, '', depth);
    scanner.accept('-');
    const value = scanner.take();
    if (value.kind === 'symbol' || value.kind === 'end') scanner.expected('a value', value);
    while (value.kind === 'string' && scanner.peek().kind === 'string') scanner.take();
  });
}

/** A map is written as a list of messages, each with a `key` and a `value`. */
function entryOf({ name, type, resolvedType }: Field, keyType: string): Schema {
  return {
    name,
    fields: { key: { name: 'key', type: keyType }, value: { name: 'value', type, resolvedType } },
  };
}

function zeroOf({ type, resolvedType }: Field): unknown {
  if (resolvedType instanceof protobuf.Enum) return resolvedType.valuesById[0];
  if (resolvedType) return {};
  return { string: '', bytes: Buffer.alloc(0), bool: false }[type] ?? 0;
}

function unknownField(type: Schema, name: string): string {
  const known = Object.keys(type.fields);
  const problem = `${type.name} has no field ${quote(name)}`;
  if (known.length === 0) return problem;
  const typed = name.slice(0, 100).toLowerCase();
  const nearest = closest(typed, known);
  if (distance(typed, nearest) <= 2) return `${problem}. Did you mean ${nearest}?`;
  return `${problem}. Its fields are ${known.join(', ')}`;
}
