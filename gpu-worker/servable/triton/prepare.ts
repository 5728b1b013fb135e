import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { isOnGpu } from '../../backends/backend.ts';
import { fromConfigType, toConfigType } from '../../config/triton/data-types.ts';
import type { ConfigMessage } from '../../config/triton/triton-config.ts';
import type { Logger } from '../../platform/log.ts';
import { formatSpecs, type Signature } from '../../tensor/signature.ts';
import { formatShape, type Shape } from '../../tensor/tensor.ts';
import { chooseSignature } from '../choose-signature.ts';
import type { Servable } from '../servable.ts';
import { contractOf, trustedShape, writtenModelDims } from './contract.ts';
import { miscounted, readLabels } from './labels.ts';
import { type ReadModelFile, warmUp } from './warm-up.ts';

export interface PrepareOptions {
  readonly log: Logger;
  readonly readFile: ReadModelFile;
}

/**
 * Finishes the load of a model that has a `config.pbtxt`: checks the file against the model, reads its labels,
 * warms it up, and logs each setting that has no effect. If this rejects, the caller closes the servable.
 */
export async function withTritonConfig(
  servable: Servable,
  { log, readFile }: PrepareOptions,
): Promise<Servable> {
  const { triton } = servable.config;
  if (triton === undefined) return servable;
  const { message } = triton;
  const signature = chooseSignature(servable);
  checkAgainstModel(message, signature, contractOf(servable).batched);

  const ownLabels = await readLabels(message, readFile);
  const labels = { ...servable.model.labels, ...ownLabels };
  await warmUp(servable, message.model_warmup ?? [], readFile);
  const notes = [
    ...triton.ignored,
    ...ignoredForModel(message, signature, servable.model.device),
    ...miscounted(ownLabels, contractOf(servable)),
  ];
  for (const note of notes) log.warn(`${servable.name}/config.pbtxt: ${note}`);
  return { ...servable, config: { ...servable.config, triton: { ...triton, labels } } };
}

function checkAgainstModel(message: ConfigMessage, signature: Signature, batched: boolean): void {
  for (const side of ['input', 'output'] as const) {
    const specs = [...signature[`${side}s`], ...(side === 'input' ? (signature.optionalInputs ?? []) : [])];
    for (const written of message[side] ?? []) {
      const refuse = (problem: string): TensorlaneError =>
        new TensorlaneError('invalid', `config.pbtxt: model ${side} '${written.name}' ${problem}`);
      const spec = specs.find(({ name }) => name === written.name);
      const dtype = fromConfigType(written.data_type);
      if (spec === undefined) {
        const untyped = dtype === undefined ? "must specify 'data_type', and " : '';
        throw refuse(`${untyped}is not in the model, whose ${side}s are ${formatSpecs(specs)}`);
      }
      if (dtype !== undefined && dtype !== spec.dtype) {
        throw refuse(
          `has data_type ${written.data_type}, but in the model it is ${toConfigType(spec.dtype)}`,
        );
      }
      const dims = writtenModelDims(written);
      const declared = trustedShape(signature, spec);
      if (dims === undefined || declared === undefined) continue;
      const shape = batched ? [-1, ...dims] : dims;
      if (agree(shape, declared)) continue;
      const rule = batched
        ? 'With max_batch_size above 0, dims leave out the first dimension'
        : 'With max_batch_size 0, dims are the whole shape';
      throw refuse(
        `comes to shape ${formatShape(shape)}, but in the model it is ${formatShape(declared)}. ${rule}`,
      );
    }
  }
}

function agree(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((size, axis) => size === -1 || b[axis] === -1 || size === b[axis]);
}

/** The settings whose effect depends on the model and the machine. */
function ignoredForModel(
  { input = [], instance_group = [] }: ConfigMessage,
  signature: Signature,
  device: string,
): string[] {
  const notes = input
    .filter(
      ({ name, optional }) =>
        optional && signature.inputs.some((spec) => spec.name === name && !spec.defaultValue),
    )
    .map(({ name = '' }) => `input.optional has no effect here: the model has no default for ${quote(name)}`);
  const otherKind = isOnGpu({ device }) ? 'KIND_CPU' : 'KIND_GPU';
  if (instance_group.some(({ kind }) => kind === otherKind)) {
    notes.push(`instance_group.kind ${otherKind} has no effect here: the model runs on the ${device}`);
  }
  return notes;
}
