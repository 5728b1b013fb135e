import type { NumberArray } from './dtype.ts';
import type { NumericTensor } from './tensor.ts';

export type HalfDType = 'float16' | 'bfloat16';

const FRACTION_BITS = { float16: 10, bfloat16: 7 } as const;

export function isHalf(dtype: string): dtype is HalfDType {
  return dtype === 'float16' || dtype === 'bfloat16';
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
  const steps = size * 2 ** (fractionBits - exponent);
  const nearest = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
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

/** The values as JavaScript numbers. Half precision is widened, and 64-bit integers past 2^53 are rounded. */
export function numbersOf({ dtype, data }: NumericTensor): NumberArray {
  if (isHalf(dtype)) return Float32Array.from(data as Uint16Array, (bits) => fromHalfBits(dtype, bits));
  if (dtype === 'int64' || dtype === 'uint64') return Float64Array.from(data as BigInt64Array, Number);
  return data as NumberArray;
}
