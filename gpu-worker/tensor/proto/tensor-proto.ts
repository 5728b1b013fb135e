import protobuf from 'protobufjs';
import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { ARRAY_TYPES, type DType, elementBytes } from '../dtype.ts';
import { bytesOf, elementCount, formatShape, fromBytes, type Shape, type Tensor } from '../tensor.ts';
import { checkEmptyRows } from '../values.ts';
import { DATA_TYPE_NUMBERS, dtypeOfNumber } from './data-types.ts';
import { fromBigInt, type Int64, toBigInt } from './schema.ts';

/** The list that holds each type's values, and its field number. */
const LISTS = {
  float32: ['float_val', 5],
  float64: ['double_val', 6],
  int8: ['int_val', 7],
  int16: ['int_val', 7],
  int32: ['int_val', 7],
  uint8: ['int_val', 7],
  uint16: ['int_val', 7],
  string: ['string_val', 8],
  int64: ['int64_val', 10],
  bool: ['bool_val', 11],
  float16: ['half_val', 13],
  bfloat16: ['half_val', 13],
  uint32: ['uint32_val', 16],
  uint64: ['uint64_val', 17],
} as const satisfies Record<DType, readonly [string, number]>;

export interface ShapeMessage {
  readonly dim: readonly { readonly size: Int64 }[];
  readonly unknown_rank: boolean;
}

export type TensorMessage = {
  readonly dtype: number;
  readonly tensor_shape: ShapeMessage | null;
  readonly tensor_content: Uint8Array;
} & { readonly [list in (typeof LISTS)[DType][0]]: readonly unknown[] };

/** Returns nothing for an unknown rank. A message that is absent is a scalar's. */
export function fromShapeMessage(message: ShapeMessage | null): Shape | undefined {
  return message?.unknown_rank ? undefined : (message?.dim.map(({ size }) => Number(size)) ?? []);
}

/** Reads a decoded `TensorProto` as TensorFlow does. `name` is for messages. */
export function fromTensorMessage(message: TensorMessage | null, name: string): Tensor {
  const refuse = (problem: string): Error => invalid(`input ${quote(name)} ${problem}.`);
  if (message === null) throw refuse('holds no tensor');
  const dtype = dtypeOfNumber(message.dtype);
  if (dtype === undefined)
    throw refuse(`has dtype ${message.dtype}, which is no number, bool or string type`);
  const shape = fromShapeMessage(message.tensor_shape);
  if (shape === undefined || shape.some((size) => size < 0))
    throw refuse('must state every size of its shape');

  // A short list is padded, so a tiny message can declare a huge tensor.
  const count = elementCount(shape);
  const limit = dtype === 'string' ? LIMITS.stringElements : LIMITS.requestBytes / elementBytes(dtype);
  if (elementCount(shape.filter((size) => size > 0)) > limit) {
    const problem = `input ${quote(name)} has shape ${formatShape(shape)}, over ${limit} elements.`;
    throw new TensorlaneError('too-large', problem);
  }
  checkEmptyRows(name, shape);

  const content = message.tensor_content;
  const list = message[LISTS[dtype][0]];
  if (dtype === 'string') {
    const padding = list.at(-1) ?? new Uint8Array(0);
    const padded = (_: unknown, index: number): Uint8Array => (list[index] ?? padding) as Uint8Array;
    const data = content.length > 0 ? splitStrings(content, count) : Array.from({ length: count }, padded);
    if (data === undefined) throw refuse(`has a tensor_content that does not hold ${count} strings`);
    return { dtype, shape, data };
  }
  if (content.length > 0) {
    const expected = count * elementBytes(dtype);
    if (content.length === expected) return fromBytes(dtype, shape, content);
    throw refuse(
      `has ${content.length} bytes of tensor_content, but ${dtype} ${formatShape(shape)} takes ${expected}`,
    );
  }

  const given = list.length > count ? list.slice(0, count) : list;
  const values = dtype === 'int64' || dtype === 'uint64' ? (given as Int64[]).map(toBigInt) : given;
  const data = new ARRAY_TYPES[dtype](count) as Float32Array;
  data.set(values as number[]);
  if (values.length > 0) data.fill(values.at(-1) as number, values.length);
  return { dtype, shape, data };
}

/**
 * Writes a `TensorProto`'s fields. Values go in the typed lists, where TensorFlow Serving's clients look for
 * them, unless `asContent` is set. It is written by hand because a packed float list is the tensor's own bytes.
 */
export function writeTensorMessage(writer: protobuf.Writer, tensor: Tensor, asContent = false): void {
  writer.uint32(8).uint32(DATA_TYPE_NUMBERS[tensor.dtype]).uint32(delimited(2)).fork();
  for (const size of tensor.shape) writer.uint32(delimited(2)).fork().uint32(8).int64(size).ldelim();
  writer.ldelim();

  const tag = delimited(LISTS[tensor.dtype][1]);
  if (tensor.dtype === 'string') {
    for (const element of tensor.data) writer.uint32(tag).bytes(element);
  } else if (asContent || ['float32', 'float64', 'bool'].includes(tensor.dtype)) {
    writer.uint32(asContent ? delimited(4) : tag).bytes(bytesOf(tensor));
  } else {
    writer.uint32(tag).fork();
    for (const value of tensor.data)
      writer.int64(typeof value === 'bigint' ? (fromBigInt(value) as protobuf.Long) : value);
    writer.ldelim();
  }
}

/** The tag of a length-delimited field. */
export function delimited(field: number): number {
  return (field << 3) | 2;
}

/** Strings in `tensor_content` are all their lengths, then all their bytes. */
function splitStrings(content: Uint8Array, count: number): Uint8Array[] | undefined {
  const reader = protobuf.Reader.create(content);
  try {
    const lengths = Array.from({ length: count }, () => reader.uint32());
    const strings = lengths.map((length) => content.subarray(reader.pos, reader.skip(length).pos));
    return reader.pos === content.length ? strings : undefined;
  } catch {
    return undefined;
  }
}
