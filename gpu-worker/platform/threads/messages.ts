import type { Failure } from '../../../contracts/errors.ts';
import type { JOBS } from '../../app/offload-jobs.ts';

export type Jobs = typeof JOBS;

export interface Order {
  readonly job: keyof Jobs;
  readonly args: readonly unknown[];
}

export type Outcome = { readonly result: unknown } | Failure;

/** A copy of plain data, with each typed array in it replaced. */
export function mapArrays<T>(value: T, replace: (array: Uint8Array) => Uint8Array): T {
  if (typeof value !== 'object' || value === null) return value;
  if (ArrayBuffer.isView(value)) return replace(value as ArrayBufferView as Uint8Array) as T;
  if (Array.isArray(value)) return value.map((item) => mapArrays(item, replace)) as T;
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  const mapped = entries.map(([key, item]) => [key, mapArrays(item, replace)] as const);
  return (value instanceof Map ? new Map(mapped) : Object.fromEntries(mapped)) as T;
}
