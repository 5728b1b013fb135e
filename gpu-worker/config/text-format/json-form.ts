import type { Field, Type } from 'protobufjs';
import { invalid, quote, type TensorlaneError } from '../../../contracts/errors.ts';

/**
 * Reads protobuf's JSON form, already parsed, into the object that `parseTextFormat` gives for the same message.
 * `path` names the value in errors. The type must not hold itself, nor any `bytes`.
 */
export function fromJsonForm<T>(type: Type, json: unknown, path: string): T {
  const fields: Record<string, unknown> = {};
  const unknown: string[] = [];
  for (const [key, value] of entriesOf(json, path)) {
    const name = key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const field = Object.hasOwn(type.fields, name) ? type.fields[name] : undefined;
    if (field === undefined) unknown.push(name);
    else if (value !== null) fields[name] = readField(field, value, `${path}.${name}`);
  }
  if (unknown.length === 0) return fields as T;
  if (type.options?.['(open)']) return { ...fields, $unknown: unknown } as T;
  const known = Object.keys(type.fields).join(', ');
  throw invalid(`${path} has no field ${quote(unknown[0] as string)}. Its fields are ${known}`);
}

function readField(field: Field, value: unknown, path: string): unknown {
  if (field.map) {
    const map: Record<string, unknown> = Object.create(null);
    for (const [key, item] of entriesOf(value, path))
      map[key] = readValue(field, item, `${path}[${quote(key)}]`);
    return map;
  }
  if (!field.repeated) return readValue(field, value, path);
  if (!Array.isArray(value)) throw mismatch(path, 'a list', value);
  return value.map((item, index) => readValue(field, item, `${path}[${index}]`));
}

function readValue({ type, resolvedType }: Field, value: unknown, path: string): unknown {
  if (resolvedType && 'fields' in resolvedType) return fromJsonForm(resolvedType, value, path);
  if (resolvedType) {
    const name = typeof value === 'number' ? resolvedType.valuesById[value] : value;
    if (typeof name === 'string' && Object.hasOwn(resolvedType.values, name)) return name;
    throw mismatch(path, `one of ${Object.keys(resolvedType.values).join(', ')}`, value);
  }
  if (type === 'string' || type === 'bool') {
    if (typeof value === (type === 'bool' ? 'boolean' : type)) return value;
    throw mismatch(path, `a ${type}`, value);
  }
  // Protobuf prints 64-bit integers in quotes.
  const number = typeof value === 'string' && /^-?\d+$/.test(value) ? Number(value) : value;
  const fits = type === 'float' || type === 'double' || Number.isInteger(number);
  if (typeof number === 'number' && fits && (number >= 0 || !type.startsWith('uint'))) return number;
  throw mismatch(path, `a number of type ${type}`, value);
}

function entriesOf(value: unknown, path: string): [string, unknown][] {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw mismatch(path, 'an object', value);
  return Object.entries(value);
}

function mismatch(path: string, expected: string, value: unknown): TensorlaneError {
  const shown = typeof value === 'string' ? quote(value) : Array.isArray(value) ? 'a list' : String(value);
  const found = shown === '[object Object]' ? 'an object' : shown;
  return invalid(`${path} must be ${expected}, but is ${found}`);
}
