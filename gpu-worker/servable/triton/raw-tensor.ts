import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { DATATYPES } from '../../config/triton/data-types.ts';
import { type DType, elementBytes } from '../../tensor/dtype.ts';
import {
  bytesOf,
  elementCount,
  formatShape,
  fromBytes,
  type Shape,
  type Tensor,
} from '../../tensor/tensor.ts';
import { checkEmptyRows } from '../../tensor/values.ts';

/** Each element of a string tensor follows its length, a little-endian uint32. */
const LENGTH_BYTES = 4;

/** What a caller says of an input, ahead of its data. */
export interface TensorHead {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: Shape;
}

/** The number of elements, which is refused past the limit before any memory is taken for them. */
export function checkedCount({ name, dtype, shape }: TensorHead): number {
  const limit = dtype === 'string' ? LIMITS.stringElements : LIMITS.tensorElements;
  // An empty tensor is bounded too: [1000000000, 0] is that many rows to anything that walks them.
  let extent = 1;
  for (const size of shape) {
    if (!Number.isInteger(size) || size < 0) {
      const problem = `input ${quote(name)} has shape ${formatShape(shape)}`;
      throw new TensorlaneError('invalid', `${problem}. Each size must be a whole number, 0 or more`);
    }
    extent *= size || 1;
  }
  if (extent <= limit) {
    checkEmptyRows(name, shape);
    return elementCount(shape);
  }
  throw new TensorlaneError(
    'too-large',
    `input ${quote(name)} has shape ${formatShape(shape)}, over the limit of ${limit} elements. Send fewer rows at once`,
  );
}

/** Reads Triton's binary layout. The tensor shares the memory of `bytes` where it can. */
export function fromRaw(head: TensorHead, bytes: Buffer): Tensor {
  const { name, dtype, shape } = head;
  const count = checkedCount(head);
  if (dtype === 'string') return { dtype, shape, data: splitStrings(head, count, bytes) };

  const expected = count * elementBytes(dtype);
  if (bytes.length !== expected) {
    throw new TensorlaneError(
      'invalid',
      `input byte size mismatch for input ${quote(name)}. Expected ${expected}, got ${bytes.length}, ` +
        `for ${DATATYPES[dtype]} ${formatShape(shape)}`,
    );
  }
  // Runtimes take a bool to be 0 or 1, and behave oddly on any other byte.
  return fromBytes(
    dtype,
    shape,
    dtype === 'bool' ? new Uint8Array(bytes).map((byte) => (byte ? 1 : 0)) : bytes,
  );
}

/** Writes Triton's binary layout. For numbers, it is a view of the tensor's memory. */
export function toRaw(tensor: Tensor): Uint8Array {
  if (tensor.dtype !== 'string') return bytesOf(tensor);
  const bytes = Buffer.allocUnsafe(
    tensor.data.reduce((sum, element) => sum + LENGTH_BYTES + element.length, 0),
  );
  let at = 0;
  for (const element of tensor.data) {
    at = bytes.writeUInt32LE(element.length, at);
    bytes.set(element, at);
    at += element.length;
  }
  return bytes;
}

function splitStrings({ name, shape }: TensorHead, count: number, bytes: Buffer): Uint8Array[] {
  const elements: Uint8Array[] = [];
  let at = 0;
  while (elements.length < count && at + LENGTH_BYTES <= bytes.length) {
    const end = at + LENGTH_BYTES + bytes.readUInt32LE(at);
    if (end > bytes.length) break;
    elements.push(bytes.subarray(at + LENGTH_BYTES, end));
    at = end;
  }
  if (elements.length === count && at === bytes.length) return elements;
  throw new TensorlaneError(
    'invalid',
    `expected ${count} string elements for inference input ${quote(name)} ${formatShape(shape)}, got ` +
      `${elements.length} and ${bytes.length - at} more bytes. Each is a 4-byte little-endian length, then that many bytes`,
  );
}
