import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';
import { DATATYPES } from '../../config/triton/data-types.ts';
import { type DType, elementBytes } from '../../tensor/dtype.ts';
import { splitStrings } from '../../tensor/raw-bytes.ts';
import { elementCount, formatShape, fromBytes, type Shape, type Tensor } from '../../tensor/tensor.ts';
import { checkEmptyRows } from '../../tensor/values.ts';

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
      throw invalid(`${problem}. Each size must be a whole number, 0 or more`);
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
  if (dtype === 'string') {
    const { data, spareBytes } = splitStrings(bytes, count);
    if (data.length === count && spareBytes === 0) return { dtype, shape, data };
    throw invalid(
      `expected ${count} string elements for inference input ${quote(name)} ${formatShape(shape)}, got ` +
        `${data.length} and ${spareBytes} more bytes. Each is a 4-byte little-endian length, then that many bytes`,
    );
  }

  const expected = count * elementBytes(dtype);
  if (bytes.length !== expected) {
    throw invalid(
      `input byte size mismatch for input ${quote(name)}. Expected ${expected}, got ${bytes.length}, ` +
        `for ${DATATYPES[dtype]} ${formatShape(shape)}`,
    );
  }
  // Runtimes take a bool to be 0 or 1, and behave oddly on any other byte.
  const values = dtype === 'bool' ? new Uint8Array(bytes).map((byte) => (byte ? 1 : 0)) : bytes;
  return fromBytes(dtype, shape, values);
}
