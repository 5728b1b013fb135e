import { kindOf, messageOf } from '../../../contracts/errors.ts';
import type { SignatureDocs } from '../../../contracts/openapi/model-docs.ts';
import { exampleInputs } from '../../servable/example.ts';
import type { Servable } from '../../servable/servable.ts';
import { runWithBareValues } from '../../tensor/bare-values.ts';
import { samplePng } from '../../tensor/images/write-png.ts';
import { type SampleOptions, sampleInputs } from '../../tensor/sample.ts';
import { isSharedInput, type Signature } from '../../tensor/signature.ts';
import {
  elementCount,
  mapTensors,
  type NamedTensors,
  type Shape,
  type Tensor,
  zeros,
} from '../../tensor/tensor.ts';
import { writeExample, writeReply } from './example-body.ts';

/** An example is written out in full, at two bytes or more an element. */
const MAX_EXAMPLE_ELEMENTS = 2 ** 21;
/** Larger tensors are all zeros, which are short to write. */
const MAX_VARIED_ELEMENTS = 64;

const USUAL_SIZES = [1, 16, 32, 224];
const USUAL_SHAPES: readonly Shape[] = [[1, 1], [1, -1], [], [1, 224, 224, 3], [1, 3, 224, 224]];
const SENTENCES = ['How long does delivery take?', 'Most orders arrive within three days.'];
const NO_EXAMPLE =
  'Its code is never given made-up inputs. To have a request tried, list some instances under "example" in model.yaml.';

interface Candidate {
  readonly inputs: NamedTensors;
  readonly takes?: Signature['takes'];
}

interface Guess extends SampleOptions {
  readonly rows?: number;
  /** For inputs whose declared shape says nothing. */
  readonly shape?: Shape;
  readonly images?: boolean;
}

interface Finding extends Pick<SignatureDocs, 'example' | 'problem' | 'takes'> {
  readonly inputs?: NamedTensors;
  readonly outputs?: NamedTensors;
}

/** Tries made-up inputs until the model answers one. Declared shapes alone often mislead. */
export async function findExample(
  servable: Servable,
  signature: Signature,
  isDefault: boolean,
): Promise<Finding> {
  if (signature.unsupported !== undefined) return { problem: signature.unsupported };
  const [instance] = servable.config.example ?? [];
  if (isDefault && instance !== undefined) return tryOwnExample(servable, signature, instance);
  if (signature.takes === 'json') return { problem: NO_EXAMPLE, takes: 'json' };
  const refusals: string[] = [];
  for await (const { inputs, takes } of candidatesFor(signature, refusals)) {
    try {
      const outputs =
        signature.statefulOp === undefined && !signature.runsUserCode
          ? await servable.infer({ signature, inputs, priority: 'background' })
          : undefined;
      const problem = signature.runsUserCode ? NO_EXAMPLE : undefined;
      return {
        example: writeExample(signature, isDefault, inputs, outputs),
        problem,
        takes,
        inputs,
        outputs,
      };
    } catch (error) {
      // These errors say nothing of the inputs, so they must not be stored as a refusal of them.
      if (kindOf(error) === 'busy' || kindOf(error) === 'unavailable') throw error;
      refusals.push(messageOf(error));
    }
  }
  const problem =
    refusals.length === 0
      ? `Its inputs have over ${MAX_EXAMPLE_ELEMENTS} elements, too many to write out.`
      : `The model refused every made-up input, first with: ${refusals[0]}`;
  return { problem, takes: signature.takes };
}

/** The first instance of the `example` in model.yaml, which the model has answered at its load. */
async function tryOwnExample(servable: Servable, signature: Signature, instance: string): Promise<Finding> {
  const inputs = exampleInputs(signature, servable.config, instance);
  const run = (given: NamedTensors): Promise<NamedTensors> =>
    servable.infer({ signature, inputs: given, priority: 'background' });
  const outputs =
    signature.statefulOp === undefined ? await runWithBareValues(signature, inputs, run) : undefined;
  const inRows = outputs && [...outputs.values()].every(({ shape }) => shape[0] === 1);
  const reply = inRows ? writeReply(outputs, 1) : undefined;
  const body = `{"instances":[${instance}]}`;
  return {
    example: { body, form: 'instances', tried: outputs !== undefined, reply },
    takes: signature.takes,
    outputs,
  };
}

