import { bytesOf, fromBytes, mapTensors, type NamedTensors, type Tensor, totalBytes } from './tensor.ts';

/** Tensors that lie in one piece of memory and have it to themselves, so that it can be moved to another thread. */
export interface PackedTensors {
  readonly tensors: NamedTensors;
  readonly memory: ArrayBuffer;
}

const ALIGNMENT = 8;

/** Makes a copy. Posted as it is, a view would take along all the memory that it is a view of. */
export function packTensors(tensors: NamedTensors): PackedTensors {
  const memory = Buffer.allocUnsafeSlow(totalBytes(tensors) + tensors.size * ALIGNMENT).buffer;
  let at = 0;

  function place(source: Uint8Array): Uint8Array {
    const copy = new Uint8Array(memory, at, source.length);
    copy.set(source);
    at += source.length;
    return copy;
  }

  const packed = mapTensors(tensors, (tensor): Tensor => {
    if (tensor.dtype === 'string') return { ...tensor, data: tensor.data.map(place) };
    at = Math.ceil(at / ALIGNMENT) * ALIGNMENT;
    return { ...tensor, ...fromBytes(tensor.dtype, tensor.shape, place(bytesOf(tensor))) };
  });
  return { tensors: packed, memory };
}
