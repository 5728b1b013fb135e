import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { formatSpecs, type Signature } from '../tensor/signature.ts';
import { formatShape, type NamedTensors, type Tensor } from '../tensor/tensor.ts';

/** Checks names and types, and fills in defaults. Shapes are left to the graph: real exports misstate them. */
export function checkInputs(signature: Signature, given: NamedTensors): NamedTensors {
  const specs = signature.inputs;
  if (given.size === specs.length && specs.every(({ name, dtype }) => given.get(name)?.dtype === dtype))
    return given;

  const refuse = (problem: string): TensorlaneError =>
    new TensorlaneError(
      'invalid',
      `${problem}. Signature ${quote(signature.name)} takes ${formatSpecs(specs)}.`,
    );
  const extra = [...given.keys()].filter((name) => !specs.some((spec) => spec.name === name));
  if (extra.length > 0)
    throw refuse(`input size does not match signature: it has no input ${quoteAll(extra)}`);

  const inputs = new Map<string, Tensor>();
  for (const { name, dtype, defaultValue } of specs) {
    const tensor = given.get(name) ?? defaultValue;
    if (tensor === undefined) throw refuse(`input size does not match signature: ${quote(name)} is missing`);
    if (tensor.dtype !== dtype) throw refuse(`input ${quote(name)} is ${tensor.dtype}, not ${dtype}`);
    inputs.set(name, tensor);
  }
  return inputs;
}

export function checkOutputs(signature: Signature, names: readonly string[]): readonly string[] {
  const known = signature.outputs.map((spec) => spec.name);
  names.forEach((name, index) => {
    if (names.indexOf(name) < index)
      throw new TensorlaneError('invalid', `output ${quote(name)} is asked for twice.`);
    if (known.includes(name)) return;
    throw new TensorlaneError(
      'invalid',
      `output ${quote(name)} is not in signature ${quote(signature.name)}, which gives ${quoteAll(known)}.`,
    );
  });
  return names;
}

/** After the graph has refused a call: the first input whose shape is not the declared one, in words. */
export function describeMisfit(
  signature: Signature,
  inputs: NamedTensors,
  modelName: string,
): string | undefined {
  for (const { name, shape: declared } of signature.inputs) {
    const { shape } = inputs.get(name) as Tensor;
    if (declared === undefined) continue;
    if (shape.length === declared.length && declared.every((size, axis) => size < 0 || size === shape[axis]))
      continue;
    const each = declared[0] === -1 && shape.length > 1;
    const rows = each
      ? ` (each instance ${formatShape(shape.slice(1))}, not ${formatShape(declared.slice(1))})`
      : '';
    return `input ${quote(name)} has shape ${formatShape(shape)}, but ${modelName} takes ${formatShape(declared)}${rows}.`;
  }
  return undefined;
}
