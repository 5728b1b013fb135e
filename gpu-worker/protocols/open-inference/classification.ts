import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { isFloat } from '../../tensor/dtype.ts';
import { isHalf, numbersOf } from '../../tensor/half.ts';
import type { Tensor } from '../../tensor/tensor.ts';

export interface ClassificationSpec {
  /** The output's, for messages. */
  readonly name: string;
  readonly count: number;
  readonly batched: boolean;
  readonly labels?: readonly string[];
}

type Scores = ArrayLike<number | bigint>;

/** Up to this many, the best are kept while passing once over the scores. More than that, and all are sorted. */
const FEW = 64;

/** Triton's classification: the best `count` of each row, best first, as `score:index` or `score:index:label`. */
export function classify(tensor: Tensor, { name, count, batched, labels }: ClassificationSpec): Tensor {
  if (tensor.dtype === 'string' || tensor.dtype === 'bool') {
    throw new TensorlaneError(
      'invalid',
      `class result not available for output ${quote(name)}, which is not numbers`,
    );
  }
  const scores: Scores = isHalf(tensor.dtype) ? numbersOf(tensor) : tensor.data;
  const hasRows = batched && tensor.shape.length > 1;
  const rows = hasRows ? (tensor.shape[0] as number) : 1;
  const classes = scores.length / rows || 0;
  const kept = Math.min(count, classes);

  const data: Uint8Array[] = [];
  for (let start = 0; start < scores.length; start += classes) {
    for (const at of best(scores, start, start + classes, kept)) {
      const score = isFloat(tensor.dtype) ? sixDecimals(scores[at] as number) : scores[at];
      const label = labels?.[at - start];
      data.push(Buffer.from(`${score}:${at - start}${label ? `:${label}` : ''}`));
    }
  }
  return { dtype: 'string', shape: hasRows ? [rows, kept] : [kept], data };
}

/** The places of the highest scores. Of equal ones the first wins, and NaN loses to all. */
function best(scores: Scores, start: number, end: number, count: number): number[] {
  const scoreAt = (at: number): number | bigint => {
    const score = scores[at] as number | bigint;
    return Number.isNaN(score) ? Number.NEGATIVE_INFINITY : score;
  };
  const beats = (a: number, b: number): boolean => scoreAt(a) > scoreAt(b);
  if (count > FEW) {
    const all = Array.from({ length: end - start }, (_, index) => start + index);
    return all.sort((a, b) => Number(beats(b, a)) - Number(beats(a, b))).slice(0, count);
  }
  const places: number[] = [];
  for (let at = start; at < end; at++) {
    let rank = places.length;
    while (rank > 0 && beats(at, places[rank - 1] as number)) rank--;
    if (rank < count) places.splice(rank, 0, at);
    if (places.length > count) places.pop();
  }
  return places;
}

/** As C's `%f` prints it, where `toFixed` differs: in the words, past 1e21, at -0, and on a tie. */
function sixDecimals(value: number): string {
  if (Number.isNaN(value)) return 'nan';
  if (value < 0 || Object.is(value, -0)) return `-${sixDecimals(-value)}`;
  if (value >= 1e21) return Number.isFinite(value) ? `${BigInt(value)}.000000` : 'inf';
  // Only an odd number of 128ths lies halfway, and it goes to the even neighbour.
  const roundsDown = (value * 128) % 4 === 1;
  return roundsDown ? value.toFixed(7).slice(0, -1) : value.toFixed(6);
}
