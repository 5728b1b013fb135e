import { quote } from '../../contracts/errors.ts';
import type { NumberArray } from '../tensor/dtype.ts';
import { numbersOf } from '../tensor/half.ts';
import type { Signature } from '../tensor/signature.ts';
import { formatShape, type NamedTensors, type NumericTensor, sameShape } from '../tensor/tensor.ts';
import type { EmbeddingStep } from './settings.ts';
import { chooseOutput, misfit, type OutputStep, type Piece } from './step.ts';

const USUAL_NAMES = ['sentence_embedding', 'last_hidden_state', 'token_embeddings', 'sequence_output'];

/** Gives one vector a row. Tokens that the input `maskName` marks as padding play no part. */
export function embeddingOutput(
  signature: Signature,
  { output, pooling, normalize = true }: EmbeddingStep,
  maskName: string | undefined,
): OutputStep {
  // Whoever sets the pooling means the tokens, not a vector that the model has pooled already.
  const source = chooseOutput(signature, 'embedding', output, USUAL_NAMES.slice(pooling ? 1 : 0));

  function finish(tensor: NumericTensor, { inputs }: Omit<Piece, 'rows'>): NamedTensors {
    const { shape } = tensor;
    if (shape.length !== 2 && shape.length !== 3) {
      throw misfit(
        `embedding needs [batch,size] or [batch,tokens,size], but output ${quote(source.name)} is ${formatShape(shape)}.`,
      );
    }
    const [rows = 0, tokens = 1, size = 0] = shape.length === 3 ? shape : [shape[0], 1, shape[1]];
    const mask = inputs.get(maskName ?? '') as NumericTensor | undefined;
    const attended = mask && sameShape(mask.shape, [rows, tokens]) ? numbersOf(mask) : undefined;
    const values = numbersOf(tensor);
    const data = new Float32Array(rows * size);
    for (let row = 0; row < rows; row++) {
      const vectors: NumberArray[] = [];
      for (let at = row * tokens; at < (row + 1) * tokens; at++) {
        if (attended?.[at] !== 0) vectors.push(values.subarray(at * size, (at + 1) * size));
      }
      const pooled = pool(vectors, size, pooling);
      const length = normalize ? lengthOf(pooled) || 1 : 1;
      for (let at = 0; at < size; at++) data[row * size + at] = (pooled[at] as number) / length;
    }
    return new Map([['embedding', { dtype: 'float32', shape: [rows, size], data }]]);
  }

  const shape = [-1, source.shape?.at(-1) ?? -1];
  return { reads: source.name, outputs: [{ name: 'embedding', dtype: 'float32', shape }], finish };
}

function pool(vectors: NumberArray[], size: number, pooling: EmbeddingStep['pooling']): Float64Array {
  const pooled = new Float64Array(size);
  pooled.set(vectors.at(pooling === 'last' ? -1 : 0) ?? []);
  if (pooling === 'cls' || pooling === 'last') return pooled;
  for (const vector of vectors.slice(1)) (pooling === 'max' ? keepGreater : addTo)(pooled, vector);
  if (pooling !== 'max') for (let at = 0; at < size; at++) (pooled[at] as number) /= vectors.length || 1;
  return pooled;
}

function addTo(sums: Float64Array, vector: NumberArray): void {
  for (let at = 0; at < sums.length; at++) (sums[at] as number) += vector[at] as number;
}

function keepGreater(greatest: Float64Array, vector: NumberArray): void {
  for (let at = 0; at < greatest.length; at++)
    greatest[at] = Math.max(greatest[at] as number, vector[at] as number);
}

function lengthOf(vector: Float64Array): number {
  let squares = 0;
  for (const value of vector) squares += value * value;
  return Math.sqrt(squares);
}
