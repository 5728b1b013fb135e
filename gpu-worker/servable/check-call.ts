import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { ServingConfig } from '../config/serving-config.ts';
import { isFloat } from '../tensor/dtype.ts';
import { formatSpecs, type IntegerRange, type Signature, withInputsNamed } from '../tensor/signature.ts';
import { formatShape, type NamedTensors, type NumericTensor, type Tensor } from '../tensor/tensor.ts';

/** Checks names and types, and fills in defaults. Shapes are left to the graph: real exports misstate them. */
export function checkInputs(signature: Signature, given: NamedTensors): NamedTensors {
  const usual = signature.inputs;
  if (given.size === usual.length && usual.every(({ name, dtype }) => given.get(name)?.dtype === dtype))
    return given;

  const specs = withInputsNamed(signature, given.keys()).inputs;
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

/** For each signature that has any, the ranges of its inputs. The owner's go over those that the graph showed. */
export function rangesOf(
  signatures: readonly Signature[],
  { inputRanges = {} }: ServingConfig,
): ReadonlyMap<string, ReadonlyMap<string, IntegerRange>> {
  const integerInputs = ({ inputs }: Signature): string[] =>
    inputs
      .filter(({ dtype }) => dtype !== 'string' && dtype !== 'bool' && !isFloat(dtype))
      .map(({ name }) => name);
  const known = new Set(signatures.flatMap(integerInputs));
  const unknown = Object.keys(inputRanges).filter((name) => !known.has(name));
  if (unknown.length > 0) {
    const message = `model.yaml: input_ranges names ${quoteAll(unknown)}, but the model's integer inputs are ${quoteAll(known)}.`;
    throw new TensorlaneError('precondition', message);
  }
  return new Map(
    signatures.flatMap((signature) => {
      const own = integerInputs(signature);
      const ranges = [...(signature.inputRanges ?? []), ...Object.entries(inputRanges)].filter(([name]) =>
        own.includes(name),
      );
      return ranges.length > 0 ? [[signature.name, new Map(ranges)]] : [];
    }),
  );
}

export function checkRanges(ranges: ReadonlyMap<string, IntegerRange>, inputs: NamedTensors): void {
  for (const [name, [least, greatest]] of ranges) {
    const { data } = inputs.get(name) as NumericTensor;
    for (let index = 0; index < data.length; index++) {
      const value = data[index] as number | bigint;
      if (value >= least && value <= greatest) continue;
      throw new TensorlaneError(
        'invalid',
        `input ${quote(name)} holds ${value} at element ${index}, but the model takes ${least} to ${greatest} there.`,
      );
    }
  }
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
