import type { DType } from '../dtype.ts';

/** TensorFlow's number for each type, in its messages and in its C API alike. */
export const DATA_TYPE_NUMBERS: Readonly<Record<DType, number>> = {
  float32: 1,
  float64: 2,
  int32: 3,
  uint8: 4,
  int16: 5,
  int8: 6,
  string: 7,
  int64: 9,
  bool: 10,
  bfloat16: 14,
  uint16: 17,
  float16: 19,
  uint32: 22,
  uint64: 23,
};

const BY_NUMBER: ReadonlyMap<number, DType> = new Map(
  Object.entries(DATA_TYPE_NUMBERS).map(([dtype, number]) => [number, dtype as DType]),
);

/** Returns nothing for a type that cannot be sent, such as a resource. A reference counts as its value's type. */
export function dtypeOfNumber(number: number): DType | undefined {
  return BY_NUMBER.get(number % 100);
}
