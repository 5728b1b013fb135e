import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { ARRAY_TYPES, type DType, isFloat } from '../../tensor/dtype.ts';
import type { Tensor } from '../../tensor/tensor.ts';
import type { Tfjs, TfjsDType, TfjsTensor } from './library.ts';

/** TF.js has one float type and one integer type. */
export function computedAs(dtype: DType): TfjsDType {
  if (dtype === 'string' || dtype === 'bool') return dtype;
  return isFloat(dtype) ? 'float32' : 'int32';
}

/**
 * The type that callers see, for one that a model declares. Integers keep their width, so that a client of the
 * original model still works. Floats are float32, which is all the precision there is.
 */
export function servedAs(declared: string | undefined): DType {
  const isKnown = declared === 'string' || (declared !== undefined && Object.hasOwn(ARRAY_TYPES, declared));
  return isKnown && !isFloat(declared as DType) ? (declared as DType) : 'float32';
}

export function toTfjs(tf: Tfjs, name: string, { dtype, shape, data }: Tensor): TfjsTensor {
  if (dtype === 'string') return tf.tensor(data, shape, 'string');
  if (dtype === computedAs(dtype)) return tf.tensor(data as Float32Array, shape, computedAs(dtype));
  const narrowed = new Int32Array(data.length);
  for (let index = 0; index < data.length; index++) {
    const value = Number(data[index]);
    narrowed[index] = value;
    if (narrowed[index] === value) continue;
    throw new TensorlaneError(
      'invalid',
      `Input ${quote(name)} holds ${data[index]}, but TF.js computes with 32-bit integers.`,
    );
  }
  return tf.tensor(narrowed, shape, 'int32');
}

export async function fromTfjs(tensor: TfjsTensor, dtype: DType): Promise<Tensor> {
  const { shape } = tensor;
  if (dtype === 'string') return { dtype, shape, data: await tensor.bytes() };
  const values = tensor.dataSync();
  if (dtype === 'int64' || dtype === 'uint64') {
    return { dtype, shape, data: new ARRAY_TYPES[dtype](Array.from(values, BigInt)) };
  }
  return { dtype, shape, data: new ARRAY_TYPES[dtype](values) };
}
