import { expect, test } from '@jest/globals';
import { agreementPercent } from '../../../../gpu-worker/repository/rollout/traffic-split.ts';

const floats = (shape, ...values) => ({ dtype: 'float32', shape, data: Float32Array.from(values) });
const ids = (...values) => ({ dtype: 'int64', shape: [values.length], data: BigInt64Array.from(values) });
const words = (...values) => ({
  dtype: 'string',
  shape: [values.length],
  data: values.map((word) => Buffer.from(word)),
});

test.each([
  [
    'scores, by their winner',
    { y: floats([2, 2], 0.9, 0.1, 0.2, 0.8) },
    { y: floats([2, 2], 0.6, 0.4, 0.7, 0.3) },
    50,
  ],
  [
    'scores that turned to NaN',
    { y: floats([1, 2], 0.9, 0.1) },
    { y: floats([1, 2], Number.NaN, Number.NaN) },
    0,
  ],
  [
    'numbers, to within 1%',
    { y: floats([4], 100, 100, 0, 5) },
    { y: floats([4], 100.9, 102, 1e-6, Infinity) },
    50,
  ],
  ['integers, exactly', { y: ids(1000n, 1000n) }, { y: ids(1000n, 1001n) }, 50],
  [
    'every output of a row',
    { a: words('x', 'y'), b: ids(1n, 2n) },
    { a: words('x', 'z'), b: ids(9n, 2n) },
    0,
  ],
  ['a scalar', { y: floats([], 3) }, { y: floats([], 3), extra: ids(1n) }, 100],
  ['another shape', { y: floats([2], 1, 2) }, { y: floats([2, 1], 1, 2) }, 0],
  ['a missing output', { y: floats([1], 1) }, { z: floats([1], 1) }, 0],
])('compares %s', (_, expected, actual, percent) => {
  expect(agreementPercent(new Map(Object.entries(expected)), new Map(Object.entries(actual)))).toBe(percent);
});
