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

type HalfDType = 'float16' | 'bfloat16';

const FRACTION_BITS = { float16: 10, bfloat16: 7 } as const;

export function isHalf(dtype: string): dtype is HalfDType {
  return dtype === 'float16' || dtype === 'bfloat16';
}

/** Python's `round`, for values from 0 up. */
export function roundHalfToEven(value: number): number {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

/** The bit pattern nearest to `value`, with ties to even. */
export function toHalfBits(dtype: HalfDType, value: number): number {
  const fractionBits = FRACTION_BITS[dtype];
  const infinity = (0x7fff >> fractionBits) << fractionBits;
  if (Number.isNaN(value)) return infinity | (1 << (fractionBits - 1));
  const sign = value < 0 || Object.is(value, -0) ? 0x8000 : 0;
  const size = Math.abs(value);
  if (size === Number.POSITIVE_INFINITY) return sign | infinity;

  const leastExponent = 2 - 2 ** (14 - fractionBits);
  const exponent = Math.max(leastExponent, Math.floor(Math.log2(size)));
  const nearest = roundHalfToEven(size * 2 ** (fractionBits - exponent));
  // A fraction that rounds up to 2 carries into the exponent by this same addition.
  return sign | Math.min(infinity, (exponent - leastExponent) * 2 ** fractionBits + nearest);
}

export function fromHalfBits(dtype: HalfDType, bits: number): number {
  const fractionBits = FRACTION_BITS[dtype];
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits & 0x7fff) >> fractionBits;
  const fraction = bits & ((1 << fractionBits) - 1);
  if (exponent === 0x7fff >> fractionBits) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  const bias = (0x3fff >> fractionBits) + fractionBits;
  if (exponent === 0) return sign * fraction * 2 ** (1 - bias);
  return sign * (fraction + (1 << fractionBits)) * 2 ** (exponent - bias);
}
