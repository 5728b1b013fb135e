import { isSharedInput, type Signature } from '../tensor/signature.ts';
import {
  bytesOf,
  concatRows,
  mapTensors,
  type NamedTensors,
  sliceRows,
  type Tensor,
} from '../tensor/tensor.ts';

/** How a call's inputs divide into rows. */
export interface RowLayout {
  readonly rows: number;
  /** Calls with equal keys may share a run: same shapes past the first dimension, and same shared scalars. */
  readonly key: string;
}

/**
 * Returns nothing for a call that must run alone. Independence was shown for the declared shapes only: given
 * another rank, a softmax over each row becomes one over the whole batch.
 */
export function rowLayout(signature: Signature, inputs: NamedTensors): RowLayout | undefined {
  // Nor was it shown with any optional input.
  if (inputs.size > signature.inputs.length) return undefined;
  let rows = -1;
  let key = '';
  for (const spec of signature.inputs) {
    const tensor = inputs.get(spec.name) as Tensor;
    const { shape } = tensor;
    if (shape.length !== (spec.shape?.length ?? 1)) return undefined;
    if (isSharedInput(signature, spec)) {
      const bytes = tensor.dtype === 'string' ? (tensor.data[0] as Uint8Array) : bytesOf(tensor);
      key += `=${Buffer.from(bytes).toString('hex')};`;
      continue;
    }
    if (rows >= 0 && shape[0] !== rows) return undefined;
    rows = shape[0] as number;
    for (let axis = 1; axis < shape.length; axis++) {
      const declared = spec.shape?.[axis];
      if (declared === -1) key += `${shape[axis]},`;
      else if (declared !== shape[axis]) return undefined;
    }
  }
  return rows > 0 ? { rows, key } : undefined;
}

/** Joins calls' tensors, and adds `padding` copies of the last row. Scalars are shared, and equal wherever keys are. */
export function joinRows(parts: readonly NamedTensors[], padding = 0): NamedTensors {
  return mapTensors(parts[0] as NamedTensors, (first, name) => {
    if (first.shape.length === 0) return first;
    const tensors = parts.map((part) => part.get(name) as Tensor);
    if (padding === 0) return concatRows(tensors);
    const last = tensors.at(-1) as Tensor;
    const rows = last.shape[0] as number;
    return concatRows([...tensors, ...new Array(padding).fill(sliceRows(last, rows - 1, rows))]);
  });
}

export function sliceInputs(inputs: NamedTensors, start: number, end: number): NamedTensors {
  return mapTensors(inputs, (tensor) => (tensor.shape.length === 0 ? tensor : sliceRows(tensor, start, end)));
}
