import { quote } from '../../../contracts/errors.ts';
import type { ScoreStep } from '../../config/processing-config.ts';
import type { Signature } from '../../tensor/signature.ts';
import { formatShape, type NamedTensors, numbersOf } from '../../tensor/tensor.ts';
import { activate } from './classes-output.ts';
import { chooseOutput, misfit, type OutputStep, type StepTensors } from './step.ts';

/** Gives one number a row, as a reranker does. */
export function scoreOutput(signature: Signature, { output, activation }: ScoreStep): OutputStep {
  const source = chooseOutput(signature, 'score', output, ['scores', 'logits']);

  function finish([tensor]: StepTensors): NamedTensors {
    const [rows = 1] = tensor.shape;
    if (tensor.data.length !== rows) {
      const has = `output ${quote(source.name)} is ${formatShape(tensor.shape)}`;
      throw misfit(`score needs one number a row, but ${has}. For a score for each class, use classes.`);
    }
    const data = Float32Array.from(activate(Float64Array.from(numbersOf(tensor)), activation));
    return new Map([['score', { dtype: 'float32', shape: [rows], data }]]);
  }

  const outputs = [{ name: 'score', dtype: 'float32', shape: [-1] }] as const;
  return { gives: 'score', reads: [source.name], outputs, finish };
}
