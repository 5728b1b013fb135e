/** Compares a model at `precision: fp16` with itself at full precision. */
import { kindOf, messageOf, quote } from '../../contracts/errors.ts';
import type { TensorModel } from '../backends/backend.ts';
import { isFloat } from '../tensor/dtype.ts';
import { packTensors } from '../tensor/pack.ts';
import { sampleInputs } from '../tensor/sample.ts';
import type { Signature } from '../tensor/signature.ts';
import { distance, type NamedTensors, type Tensor } from '../tensor/tensor.ts';
import type { Task } from './call.ts';
import { misfit } from './processing/step.ts';
import { runnerOf, runTrial } from './row-probe.ts';

const MADE_UP_CALLS = 16;
/** The most that any float may differ, as a share of the largest in its output. */
const FLOAT_TOLERANCE = 0.02;
/** The share of ids, labels and the like that may differ over all the calls. Made-up inputs give near ties. */
const DISCRETE_TOLERANCE = 0.1;

export interface Answer {
  readonly signature: string;
  readonly inputs: NamedTensors;
  readonly outputs: NamedTensors;
}

/** What a model answers to the calls that its load made, such as its warm-up requests, and to made-up ones. */
export async function recordAnswers(model: TensorModel, made: readonly Task[]): Promise<Answer[]> {
  const calls = made.map(({ signature, inputs }) => ({ signature, inputs }));
  for (const signature of model.signatures.values()) {
    if (signature.unsupported !== undefined || signature.statefulOp !== undefined || signature.runsUserCode)
      continue;
    const trial = await runTrial(signature, runnerOf(model, signature), true).catch(() => {});
    for (let seed = 0; trial !== undefined && seed < MADE_UP_CALLS; seed++) {
      calls.push({ signature, inputs: sampleInputs(signature, 1, { ...trial.options, seed }) });
    }
  }

  const answers: Answer[] = [];
  for (const { signature, inputs } of calls) {
    const outputs = await runnerOf(model, signature)(inputs).catch(() => undefined);
    if (outputs !== undefined)
      answers.push({ signature: signature.name, inputs, outputs: packTensors(outputs).tensors });
  }
  if (answers.length > 0) return answers;
  throw refusal('it cannot be checked, since the model changes state or refuses made-up inputs');
}

/** Rejects unless the model gives nearly these answers. Returns the greatest distance of any of its floats. */
export async function checkAnswers(model: TensorModel, answers: readonly Answer[]): Promise<number> {
  const distances = new Map<string, { readonly floats: boolean; readonly each: number[] }>();
  for (const { signature, inputs, outputs } of answers) {
    const run = runnerOf(model, model.signatures.get(signature) as Signature);
    const actual = await run(inputs).catch((cause) => {
      throw kindOf(cause) === 'busy' ? cause : refusal(`the model fails at it (${messageOf(cause)})`, cause);
    });
    for (const [name, expected] of outputs) {
      const output = `output ${quote(name)} of signature ${quote(signature)}`;
      if (!distances.has(output)) distances.set(output, { floats: isFloat(expected.dtype), each: [] });
      distances.get(output)?.each.push(distance(expected, actual.get(name) as Tensor));
    }
  }

  let greatest = 0;
  for (const [output, { floats, each }] of distances) {
    const found = floats ? Math.max(...each) : each.reduce((sum, one) => sum + one) / each.length;
    const allowed = floats ? FLOAT_TOLERANCE : DISCRETE_TOLERANCE;
    if (floats) greatest = Math.max(greatest, found);
    if (found <= allowed) continue;
    if (found === Infinity) throw refusal(`${output} overflows at it, or changes its shape`);
    const by = floats ? `by ${percent(found)} of its largest value` : `in ${percent(found)} of its elements`;
    throw refusal(`${output} then differs from float32's ${by}, and ${percent(allowed)} is allowed`);
  }
  return greatest;
}

export function percent(share: number): string {
  return `${Number((100 * share).toPrecision(2))}%`;
}

function refusal(problem: string, cause?: unknown): Error {
  return misfit(`precision is fp16, but ${problem}. Remove the setting.`, { cause });
}
