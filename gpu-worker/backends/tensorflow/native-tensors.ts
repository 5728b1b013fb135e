import { TensorlaneError } from '../../../contracts/errors.ts';
import { elementBytes } from '../../tensor/dtype.ts';
import { lend } from '../../tensor/loans.ts';
import { DATA_TYPE_NUMBERS, dtypeOfNumber } from '../../tensor/proto/data-types.ts';
import { elementCount, formatShape, fromBytes, type Shape, type Tensor } from '../../tensor/tensor.ts';
import { type CApi, type Pointer, viewOf } from './c-api.ts';

/** The size of a `TF_TString`, which holds a short string itself and points to a longer one. */
const STRING_BYTES = 24;

/** An output this large stays where TensorFlow put it, since a copy would hold up the event loop. */
const LEND_BYTES = 2 ** 20;

/** Copies a tensor into TensorFlow's memory, which is aligned as its kernels need. */
export function toNative(api: CApi, tensor: Tensor): Pointer {
  const { dtype, shape, data } = tensor;
  const bytes = dtype === 'string' ? data.length * STRING_BYTES : data.byteLength;
  const dims = new BigInt64Array(shape.map(BigInt));
  const native = api.allocateTensor(DATA_TYPE_NUMBERS[dtype], dims, shape.length, bytes);
  if (native === null)
    throw new TensorlaneError('busy', `No memory for a ${dtype} ${formatShape(shape)} tensor.`);
  if (dtype !== 'string') {
    if (bytes > 0) api.copyMemory(api.tensorData(native), data, bytes);
    return native;
  }
  eachString(api, native, data.length, (string, index) => {
    const element = data[index] as Uint8Array;
    api.initString(string);
    if (element.length > 0) api.setString(string, element, element.length);
  });
  return native;
}

/**
 * Frees what `toNative` made. TensorFlow does not free the strings of a tensor that we allocated. A graph that
 * changes state may have kept the tensor, as a variable's value, and then its strings must stay.
 */
export function freeNative(api: CApi, native: Pointer, tensor: Tensor, mayBeKept: boolean): void {
  if (tensor.dtype === 'string' && (!mayBeKept || api.tensorIfUnshared(native) !== null)) {
    eachString(api, native, tensor.data.length, (string) => api.freeString(string));
  }
  api.deleteTensor(native);
}

/** Takes over a large numeric output with no copy, as a loan. For any other it returns nothing. */
export function adoptNative(api: CApi, native: Pointer): Tensor | undefined {
  const bytes = api.tensorBytes(native);
  const dtype = bytes < LEND_BYTES ? undefined : dtypeOfNumber(api.tensorType(native));
  if (dtype === undefined || dtype === 'string') return undefined;
  const memory = viewOf(api.tensorData(native), bytes);
  lend(memory, api.deleteTensor.bind(api, native));
  return fromBytes(dtype, shapeOf(api, native), new Uint8Array(memory));
}

/** Copies a tensor out of TensorFlow's memory. */
export function fromNative(api: CApi, native: Pointer): Tensor {
  const dtype = dtypeOfNumber(api.tensorType(native));
  if (dtype === undefined)
    throw new TensorlaneError('unsupported', 'An output is no number, bool or string.');
  const shape = shapeOf(api, native);
  const count = elementCount(shape);
  if (dtype !== 'string')
    return fromBytes(dtype, shape, copyOut(api, api.tensorData(native), count * elementBytes(dtype)));

  const data: Uint8Array[] = [];
  eachString(api, native, count, (string) =>
    data.push(copyOut(api, api.stringData(string), api.stringLength(string))),
  );
  return { dtype, shape, data };
}

function shapeOf(api: CApi, native: Pointer): Shape {
  const shape: number[] = [];
  for (const rank = api.tensorRank(native); shape.length < rank; )
    shape.push(api.tensorSize(native, shape.length));
  return shape;
}

function eachString(
  api: CApi,
  native: Pointer,
  count: number,
  visit: (string: Pointer, index: number) => void,
): void {
  const first = api.tensorData(native);
  for (let index = 0; index < count; index++) visit(first + BigInt(index * STRING_BYTES), index);
}

function copyOut(api: CApi, source: Pointer, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  if (length > 0) api.copyMemory(bytes, source, length);
  return bytes;
}
