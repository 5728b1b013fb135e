import { type NamedTensors, sameShape, sliceRows, type Tensor } from '../../tensor/tensor.ts';

const RELATIVE_TOLERANCE = 0.01;
const ABSOLUTE_TOLERANCE = 1e-5;

/**
 * The percentage of rows on which two versions give the same answer, in every output of `expected`.
 * A row of scores agrees if the same one is highest; other floats if they are within 1%; the rest if equal.
 */
export function agreementPercent(expected: NamedTensors, actual: NamedTensors): number {
  const [first] = expected.values();
  const rows = first?.shape[0] || 1;
  const agrees: boolean[] = new Array(rows).fill(true);
  for (const [name, a] of expected) {
    const b = actual.get(name);
    if (b === undefined || b.dtype !== a.dtype || !sameShape(a.shape, b.shape)) return 0;
    if (a.shape[0] !== rows) {
      if (!valuesAgree(a, b)) return 0;
      continue;
    }
    const same = holdsScores(a) ? sameWinner : valuesAgree;
    for (let row = 0; row < rows; row++)
      agrees[row] &&= same(sliceRows(a, row, row + 1), sliceRows(b, row, row + 1));
  }
  return (100 * agrees.filter(Boolean).length) / rows;
}

/** Half-precision values are kept as bit patterns, and are compared as such. */
function holdsFloats({ dtype }: Tensor): boolean {
  return dtype === 'float32' || dtype === 'float64';
}

function holdsScores(tensor: Tensor): boolean {
  return holdsFloats(tensor) && tensor.shape.length === 2 && (tensor.shape[1] as number) > 1;
}

function sameWinner(a: Tensor, b: Tensor): boolean {
  return winnerOf(a.data as Float32Array) === winnerOf(b.data as Float32Array);
}

/** -1 if any score is NaN. */
function winnerOf(scores: Float32Array): number {
  return scores.indexOf(scores.reduce((best, score) => Math.max(best, score)));
}

function valuesAgree(a: Tensor, b: Tensor): boolean {
  if (a.dtype === 'string')
    return a.data.every((bytes, i) => Buffer.compare(bytes, b.data[i] as Uint8Array) === 0);
  const [left, right] = [a.data as Float32Array, b.data as Float32Array];
  if (!holdsFloats(a)) return left.every((value, i) => value === right[i]);
  return left.every((value, i) => {
    const other = right[i] as number;
    const tolerance = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * Math.min(Math.abs(value), Math.abs(other));
    return Object.is(value, other) || Math.abs(value - other) <= tolerance;
  });
}
