/** Pads texts to one length for a run, and keeps that from showing in any answer. */
import { quote } from '../../../contracts/errors.ts';
import { ARRAY_TYPES, isFloat, isHalf, type NumericDType } from '../../tensor/dtype.ts';
import { cropTensor, stackRows } from '../../tensor/ragged.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import { distance, mapTensors, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import type { Span } from './step.ts';
import type { Filler } from './text-config.ts';
import type { Encoding } from './tokens.ts';

/** How far padding may move an answer by rounding alone, in float32 and in the shorter floats that a GPU may use. */
const ROUNDING = { single: 1e-3, half: 0.03 } as const;

/** The model's inputs that a tokenizer fills. */
export interface TokenInputs {
  readonly ids: TensorSpec;
  readonly mask?: TensorSpec;
  readonly types?: TensorSpec;
}

/** For each output, the axes that have an entry for each token. */
export type TokenAxes = ReadonlyMap<string, readonly number[]>;

export function padTexts(
  rows: readonly Pick<Encoding, 'ids' | 'types'>[],
  length: number,
  { ids, mask, types }: TokenInputs,
  filler: Filler,
): { inputs: NamedTensors; spans: Span[] } {
  const spans = rows.map(({ ids: { length: count } }) =>
    filler.side === 'left' ? { start: length - count, end: length } : { start: 0, end: count },
  );

  const inputs = new Map<string, Tensor>();
  function add(spec: TensorSpec, fill: number, valueAt: (row: number, token: number) => number): void {
    const dtype = spec.dtype as NumericDType;
    const data = new ARRAY_TYPES[dtype](rows.length * length);
    const store = dtype === 'int64' || dtype === 'uint64' ? BigInt : Number;
    for (const [row, { start, end }] of spans.entries()) {
      for (let at = 0; at < length; at++)
        data[row * length + at] = store(at >= start && at < end ? valueAt(row, at - start) : fill);
    }
    inputs.set(spec.name, { dtype, shape: [rows.length, length], data });
  }

  add(ids, filler.id, (row, token) => rows[row]?.ids[token] as number);
  if (mask) add(mask, 0, () => 1);
  if (types) add(types, filler.type, (row, token) => rows[row]?.types[token] as number);
  return { inputs, spans };
}

/** Takes the padding's entries out of a run's outputs, which may leave them ragged. */
export function unpad(outputs: NamedTensors, spans: readonly Span[], tokenAxes: TokenAxes): NamedTensors {
  return mapTensors(outputs, (tensor, name) => {
    const axes = tokenAxes.get(name) ?? [];
    if (axes.length === 0) return tensor;
    const rows = spans.map(({ start, end }, row) => {
      const corner = tensor.shape.map((_, axis) => (axes.includes(axis) ? start : 0));
      const shape = tensor.shape.map((size, axis) => (axes.includes(axis) ? end - start : size));
      return cropTensor(tensor, corner.with(0, row), shape.with(0, 1));
    });
    return stackRows(rows);
  });
}

/** One text of `count` tokens, padded to `length`, in each row of a run. */
interface PaddingTrial {
  readonly spans: readonly Span[];
  readonly count: number;
  readonly length: number;
  readonly onGpu: boolean;
}

/**
 * Compares the model's answers to a text, bare and padded. A mask does not always hide padding: a graph
 * may average over it, or count positions from it. Gives the token axes if it is hidden, or else how it shows.
 */
export function comparePadded(
  bare: NamedTensors,
  padded: NamedTensors,
  { spans, count, length, onGpu }: PaddingTrial,
): { readonly tokenAxes: TokenAxes } | { readonly shows: string } {
  const tokenAxes = new Map(
    [...padded].map(([name, { shape }]) => {
      const followsText = (axis: number): boolean =>
        axis > 0 && shape[axis] === length && bare.get(name)?.shape[axis] === count;
      return [name, [...shape.keys()].filter(followsText)];
    }),
  );
  for (const [name, tensor] of unpad(padded, spans, tokenAxes)) {
    const alone = bare.get(name) as Tensor;
    const rounding = onGpu || isHalf(alone.dtype) ? ROUNDING.half : ROUNDING.single;
    if (distance(alone, tensor) > (isFloat(alone.dtype) ? rounding : 0))
      return { shows: `padding changes output ${quote(name)}` };
  }
  return { tokenAxes };
}
