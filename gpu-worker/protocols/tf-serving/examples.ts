/** Classify and regress: the two calls whose input is a list of `tf.Example`. */
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { defaultSignature } from '../../servable/choose-signature.ts';
import type { InferenceCall, Servable } from '../../servable/servable.ts';
import { DEFAULT_SIGNATURE, formatSpecs, type Signature } from '../../tensor/signature.ts';
import {
  formatShape,
  type NamedTensors,
  type NumericTensor,
  type StringTensor,
} from '../../tensor/tensor.ts';

export type Method = 'classify' | 'regress';

export interface ExampleCall extends Pick<InferenceCall, 'signature' | 'signal' | 'uncounted'> {
  /** Serialized. */
  readonly examples: readonly Uint8Array[];
}

/** Each is [examples, classes]. A model gives one or both. */
export interface Classification {
  readonly classCount: number;
  readonly labels?: StringTensor;
  readonly scores?: NumericTensor;
}

const OUTPUTS = {
  classify: { classes: 'string', scores: 'float32' },
  regress: { outputs: 'float32' },
} as const;

export function exampleSignature(servable: Servable, method: Method, name?: string): Signature {
  const signature = name ? servable.signatures.get(name) : defaultSignature(servable);
  if (signature !== undefined && fits(signature, method)) return signature;

  const fitting = [...servable.signatures.values()]
    .filter((each) => fits(each, method))
    .map((each) => each.name);
  const problem =
    signature === undefined
      ? `No signature was found with the name: ${quote(name || DEFAULT_SIGNATURE).slice(1, -1)}.`
      : `Signature ${quote(signature.name)} takes ${formatSpecs(signature.inputs)} and gives ${formatSpecs(signature.outputs)}, ` +
        `but ${method} needs one string input, and outputs among ${quoteAll(Object.keys(OUTPUTS[method]))}.`;
  const remedy =
    fitting.length > 0 ? `Name one of ${quoteAll(fitting)} as "signature_name".` : 'Call predict instead.';
  throw invalid(`${problem} ${remedy}`);
}

export async function classify(servable: Servable, call: ExampleCall): Promise<Classification> {
  const outputs = await run(servable, 'classify', call);
  const shapes = [...outputs.values()].map(({ shape }) => shape);
  const classCount = shapes[0]?.[1] ?? 0;
  if (shapes.some((shape) => shape.join() !== `${call.examples.length},${classCount}`)) {
    throw invalid(
      `The model gave ${shapes.map(formatShape).join(' and ')}, but classify needs [${call.examples.length},classes].`,
    );
  }
  return {
    classCount,
    labels: outputs.get('classes') as StringTensor,
    scores: outputs.get('scores') as NumericTensor,
  };
}

/** One value for each example. */
export async function regress(servable: Servable, call: ExampleCall): Promise<NumericTensor> {
  const values = (await run(servable, 'regress', call)).get('outputs') as NumericTensor;
  const count = call.examples.length;
  if (values.shape[0] === count && values.data.length === count) return values;
  throw invalid(`The model gave ${formatShape(values.shape)}, but regress needs [${count}] or [${count},1].`);
}

function run(servable: Servable, method: Method, { examples, ...call }: ExampleCall): Promise<NamedTensors> {
  if (examples.length === 0) throw invalid('"examples" is missing or empty. Send at least one.');
  const input = call.signature.inputs[0]?.name as string;
  const inputs: NamedTensors = new Map([
    [input, { dtype: 'string', shape: [examples.length], data: examples }],
  ]);
  return servable.infer({ ...call, inputs, outputs: outputsFor(call.signature, method) });
}

function fits(signature: Signature, method: Method): boolean {
  const [input, second] = signature.inputs;
  return input?.dtype === 'string' && second === undefined && outputsFor(signature, method).length > 0;
}

function outputsFor({ outputs }: Signature, method: Method): string[] {
  const wanted: Readonly<Record<string, string>> = OUTPUTS[method];
  return outputs.filter(({ name, dtype }) => wanted[name] === dtype).map(({ name }) => name);
}
