/** The array that holds each fixed-size type. Half-precision types hold bit patterns, and `bool` holds 0 or 1. */
export const ARRAY_TYPES = {
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
} as const;

export type NumericDType = keyof typeof ARRAY_TYPES;
export type DType = NumericDType | 'string';
export type FloatDType = 'float16' | 'bfloat16' | 'float32' | 'float64';

export type NumberArray =
  Float32Array | Float64Array | Int8Array | Int16Array | Int32Array | Uint8Array | Uint16Array | Uint32Array;
export type NumericArray = NumberArray | BigInt64Array | BigUint64Array;

export function isFloat(dtype: DType): dtype is FloatDType {
  return dtype === 'float32' || dtype === 'float64' || dtype === 'float16' || dtype === 'bfloat16';
}

export function elementBytes(dtype: NumericDType): number {
  return ARRAY_TYPES[dtype].BYTES_PER_ELEMENT;
}

/** The least and the greatest value of an integer type. */
export function integerRange(dtype: NumericDType): readonly [bigint, bigint] {
  const bits = BigInt(elementBytes(dtype) * 8);
  return dtype.startsWith('u') ? [0n, 2n ** bits - 1n] : [-(2n ** (bits - 1n)), 2n ** (bits - 1n) - 1n];
}
