import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { packTensors } from '../../../gpu-worker/tensor/pack.ts';
import { cropTensor, rowOf, stackRows } from '../../../gpu-worker/tensor/ragged.ts';
import { elementCount, fromNumbers } from '../../../gpu-worker/tensor/tensor.ts';

function counting(dtype, shape) {
  const values = Array.from({ length: elementCount(shape) }, (_, at) => at + 1);
  return dtype === 'string'
    ? { dtype, shape, data: values.map((value) => Uint8Array.of(value)) }
    : fromNumbers(dtype, shape, values);
}

test('shorter rows are filled with zeros at the end of each axis', () => {
  const { shape, data } = stackRows([counting('int32', [1, 2, 1]), counting('int32', [1, 1, 2])]);
  expect([shape, [...data]]).toEqual([
    [2, 2, 2],
    [1, 0, 2, 0, 1, 2, 0, 0],
  ]);
});

test('a crop starts at its corner on every axis', () => {
  expect([...cropTensor(counting('int32', [2, 3, 3]), [1, 1, 1], [1, 2, 2]).data]).toEqual([14, 15, 17, 18]);
});

test('each row comes back as it was stacked, also on another thread', () => {
  const shapes = fc
    .integer({ min: 1, max: 3 })
    .chain((rank) => fc.array(fc.array(fc.nat(3), { minLength: rank, maxLength: rank }), { minLength: 1 }));
  const plain = ({ shape, data }) => [shape, [...data].map(String)];
  fc.assert(
    fc.property(fc.constantFrom('float32', 'int64', 'string'), shapes, (dtype, rowShapes) => {
      const rows = rowShapes.map((shape) => counting(dtype, [1, ...shape]));
      const moved = structuredClone(packTensors(new Map([['y', stackRows(rows)]]))).tensors.get('y');
      expect(rows.map((_, row) => plain(rowOf(moved, row)))).toEqual(rows.map(plain));
    }),
    { seed: 1 },
  );
});
