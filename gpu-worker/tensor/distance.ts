import { isFloat } from './dtype.ts';
import { numbersOf } from './half.ts';
import { sameShape, sameValues, type Tensor } from './tensor.ts';

/**
 * How far apart two answers are. For floats it is the greatest difference, as a share of the largest value in `a`.
 * For any other type it is the share of elements that differ. Other shapes, or a NaN in only one, are infinitely far.
 */
export function distance(a: Tensor, b: Tensor): number {
  if (a.dtype !== b.dtype || !sameShape(a.shape, b.shape)) return Infinity;
  if (sameValues(a, b)) return 0;
  if (a.dtype === 'string' || b.dtype === 'string' || !isFloat(a.dtype)) {
    let differing = 0;
    for (const [index, value] of a.data.entries()) {
      const other = b.data[index];
      if (value instanceof Uint8Array ? Buffer.compare(value, other as Uint8Array) !== 0 : value !== other)
        differing++;
    }
    return differing / a.data.length;
  }

  const right = numbersOf(b);
  let [largest, furthest] = [0, 0];
  for (const [index, value] of numbersOf(a).entries()) {
    const other = right[index] as number;
    if (Number.isFinite(value)) largest = Math.max(largest, Math.abs(value));
    if (!Object.is(value, other)) furthest = Math.max(furthest, Math.abs(value - other));
  }
  return furthest === 0 ? 0 : furthest / largest || Infinity;
}
