import { describe, expect, test } from '@jest/globals';
import { fromHalfBits, toHalfBits } from '../../../gpu-worker/tensor/dtype.ts';

test.each([
  [0x3c00, 1],
  [0xc000, -2],
  [0x7bff, 65504],
  [0x0400, 2 ** -14],
  [0x0001, 2 ** -24],
  [0x3555, 1365 / 4096],
  [0xfc00, Number.NEGATIVE_INFINITY],
])('the float16 pattern %d is %p, as IEEE 754 says', (bits, value) => {
  expect(fromHalfBits('float16', bits)).toBe(value);
  expect(toHalfBits('float16', value)).toBe(bits);
});

test('a bfloat16 is the upper half of a float32', () => {
  const floats = new Float32Array(Uint32Array.from({ length: 2 ** 16 }, (_, bits) => bits << 16).buffer);
  expect(floats.findIndex((value, bits) => !Object.is(fromHalfBits('bfloat16', bits), value))).toBe(-1);
});

describe.each([
  ['float16', 0x7c00],
  ['bfloat16', 0x7f80],
])('%s', (dtype, infinity) => {
  test('every value rounds to itself, and every midpoint to its even neighbour', () => {
    const wrong = Array.from({ length: infinity - 1 }, (_, bits) => bits).filter((bits) => {
      const value = fromHalfBits(dtype, bits);
      const midpoint = (value + fromHalfBits(dtype, bits + 1)) / 2;
      return toHalfBits(dtype, value) !== bits || toHalfBits(dtype, midpoint) !== bits + (bits % 2);
    });
    expect(wrong).toEqual([]);
  });
});
