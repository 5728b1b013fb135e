/** A tensor as one run of bytes, in Triton's layout: each string follows its length, a little-endian uint32. */
import { byteLength, bytesOf, type Tensor } from './tensor.ts';

const LENGTH_BYTES = 4;

/** For numbers, it is a view of the tensor's memory. */
export function toRaw(tensor: Tensor): Uint8Array {
  if (tensor.dtype !== 'string') return bytesOf(tensor);
  const bytes = Buffer.allocUnsafe(byteLength(tensor) + LENGTH_BYTES * tensor.data.length);
  let at = 0;
  for (const element of tensor.data) {
    bytes.set(element, bytes.writeUInt32LE(element.length, at));
    at += LENGTH_BYTES + element.length;
  }
  return bytes;
}

/** Views of up to `count` whole strings, and how many bytes are left after them. */
export function splitStrings(bytes: Buffer, count: number): { data: Uint8Array[]; spareBytes: number } {
  const data: Uint8Array[] = [];
  let at = 0;
  while (data.length < count && at + LENGTH_BYTES <= bytes.length) {
    const length = bytes.readUInt32LE(at);
    if (at + LENGTH_BYTES + length > bytes.length) break;
    data.push(bytes.subarray(at + LENGTH_BYTES, at + LENGTH_BYTES + length));
    at += LENGTH_BYTES + length;
  }
  return { data, spareBytes: bytes.length - at };
}
