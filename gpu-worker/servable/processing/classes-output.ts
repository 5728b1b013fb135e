import { quote } from '../../../contracts/errors.ts';
import type { ClassesStep } from '../../config/processing-config.ts';
import type { NumberArray } from '../../tensor/dtype.ts';
import type { Signature, TensorSpec } from '../../tensor/signature.ts';
import { formatShape, type NamedTensors, numbersOf, type Tensor } from '../../tensor/tensor.ts';
import { readClassNames } from './model-files.ts';
import { chooseOutput, misfit, type OutputStep, type ReadModelFile, type StepTensors } from './step.ts';

const BEST_OUTPUTS: readonly TensorSpec[] = [
  { name: 'label', dtype: 'string', shape: [-1] },
  { name: 'score', dtype: 'float32', shape: [-1] },
];

/** Gives each row's best classes by name, with their scores. */
export async function classesOutput(
  signature: Signature,
  { output, names: given, top = 5, best: givesBest, activation = 'none' }: ClassesStep,
  read: ReadModelFile,
): Promise<OutputStep> {
  const source = chooseOutput(signature, 'classes', output, ['probabilities', 'scores', 'logits']);
  const names = (await readClassNames(read, 'classes.names', given))?.map((name) => Buffer.from(name));

  function finish([tensor]: StepTensors): NamedTensors {
    const [rows = 1, ...rest] = tensor.shape;
    const width = rest.reduce((product, size) => product * size, 1);
    const has = `output ${quote(source.name)} is ${tensor.dtype} ${formatShape(tensor.shape)}`;
    if (rest.filter((size) => size > 1).length > 1 || (width === 1 && tensor.dtype.includes('int'))) {
      throw misfit(`classes needs a score for each class, but ${has}. Set classes.output to the scores.`);
    }
    // One score for two names is the probability of the second.
    const binary = width === 1 && names?.length === 2;
    if (names && names.length !== width && !binary) {
      throw misfit(
        `classes.names has ${names.length} names, but ${has}. Give one for each of its ${width} classes.`,
      );
    }

    const values = numbersOf(tensor);
    const count = Math.min(top, binary ? 2 : width);
    const classes: Uint8Array[] = [];
    const best = new Float32Array(rows * count);
    for (let row = 0; row < rows; row++) {
      let scores = activate(Float64Array.from(values.subarray(row * width, (row + 1) * width)), activation);
      if (binary) scores = Float64Array.of(1 - (scores[0] as number), scores[0] as number);
      for (const index of highest(scores, count)) {
        best[classes.length] = scores[index] as number;
        classes.push(names?.[index] ?? Buffer.from(String(index)));
      }
    }
    const isFirst = (_: unknown, at: number): boolean => at % count === 0;
    return new Map<string, Tensor>([
      ['label', { dtype: 'string', shape: [rows], data: classes.filter(isFirst) }],
      ['score', { dtype: 'float32', shape: [rows], data: best.filter(isFirst) }],
      ['classes', { dtype: 'string', shape: [rows, count], data: classes }],
      ['scores', { dtype: 'float32', shape: [rows, count], data: best }],
    ]);
  }

  const shape = [-1, names ? Math.min(top, names.length) : -1];
  const outputs: TensorSpec[] = [
    ...(givesBest ? BEST_OUTPUTS : []),
    { name: 'classes', dtype: 'string', shape },
    { name: 'scores', dtype: 'float32', shape },
  ];
  return { gives: 'classes', reads: [source.name], outputs, finish };
}

export function activate(scores: Float64Array, activation: ClassesStep['activation']): Float64Array {
  if (activation === 'sigmoid') return scores.map((logit) => 1 / (1 + Math.exp(-logit)));
  if (activation !== 'softmax') return scores;
  const greatest = scores.reduce((a, b) => Math.max(a, b), -Infinity);
  const powers = scores.map((logit) => Math.exp(logit - greatest));
  const total = powers.reduce((a, b) => a + b, 0);
  return powers.map((power) => power / total);
}

/** The likeliest of the first `count` classes, and its probability among all of them. */
export function bestClass(logits: NumberArray, count: number): { index: number; score: number } {
  const scores = activate(Float64Array.from(logits), 'softmax').subarray(0, count);
  const [index = 0] = highest(scores, 1);
  return { index, score: scores[index] as number };
}

/** The indexes of the `count` highest scores, best first. Of equals the earlier wins, and NaN comes last. */
function highest(scores: Float64Array, count: number): number[] {
  const keys = scores.map((score) => (Number.isNaN(score) ? -Infinity : score));
  const cutoff = keys.toSorted().at(-count) as number;
  const indexes: number[] = [];
  for (let index = 0; index < keys.length; index++)
    if ((keys[index] as number) >= cutoff) indexes.push(index);
  return indexes.sort((a, b) => (keys[b] as number) - (keys[a] as number) || a - b).slice(0, count);
}
