import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { classify } from '../../../../gpu-worker/protocols/open-inference/infer.ts';
import { propertyRuns } from '../../../support/property.ts';

const classes = (dtype, shape, data, options) =>
  classify({ dtype, shape, data }, { name: 'y', count: 9, batched: false, ...options });

test('the best classes are those of a full sort, with the first of equals first', () => {
  const scores = fc.array(fc.integer({ min: -9, max: 9 }), { maxLength: 200, size: 'max' });
  fc.assert(
    fc.property(scores, fc.integer({ min: 1, max: 130 }), (values, count) => {
      const sorted = [...values.entries()].sort(([, a], [, b]) => b - a).slice(0, count);
      const { data } = classes('int32', [values.length], Int32Array.from(values), { count });
      expect(data.map(String)).toEqual(sorted.map(([index, value]) => `${value}:${index}`));
    }),
    propertyRuns(100),
  );
});

test('NaN comes last, and half precision and 64-bit scores keep their values', () => {
  const texts = (dtype, data) => classes(dtype, [data.length], data).data.map(String);
  expect(texts('float32', Float32Array.of(NaN, 1, Infinity))).toEqual(['inf:2', '1.000000:1', 'nan:0']);
  expect(texts('float16', Uint16Array.of(0xc000, 0x3800))).toEqual(['0.500000:1', '-2.000000:0']);
  expect(texts('int64', BigInt64Array.of(2n ** 53n, 2n ** 53n + 1n))[0]).toBe('9007199254740993:1');
});

test('without a batch dimension, the whole tensor is one list of scores', () => {
  const data = Float32Array.of(1, 2, 3, 4);
  expect(classes('float32', [2, 2], data).shape).toEqual([4]);
  expect(classes('float32', [2, 2], data, { batched: true }).shape).toEqual([2, 2]);
});

test('text has no classes', () => {
  expect(() => classes('string', [1], [Buffer.from('a')])).toThrow(
    'class result not available for output "y"',
  );
});
