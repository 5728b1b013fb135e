/** For a model that takes and gives any JSON. Each instance, and each result, is one string of JSON text. */
import type { TensorSpec } from '../signature.ts';
import type { NamedTensors, StringTensor } from '../tensor.ts';
import type { JsonReader } from './reader.ts';

/** The one input of a signature that `takes` JSON. */
export const INSTANCE_INPUT: TensorSpec = { name: 'instance', dtype: 'string', shape: [-1] };
export const PREDICTION_OUTPUT: TensorSpec = {
  name: 'prediction',
  dtype: 'string',
  shape: [-1],
  holds: 'json',
};

/** Instances, each as JSON text, as the inputs of a call. */
export function instanceInputs(texts: readonly Uint8Array[]): NamedTensors {
  return new Map<string, StringTensor>().set(INSTANCE_INPUT.name, jsonTensor(texts));
}

export function jsonTensor(texts: readonly Uint8Array[]): StringTensor {
  return { dtype: 'string', shape: [texts.length], data: texts };
}

/** The text of the next value, which is checked to be JSON. It is never parsed, so no number loses a digit. */
export function takeValue(reader: JsonReader): Buffer {
  reader.peek();
  const start = reader.position;
  reader.skipValue();
  return reader.bytes.subarray(start, reader.position);
}

/** The instance that arrives as these bytes. */
export function bytesInstance(bytes: Uint8Array): Buffer {
  return Buffer.from(toJsonText(bytes));
}

export function textInstance(text: string): Buffer {
  return Buffer.from(JSON.stringify(text));
}

/** As `JSON.stringify`, but it keeps big integers, NaN and the infinities, and writes bytes as `{"b64": ...}`. */
export function toJsonText(value: unknown): string {
  if (typeof value === 'bigint' || typeof value === 'number') return String(value);
  if (value instanceof Uint8Array)
    return `{"b64":"${Buffer.from(value.buffer, value.byteOffset, value.length).toString('base64')}"}`;
  if (Array.isArray(value)) return `[${value.map(toJsonText).join(',')}]`;
  if (typeof value !== 'object' || value === null || value instanceof Date)
    return JSON.stringify(value ?? null);
  return objectText(Object.entries(value).map(([key, member]) => [key, toJsonText(member)]));
}

/** An object whose members are JSON text already. */
export function objectText(members: readonly (readonly [key: string, text: string])[]): string {
  return `{${members.map(([key, text]) => `${JSON.stringify(key)}:${text}`).join(',')}}`;
}
