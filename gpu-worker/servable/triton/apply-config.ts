import { invalid, kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { isOnGpu, type TensorModel } from '../../backends/backend.ts';
import { fromConfigType, toConfigType } from '../../config/triton/data-types.ts';
import type { ConfigMessage } from '../../config/triton/triton-config.ts';
import { decodeLeniently } from '../../platform/decode-text.ts';
import type { Logger } from '../../platform/log.ts';
import { formatSpecs } from '../../tensor/signature.ts';
import { elementCount, formatShape, type Shape } from '../../tensor/tensor.ts';
import type { ModelInterface } from '../call.ts';
import { type Contract, contractOf, trustedShape, writtenModelDims } from './contract.ts';

/** Reads a file that `config.pbtxt` names, and rejects if there is none. */
export type ReadBeside = (path: string) => Promise<Uint8Array>;

/**
 * For a model that has a `config.pbtxt`: checks the file against the model, logs each setting that has no effect, and
 * gives the model's interface with its class labels.
 */
export async function applyTritonConfig(
  own: ModelInterface,
  model: TensorModel,
  readFile: ReadBeside,
  log: Logger,
): Promise<ModelInterface> {
  const { triton } = own.config;
  if (triton === undefined) return own;
  const { message } = triton;
  const contract = contractOf(own);
  checkAgainstModel(message, contract);

  const labels = await readLabels(message, readFile);
  const notes = [
    ...triton.ignored,
    ...ignoredForModel(message, contract, model.device),
    ...miscounted(labels, contract),
  ];
  for (const note of notes) log.warn(`${own.name}/config.pbtxt: ${note}`);
  return { ...own, config: { ...own.config, triton: { ...triton, labels: { ...model.labels, ...labels } } } };
}

function checkAgainstModel(message: ConfigMessage, { signature, batched }: Contract): void {
  for (const side of ['input', 'output'] as const) {
    const specs = [...signature[`${side}s`], ...(side === 'input' ? (signature.optionalInputs ?? []) : [])];
    for (const written of message[side] ?? []) {
      const refuse = (problem: string): Error =>
        invalid(`config.pbtxt: model ${side} '${written.name}' ${problem}`);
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
function ignoredForModel(message: ConfigMessage, { signature }: Contract, device: string): string[] {
  const { input = [], instance_group = [] } = message;
  const required = signature.inputs.filter((spec) => !spec.defaultValue).map(({ name }) => name);
  const notes = input
    .filter(({ name = '', optional }) => optional && required.includes(name))
    .map(({ name = '' }) => `input.optional has no effect here: the model has no default for ${quote(name)}`);
  const otherKind = isOnGpu({ device }) ? 'KIND_CPU' : 'KIND_GPU';
  if (instance_group.some(({ kind }) => kind === otherKind)) {
    notes.push(`instance_group.kind ${otherKind} has no effect here: the model runs on the ${device}`);
  }
  return notes;
}

type Labels = Readonly<Record<string, readonly string[]>>;

/** Each output's class names, from its `label_filename`. A blank line is a class with no name. */
async function readLabels({ output = [] }: ConfigMessage, readFile: ReadBeside): Promise<Labels> {
  const labels: [string, string[]][] = [];
  for (const { name = '', label_filename: file } of output) {
    if (!file) continue;
    try {
      const text = decodeLeniently(await readFile(file)).trimEnd();
      if (text.includes('\ufffd')) throw invalid('it is not UTF-8. Save it as UTF-8');
      labels.push([name, text ? text.split(/\r\n|\r|\n/).map((line) => line.trim()) : []]);
    } catch (cause) {
      const kind = kindOf(cause) === 'not-found' ? 'invalid' : kindOf(cause);
      const problem = `config.pbtxt: cannot read label_filename ${quote(file)}: ${messageOf(cause)}`;
      throw new TensorlaneError(kind, problem, { cause });
    }
  }
  return Object.fromEntries(labels);
}

/** A heading, or a "background" line that the model lacks, shifts every name by one. The count gives it away. */
function miscounted(labels: Labels, { outputs, batched }: Contract): string[] {
  return Object.entries(labels).flatMap(([output, { length }]) => {
    const row = outputs.find(({ name }) => name === output)?.shape?.slice(batched ? 1 : 0);
    const classes = row?.at(-1);
    const file = `the label file of output ${quote(output)}`;
    if (length === 0) return [`${file} is empty`];
    if (row === undefined || classes === undefined || classes === -1) return [];
    if (length === classes || length === elementCount(row)) return [];
    return [`${file} has ${length} lines for ${classes} classes. Its first line names class 0`];
  });
}
