/** Tensors whose rows differ in shape, as those of an output with a row for each token do. */
import {
  concatRows,
  elementCount,
  mapTensors,
  type NamedTensors,
  type Shape,
  sameShape,
  sliceRows,
  type Tensor,
  zeros,
} from './tensor.ts';

/** Joins tensors of one row each, and of one rank. If their shapes differ, the result has `rowShapes`. */
export function stackRows(rows: readonly Tensor[]): Tensor {
  const { dtype, shape: first } = rows[0] as Tensor;
  if (rows.every(({ shape }) => sameShape(shape, first))) return concatRows(rows);
  const largest = first.map((_, axis) =>
    rows.reduce((most, { shape }) => Math.max(most, shape[axis] ?? 0), 0),
  );
  const stacked = zeros(dtype, largest.with(0, rows.length));
  for (const [index, row] of rows.entries()) {
    eachLine(stacked.shape, [index], row.shape, (outer, inner, length) =>
      copy(row, inner, stacked, outer, length),
    );
  }
  return { ...stacked, rowShapes: rows.map(({ shape }) => shape.slice(1)) };
}

/** A copy of the part of `tensor` that has this shape, and starts at the index `corner`. */
export function cropTensor(tensor: Tensor, corner: readonly number[], shape: Shape): Tensor {
  const part = zeros(tensor.dtype, shape);
  eachLine(tensor.shape, corner, shape, (outer, inner, length) => copy(tensor, outer, part, inner, length));
  return part;
}

/** One row of a tensor, at its own shape, as a tensor of one row. */
export function rowOf(tensor: Tensor, row: number): Tensor {
  const shape = tensor.rowShapes?.[row];
  return shape ? cropTensor(tensor, [row], [1, ...shape]) : sliceRows(tensor, row, row + 1);
}

/** Where to read one row of these outputs with no filling. Unless one is ragged, that is where it lies. */
export function withoutFilling(outputs: NamedTensors, row: number): { outputs: NamedTensors; row: number } {
  for (const { rowShapes } of outputs.values()) {
    if (rowShapes) return { outputs: mapTensors(outputs, (tensor) => rowOf(tensor, row)), row: 0 };
  }
  return { outputs, row };
}

/** Visits each stretch of a part that lies in one piece in the whole too, with its offset in both. */
function eachLine(
  whole: Shape,
  corner: readonly number[],
  part: Shape,
  visit: (outer: number, inner: number, length: number) => void,
): void {
  const isCut = (size: number, axis: number): boolean => size !== whole[axis];
  const lastCut = Math.max(0, part.findLastIndex(isCut));
  const length = elementCount(part.slice(lastCut));
  const strides = whole.map((_, axis) => elementCount(whole.slice(axis + 1)));
  let inner = 0;
  function walk(axis: number, offset: number): void {
    const stride = strides[axis] as number;
    const start = offset + (corner[axis] ?? 0) * stride;
    if (axis === lastCut) visit(start, length * inner++, length);
    else for (let at = 0; at < (part[axis] as number); at++) walk(axis + 1, start + at * stride);
  }
  walk(0, 0);
}

function copy(source: Tensor, from: number, target: Tensor, to: number, length: number): void {
  if (source.dtype === 'string') {
    for (let at = 0; at < length; at++) (target.data as unknown[])[to + at] = source.data[from + at];
  } else {
    (target.data as Float32Array).set(source.data.subarray(from, from + length) as Float32Array, to);
  }
}
