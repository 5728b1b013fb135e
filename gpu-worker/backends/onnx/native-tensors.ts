import { isUtf8 } from 'node:buffer';
import koffi from 'koffi';
import { invalid, quote } from '../../../contracts/errors.ts';
import { type DType, elementBytes } from '../../tensor/dtype.ts';
import { lend } from '../../tensor/loans.ts';
import { bytesOf, elementCount, fromBytes, type Shape, type Tensor } from '../../tensor/tensor.ts';
import { type CApi, type OnnxRuntime, type Pointer, resultOf } from './c-api.ts';
import { DTYPES, TYPE_NUMBERS } from './messages.ts';

export interface Layout {
  /** Absent for a type that no protocol carries. */
  readonly dtype: DType | undefined;
  readonly shape: Shape;
}

export function readLayout(api: CApi, layout: Pointer): Layout {
  const sizes = new BigInt64Array(Number(resultOf((out) => api.rank(layout, out))));
  api.dimensions(layout, sizes, sizes.length);
  const type = Number(resultOf((out) => api.elementType(layout, out)));
  return { dtype: DTYPES.get(type), shape: Array.from(sizes, Number) };
}

/** Copies a tensor into a value, which the caller releases. */
export function toNative({ api, allocator }: OnnxRuntime, name: string, tensor: Tensor): Pointer {
  const { dtype, shape, data } = tensor;
  const texts = dtype === 'string' ? data.map((bytes, index) => textOf(bytes, name, index)) : [];
  const sizes = BigInt64Array.from(shape, BigInt);
  const value = resultOf((out) => api.createTensor(allocator, sizes, sizes.length, TYPE_NUMBERS[dtype], out));
  if (dtype === 'string') api.setStrings(value, texts, texts.length);
  else memoryOf(api, value, data.byteLength).set(bytesOf(tensor));
  return value;
}

/** Copies a tensor out of a value. A numeric one is a loan. */
export function fromNative(api: CApi, value: Pointer): Tensor {
  const layout = resultOf((out) => api.layoutOfValue(value, out));
  const { dtype, shape } = readLayout(api, layout) as Layout & { dtype: DType };
  api.releaseLayout(layout);
  const count = elementCount(shape);
  if (dtype !== 'string') {
    const copy = memoryOf(api, value, count * elementBytes(dtype)).slice();
    lend(copy.buffer);
    return fromBytes(dtype, shape, copy);
  }

  const bytes = Buffer.alloc(Number(resultOf((out) => api.stringBytes(value, out))));
  const starts = new BigUint64Array(count);
  if (count > 0) api.copyStrings(value, bytes, bytes.length, starts, count);
  const data = Array.from(starts, (start, at) =>
    bytes.subarray(Number(start), Number(starts[at + 1] ?? bytes.length)),
  );
  return { dtype, shape, data };
}

function memoryOf(api: CApi, value: Pointer, bytes: number): Uint8Array {
  if (bytes === 0) return new Uint8Array(0);
  return new Uint8Array(
    koffi.view(
      resultOf((out) => api.tensorData(value, out)),
      bytes,
    ),
  );
}

function textOf(bytes: Uint8Array, input: string, index: number): string {
  // The runtime ends each string at its first NUL.
  if (isUtf8(bytes) && !bytes.includes(0)) return Buffer.from(bytes).toString();
  throw invalid(
    `Element ${index} of input ${quote(input)} is binary, but ONNX strings are UTF-8 text with no NUL.`,
  );
}
