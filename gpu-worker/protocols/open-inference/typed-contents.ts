import protobuf, { type Long, type Reader } from 'protobufjs';
import { invalid, quote } from '../../../contracts/errors.ts';
import { DATATYPES } from '../../config/triton/data-types.ts';
import { checkedCount, fromRaw, type TensorHead } from '../../servable/triton/raw-tensor.ts';
import { ARRAY_TYPES, type DType } from '../../tensor/dtype.ts';
import { toBigInt } from '../../tensor/proto/schema.ts';
import { formatShape, type Tensor } from '../../tensor/tensor.ts';

const DELIMITED = 2;

/** A field's number and wire type, as they stand before its value. */
export function tagOf(field: number, wireType = DELIMITED): number {
  return (field << 3) | wireType;
}

/** Calls `read` with the tag of each field of a message. A field that it leaves unread is skipped. */
export function eachField(message: Uint8Array, read: (tag: number, reader: Reader) => void): void {
  const reader = protobuf.Reader.create(message);
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    const start = reader.pos;
    read(tag, reader);
    if (reader.pos === start) reader.skipType(tag & 7);
  }
}

/** Calls `read` for each value of a repeated number, which may come packed or alone. */
export function eachPacked(tag: number, reader: Reader, read: (reader: Reader) => void): void {
  if ((tag & 7) !== DELIMITED) {
    read(reader);
    return;
  }
  const packed = protobuf.Reader.create(reader.bytes());
  while (packed.pos < packed.len) read(packed);
}

export function toNumber(value: Long | number): number {
  return typeof value === 'number'
    ? value
    : (value.unsigned ? value.high >>> 0 : value.high) * 2 ** 32 + (value.low >>> 0);
}

/** What goes before a field's bytes, so that they can be sent from where they are. */
export function delimitedPrefix(field: number, length: number): Uint8Array {
  return protobuf.Writer.create().uint32(tagOf(field)).uint32(length).finish();
}

interface List {
  readonly name: string;
  readonly field: number;
  readonly read: (reader: Reader) => number | bigint | Uint8Array;
}

const INTS: List = { name: 'int_contents', field: 2, read: (reader) => reader.int32() };
const UINTS: List = { name: 'uint_contents', field: 4, read: (reader) => reader.uint32() };
const LISTS: Readonly<Partial<Record<DType, List>>> = {
  ...{ int8: INTS, int16: INTS, int32: INTS, uint8: UINTS, uint16: UINTS, uint32: UINTS },
  bool: { name: 'bool_contents', field: 1, read: (reader) => Number(reader.bool()) },
  int64: { name: 'int64_contents', field: 3, read: (reader) => toBigInt(reader.int64()) },
  uint64: {
    name: 'uint64_contents',
    field: 5,
    read: (reader) => BigInt.asUintN(64, toBigInt(reader.uint64())),
  },
  float32: { name: 'fp32_contents', field: 6, read: (reader) => reader.float() },
  float64: { name: 'fp64_contents', field: 7, read: (reader) => reader.double() },
  string: { name: 'bytes_contents', field: 8, read: (reader) => reader.bytes() },
};

/** Reads the `contents` of a gRPC input, in which each type has a list of its own, into typed memory. */
export function fromContents(head: TensorHead, contents: Uint8Array): Tensor {
  const { name, dtype, shape } = head;
  const list = LISTS[dtype];
  if (list === undefined)
    throw invalid(`input ${quote(name)} is ${DATATYPES[dtype]}, which must go in raw_input_contents`);
  const count = checkedCount(head);
  const mismatch = (found: string): Error =>
    invalid(
      `input ${quote(name)} has shape ${formatShape(shape)}, which takes ${count} elements, but its ${list.name} has ${found}`,
    );
  // Each element takes a byte at least, so a small message cannot claim much memory.
  if (count > contents.length) throw mismatch('fewer');

  const packed = dtype === 'float32' || dtype === 'float64' ? onlyPackedList(contents, list) : undefined;
  if (packed !== undefined) return fromRaw(head, packed);

  const data = (dtype === 'string' ? [] : new ARRAY_TYPES[dtype](count)) as unknown[];
  let length = 0;
  const add = (reader: Reader): void => {
    if (length === count) throw mismatch('more');
    const value = list.read(reader);
    data[length] = value;
    const stored = data[length++];
    if (!Object.is(stored, value))
      throw invalid(`input ${quote(name)} holds ${value}, which ${DATATYPES[dtype]} cannot`);
  };
  eachField(contents, (tag, reader) => {
    if (tag >>> 3 !== list.field) return;
    if (dtype === 'string') add(reader);
    else eachPacked(tag, reader, add);
  });
  if (length < count) throw mismatch(String(length));
  return { dtype, shape, data } as Tensor;
}

/** A packed list of floats is already the tensor's bytes, and clients send just that. */
function onlyPackedList(contents: Uint8Array, { field }: List): Buffer | undefined {
  let fields = 0;
  let packed: Buffer | undefined;
  eachField(contents, (tag, reader) => {
    if (fields++ === 0 && tag === tagOf(field)) packed = reader.bytes() as Buffer;
  });
  return fields === 1 ? packed : undefined;
}
