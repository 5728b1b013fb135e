import protobuf from 'protobufjs';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import tensorflowProto from './tensorflow.proto';

/** A 64-bit field, as protobufjs decodes it. `Number(value)` reads one that is known to be small. */
export type Int64 = number | { readonly low: number; readonly high: number };

/** TensorFlow's own messages, and those of the `.proto` texts that build on them. Fields keep their names. */
export function tensorflowSchema(...texts: readonly string[]): protobuf.Root {
  const root = new protobuf.Root();
  for (const text of [tensorflowProto, ...texts]) protobuf.parse(text, root, { keepCase: true });
  return root;
}

/** Decodes a message. `T` is the caller's word for what the `.proto` text says. `name` is for the error. */
export function decodeMessage<T>(type: protobuf.Type, bytes: Uint8Array, name: string = type.name): T {
  try {
    return type.decode(bytes) as T;
  } catch (cause) {
    throw new TensorlaneError('invalid', `Not a valid ${name} message (${messageOf(cause)}).`, { cause });
  }
}

export function toBigInt(value: Int64): bigint {
  return typeof value === 'number' ? BigInt(value) : (BigInt(value.high) << 32n) | BigInt(value.low >>> 0);
}

export function fromBigInt(value: bigint): Exclude<Int64, number> {
  return { low: Number(BigInt.asIntN(32, value)), high: Number(BigInt.asIntN(32, value >> 32n)) };
}