/**
 * Inputs that a signature might accept, likeliest first. `refusals` grows as they are tried: where a graph
 * wants a size that its signature does not declare, the refusal usually names it.
 */
async function* candidatesFor(signature: Signature, refusals: readonly string[]): AsyncGenerator<Candidate> {
  if (signature.inputs.some(({ exampleBase64 }) => exampleBase64)) {
    yield { inputs: sampleInputs(signature), takes: signature.takes };
    return;
  }
  const image = await samplePng(signature.takes === 'image' ? 32 : 8);
  const seen = new Set<string>();
  for (const guess of guesses(signature, refusals)) {
    const shaped = withShapes(signature, guess);
    const shapes = shaped.inputs.map(({ shape = [] }) => shape);
    const key = JSON.stringify([shapes, guess.images, guess.strings, guess.greatestInteger]);
    if (seen.has(key) || shapes.reduce((sum, shape) => sum + elementCount(shape), 0) > MAX_EXAMPLE_ELEMENTS)
      continue;
    seen.add(key);

    const takes = signature.takes ?? takenAs(signature, guess);
    const elements =
      takes === 'image' ? [image] : signature.takes && SENTENCES.map((text) => Buffer.from(text));
    let strings = 0;
    const fill = (tensor: Tensor): Tensor => {
      const { dtype, shape, data } = tensor;
      if (dtype !== 'string') return data.length > MAX_VARIED_ELEMENTS ? zeros(dtype, shape) : tensor;
      const element = elements?.[strings++ % elements.length];
      return element ? { dtype, shape, data: new Array(data.length).fill(element) } : tensor;
    };
    yield { inputs: mapTensors(sampleInputs(shaped, 1, guess), fill), takes };
  }
}

function* guesses(signature: Signature, refusals: readonly string[]): Generator<Guess> {
  const { inputs, outputs, parsesExamples, statefulOp } = signature;
  const hasStrings = inputs.some(({ dtype }) => dtype === 'string');
  // A signature that changes state is never run, so its example must not assume that it takes several rows.
  if (statefulOp !== undefined && outputs.every(({ shape }) => shape?.length === 0)) yield { shape: [] };
  yield {};
  if (hasStrings) yield { strings: 'digits' };
  if (hasStrings && !parsesExamples) yield { images: true };
  yield { greatestInteger: 0 };
  for (const shape of USUAL_SHAPES.slice(0, 3)) yield { shape };
  const named = refusals.join(' ').match(/(?<![\w.:/])[1-9]\d{0,5}(?![\w/])/g) ?? [];
  for (const size of [...new Set(named)].slice(0, 6).map(Number)) {
    yield { freeSize: size, shape: [1, size] };
    yield { rows: size };
  }
  for (const freeSize of USUAL_SIZES) yield { freeSize };
  for (const shape of USUAL_SHAPES.slice(3)) yield { shape };
  yield { rows: 2, freeSize: 2 };
}

/** The signature with every size settled. */
function withShapes(signature: Signature, guess: Guess): Signature {
  const { rows = 1, freeSize = 4, shape: guessed = [-1] } = guess;
  const inputs = signature.inputs.map((spec) => {
    const known = spec.shape?.length || isSharedInput(signature, spec) ? (spec.shape as Shape) : guessed;
    return { ...spec, shape: known.map((size, axis) => (size >= 0 ? size : axis === 0 ? rows : freeSize)) };
  });
  return { ...signature, inputs };
}

/** What a model that itself takes one string a row turns out to read. */
function takenAs({ inputs: [only, another], parsesExamples }: Signature, guess: Guess): Candidate['takes'] {
  if (only?.dtype !== 'string' || another || parsesExamples || (only.shape?.length ?? 1) !== 1)
    return undefined;
  return guess.images ? 'image' : guess.strings === undefined ? 'text' : undefined;
}
