/**
 * A plain record has one bare value for an input declared `[-1,1]`. Some graphs need the declared axis. Others take
 * bare values and answer in kind, as TensorFlow Serving's `half_plus_two` does, and only a run tells them apart.
 */
import { kindOf } from '../../contracts/errors.ts';
import { type Signature, type TensorSpec, withInputsNamed } from './signature.ts';
import { mapTensors, type NamedTensors, type Tensor } from './tensor.ts';
import { instanceSize } from './values.ts';

/** The signatures that have refused bare values, and then taken them in the declared shape. */
const needAxes = new WeakSet<Signature>();

/** Runs the inputs as they are. If the graph refuses bare values among them, runs them in the declared shapes. */
export function runWithBareValues(
  signature: Signature,
  given: NamedTensors,
  run: (inputs: NamedTensors) => Promise<NamedTensors>,
): Promise<NamedTensors> {
  const inputs = withNeededAxes(signature, given);
  if (signature.takesDetails)
    return runAsDeclared(signature, withAxes(bareInputs(signature, inputs), inputs), run);
  const bare = bareInputs(signature, inputs);
  if (bare.length === 0 || signature.statefulOp !== undefined) return run(inputs);
  return run(inputs).catch(async (error: unknown) => {
    if (kindOf(error) !== 'invalid') throw error;
    const outputs = await run(withAxes(bare, inputs));
    needAxes.add(signature);
    return outputs;
  });
}

/**
 * A Triton model in Python takes exactly the shapes of its config, and is not run twice to find that out. If those have
 * no dimension for rows, a single record is its whole input.
 */
async function runAsDeclared(
  signature: Signature,
  inputs: NamedTensors,
  run: (inputs: NamedTensors) => Promise<NamedTensors>,
): Promise<NamedTensors> {
  const specs = withInputsNamed(signature, inputs.keys()).inputs;
  const isRecord = ({ shape }: Tensor, name: string): boolean =>
    shape[0] === 1 && specs.some((spec) => spec.name === name && spec.shape?.length === shape.length - 1);
  if (![...inputs].some(([name, tensor]) => isRecord(tensor, name))) return run(inputs);
  const outputs = await run(
    mapTensors(inputs, (tensor, name) =>
      isRecord(tensor, name) ? { ...tensor, shape: tensor.shape.slice(1) } : tensor,
    ),
  );
  return mapTensors(outputs, (tensor) => ({ ...tensor, shape: [1, ...tensor.shape] }));
}

/** Gives bare values their axes where that is known to be needed. */
export function withNeededAxes(signature: Signature, inputs: NamedTensors): NamedTensors {
  const bare = bareInputs(signature, inputs);
  if (bare.length === 0) return inputs;
  if (needAxes.has(signature)) return withAxes(bare, inputs);
  // Beside a matrix, bare values would be broadcast across the rows with no error. An input that is also an output, such as a key, is left as it is.
  const computed = bare.filter(({ name }) => !signature.outputs.some((output) => output.name === name));
  return [...inputs.values()].some(({ shape }) => shape.length > 1) ? withAxes(computed, inputs) : inputs;
}

function bareInputs(signature: Signature, inputs: NamedTensors): TensorSpec[] {
  const isBare = ({ name }: TensorSpec): boolean => (inputs.get(name)?.shape.length ?? 2) < 2;
  return signature.inputs.filter(
    (spec) => isBare(spec) && (spec.shape?.length ?? 0) > 1 && instanceSize(spec) === 1,
  );
}

function withAxes(specs: readonly TensorSpec[], inputs: NamedTensors): NamedTensors {
  const fitted = new Map(inputs);
  for (const { name, shape = [] } of specs) {
    const tensor = inputs.get(name);
    if (tensor) fitted.set(name, { ...tensor, shape: shape.with(0, tensor.data.length) });
  }
  return fitted;
}
