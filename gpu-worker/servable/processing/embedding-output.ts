import { quote } from '../../../contracts/errors.ts';
import type { EmbeddingStep, Pooling } from '../../config/processing-config.ts';
import type { NumberArray } from '../../tensor/dtype.ts';
import type { Signature, TensorSpec } from '../../tensor/signature.ts';
import {
  formatShape,
  type NamedTensors,
  type NumericTensor,
  numbersOf,
  sameShape,
} from '../../tensor/tensor.ts';
import type { SentenceSettings } from './sentence-transformers.ts';
import { chooseOutput, misfit, type OutputStep, type Prepared, type StepTensors } from './step.ts';

const USUAL_NAMES = ['sentence_embedding', 'last_hidden_state', 'token_embeddings', 'sequence_output'];

/** Which tokens play no part in an embedding. */
interface Unpooled {
  /** The input that marks padding, where callers send tokens themselves. */
  readonly maskName: string | undefined;
  /** Whether the prompt's tokens are among them. */
  readonly skipsPrompt: boolean;
}

/** Gives one vector a row, as `model.yaml` says, or else the model's own files. `warn` hears what those ask in vain. */
export function embeddingOutput(
  signature: Signature,
  settings: EmbeddingStep,
  own: SentenceSettings,
  { maskName, skipsPrompt }: Unpooled,
  warn: (message: string) => void,
): OutputStep {
  // A `pooling` setting applies to the tokens' output, not to a vector that the model has pooled already.
  const usualNames = USUAL_NAMES.slice(settings.pooling ? 1 : 0);
  const source = chooseOutput(signature, 'embedding', settings.output, usualNames);
  const usualPoolings: readonly Pooling[] = own.poolings?.length === 1 ? own.poolings : ['mean'];
  const poolings = settings.pooling ? [settings.pooling].flat() : usualPoolings;
  const { normalize = own.normalize ?? true, dimensions = Infinity } = settings;
  const widthOf = (size: number): number => Math.min(dimensions, size * poolings.length);
  for (const message of unheeded(own, settings, source)) warn(message);

  function finish([tensor]: StepTensors, { inputs, spans, texts }: Prepared): NamedTensors {
    const { shape } = tensor;
    if (shape.length !== 2 && shape.length !== 3) {
      throw misfit(
        `embedding needs [batch,size] or [batch,tokens,size], but output ${quote(source.name)} is ${formatShape(shape)}.`,
      );
    }
    const [rows = 0, tokens = 1, size = 0] = shape.length === 3 ? shape : [shape[0], 1, shape[1]];
    const followsInput =
      shape.length === 3 && [...inputs.values()].some((input) => sameShape(input.shape, [rows, tokens]));
    const mask = inputs.get(maskName ?? '') as NumericTensor | undefined;
    const attended = mask && sameShape(mask.shape, [rows, tokens]) ? numbersOf(mask) : undefined;
    const values = numbersOf(tensor);
    const width = widthOf(size);
    const data = new Float32Array(rows * width);
    for (let row = 0; row < rows; row++) {
      const { start, end } = (followsInput && spans?.[row]) || { start: 0, end: tokens };
      const skipped = (followsInput && skipsPrompt && texts?.[row]?.promptTokens) || 0;
      const vectors: NumberArray[] = [];
      for (let at = row * tokens + start + skipped; at < row * tokens + end; at++) {
        if (attended?.[at] !== 0) vectors.push(values.subarray(at * size, (at + 1) * size));
      }
      const pooled = new Float64Array(size * poolings.length);
      for (const [index, pooling] of poolings.entries())
        pool(pooled.subarray(index * size, (index + 1) * size), vectors, pooling, skipped);
      const length = normalize ? lengthOf(pooled.subarray(0, width)) || 1 : 1;
      for (let at = 0; at < width; at++) data[row * width + at] = (pooled[at] as number) / length;
    }
    return new Map([['embedding', { dtype: 'float32', shape: [rows, width], data }]]);
  }

  const size = source.shape?.at(-1) ?? -1;
  const shape = [-1, size < 0 ? -1 : widthOf(size)];
  return {
    gives: 'embedding',
    reads: [source.name],
    outputs: [{ name: 'embedding', dtype: 'float32', shape }],
    finish,
  };
}

/** What would change the size of an embedding is never taken from the model's files: callers rely on that size. */
function* unheeded(own: SentenceSettings, settings: EmbeddingStep, source: TensorSpec): Generator<string> {
  if (own.dimensions !== undefined && settings.dimensions === undefined)
    yield `its truncate_dim is ignored. To follow it, set embedding.dimensions to ${own.dimensions}.`;
  if (source.shape?.length === 2) return;
  if (own.otherModules.length > 0) {
    yield `modules.json lists ${own.otherModules.join(', ')}, which Tensorlane does not compute, so embeddings differ from ` +
      "sentence-transformers'. Export the whole model, with its output sentence_embedding.";
  }
  if (settings.pooling !== undefined) return;
  if (own.missingPoolingFile !== undefined)
    yield `${quote(own.missingPoolingFile)} is missing, so mean pooling is used. Add it, or set embedding.pooling.`;
  if (own.poolings !== undefined && own.poolings.length > 1)
    yield `its poolings are ignored for the mean. To follow them, set embedding.pooling to [${own.poolings.join(', ')}].`;
}

/** Fills `pooled`, which holds zeros. `skipped` tokens came before the first of `vectors`. */
function pool(pooled: Float64Array, vectors: NumberArray[], pooling: Pooling, skipped: number): void {
  if (vectors.length === 0) return;
  if (pooling === 'cls' || pooling === 'last' || pooling === 'max') {
    pooled.set(vectors.at(pooling === 'last' ? -1 : 0) as NumberArray);
    if (pooling === 'max') for (const vector of vectors) keepGreater(pooled, vector);
    return;
  }
  const weights = vectors.map((_, at) => (pooling === 'weighted_mean' ? skipped + at + 1 : 1));
  const total = weights.reduce((sum, weight) => sum + weight);
  for (const [at, vector] of vectors.entries()) addTo(pooled, vector, weights[at] as number);
  const divisor = pooling === 'mean_sqrt_len' ? Math.sqrt(total) : total;
  for (let at = 0; at < pooled.length; at++) (pooled[at] as number) /= divisor;
}

function addTo(sums: Float64Array, vector: NumberArray, weight: number): void {
  for (let at = 0; at < sums.length; at++) (sums[at] as number) += (vector[at] as number) * weight;
}

function keepGreater(greatest: Float64Array, vector: NumberArray): void {
  for (let at = 0; at < greatest.length; at++)
    greatest[at] = Math.max(greatest[at] as number, vector[at] as number);
}

function lengthOf(vector: Float64Array): number {
  let squares = 0;
  for (let at = 0; at < vector.length; at++) squares += (vector[at] as number) ** 2;
  return Math.sqrt(squares);
}
