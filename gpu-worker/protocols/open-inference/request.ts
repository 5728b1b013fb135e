import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { DATATYPES, fromDatatype } from '../../config/triton/data-types.ts';
import type { DType } from '../../tensor/dtype.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';

/** `null` stands for any value of another type. */
export type Parameter = string | number | boolean | null;
export type Parameters = ReadonlyMap<string, Parameter>;

export const NO_PARAMETERS: Parameters = new Map();

export interface WantedOutput {
  readonly name: string;
  readonly parameters: Parameters;
}

/** A request to infer, whether it came by REST or by gRPC. */
export interface InferRequest {
  readonly id: string;
  readonly parameters: Parameters;
  readonly inputs: NamedTensors;
  /** Empty for all. */
  readonly outputs: readonly WantedOutput[];
}

export function dtypeOf(name: string, datatype: string): DType {
  const dtype = fromDatatype(datatype);
  if (dtype !== undefined) return dtype;
  throw invalid(
    `input ${quote(name)} has datatype ${quote(datatype)}. Use one of ${Object.values(DATATYPES).join(', ')}`,
  );
}

export function addInput(inputs: Map<string, Tensor>, name: string, tensor: Tensor): void {
  if (inputs.has(name)) throw invalid(`input ${quote(name)} already exists in request`);
  inputs.set(name, tensor);
}

/** Call this before adding to a list that has `length` items. */
export function checkRoom(length: number, what: 'inputs' | 'outputs' | 'parameters' | 'dimensions'): void {
  const limit = what === 'dimensions' ? LIMITS.rank : LIMITS.listEntries;
  if (length >= limit)
    throw new TensorlaneError('too-large', `the request has more than ${limit} ${what} in one list`);
}

export function refuseSharedMemory(parameters: Parameters): void {
  if (!parameters.has('shared_memory_region')) return;
  throw new TensorlaneError(
    'unsupported',
    'shared memory is not supported. Send and ask for binary tensors instead',
  );
}

export function countParameter(parameters: Parameters, key: string): number | undefined {
  const value = parameters.get(key);
  if (value === undefined || (typeof value === 'number' && Number.isInteger(value) && value >= 0))
    return value;
  throw wrongType(key, value, 'a whole number, 0 or more');
}

export function flagParameter(parameters: Parameters, key: string): boolean | undefined {
  const value = parameters.get(key);
  if (value === undefined || typeof value === 'boolean') return value;
  throw wrongType(key, value, 'true or false');
}

export function textParameter(parameters: Parameters, key: string): string | undefined {
  const value = parameters.get(key);
  if (value === undefined || typeof value === 'string') return value;
  throw wrongType(key, value, 'a string');
}

function wrongType(key: string, value: unknown, expected: string): TensorlaneError {
  const came = value === null ? '' : `, but is ${typeof value === 'string' ? quote(value) : value}`;
  return invalid(`parameter "${key}" must be ${expected}${came}`);
}
