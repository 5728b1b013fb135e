import { invalid, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { DATATYPES } from '../../config/triton/data-types.ts';
import { fitTable } from '../../tensor/table.ts';
import {
  allowsShape,
  formatShape,
  mapTensors,
  type NamedTensors,
  type Shape,
  type Tensor,
} from '../../tensor/tensor.ts';
import type { Caller, InferenceCall } from '../call.ts';
import type { Contract, TensorContract } from './contract.ts';

/** A call as the model takes it, and the way back for its outputs. */
interface AdaptedCall {
  readonly inputs: NamedTensors;
  readonly outputs: readonly string[] | undefined;
  toClient(outputs: NamedTensors): NamedTensors;
}

/** Calls a model as Triton would: with the shapes of its config, and with each of them checked. */
export async function callByContract(
  caller: Caller,
  contract: Contract,
  call: Omit<InferenceCall, 'signature'>,
): Promise<NamedTensors> {
  const { inputs, outputs, toClient } = adaptCall(caller.servable.name, contract, call.inputs, call.outputs);
  return toClient(await caller.infer({ ...call, signature: contract.signature, inputs, outputs }));
}

/** Checks a call against the contract, and reshapes its inputs. Messages start with Triton's own words. */
export function adaptCall(
  model: string,
  contract: Contract,
  given: NamedTensors,
  outputs?: readonly string[],
): AdaptedCall {
  const sent = fitTable(contract.signature, given);
  checkNames(model, contract, sent, outputs ?? []);
  const inputs = new Map<string, Tensor>();
  // A client that sends [rows] where [rows,1] is published, or the reverse, gets its outputs in the same form.
  let otherSpelling = false;
  for (const input of acceptedInputs(contract)) {
    const tensor = sent.get(input.name);
    if (tensor === undefined) continue;
    const form = checkInput(model, contract, input, tensor);
    otherSpelling ||= form !== input.shape && input.modelShape?.length === 1;
    inputs.set(input.name, form && input.modelShape ? reshape(tensor, form, input.modelShape) : tensor);
  }

  const toClient = (computed: NamedTensors): NamedTensors =>
    mapTensors(computed, (tensor, name) => {
      const output = contract.outputs.find((each) => each.name === name);
      return output ? toClientShape(model, output, tensor, otherSpelling) : tensor;
    });
  return { inputs, outputs, toClient };
}

/** The limit is on requests. The steps of an ensemble and warm-up runs are split to fit instead. */
export function checkRows(model: string, { maxRows }: Contract, inputs: NamedTensors): void {
  if (maxRows === undefined) return;
  let rows: number | undefined;
  for (const [name, { shape }] of inputs) {
    rows ??= shape[0];
    if (shape[0] === rows) continue;
    throw invalid(
      `input '${name}' batch size does not match other inputs for '${model}': ${shape[0]} and ${rows}`,
    );
  }
  if (rows === undefined || rows <= maxRows) return;
  throw invalid(
    `inference request batch-size must be <= ${maxRows} for '${model}', but is ${rows}. ` +
      'Send fewer rows, or raise max_batch_size in config.pbtxt',
  );
}

function acceptedInputs({ inputs, unlisted }: Contract): readonly TensorContract[] {
  return unlisted.length === 0 ? inputs : [...inputs, ...unlisted];
}

function checkNames(model: string, contract: Contract, sent: NamedTensors, outputs: readonly string[]): void {
  const inputs = acceptedInputs(contract);
  for (const name of outputs) {
    if (contract.outputs.some((output) => output.name === name)) continue;
    const known = describe(contract.outputs);
    throw invalid(
      `unexpected inference output ${quoted(name)} for model '${model}'. Its outputs are ${known}`,
    );
  }

  let matched = 0;
  let missing = 0;
  for (const { name, optional } of inputs) {
    if (sent.has(name)) matched++;
    else if (!optional) missing++;
  }
  if (matched === sent.size && missing === 0) return;
  const stranger = [...sent.keys()].find((name) => !inputs.some((input) => input.name === name));
  const problem =
    stranger !== undefined && sent.size <= inputs.length
      ? `unexpected inference input ${quoted(stranger)}`
      : `expected ${contract.inputs.length} inputs but got ${sent.size} inputs`;
  throw invalid(
    `${problem} for model '${model}'. Got ${quoteAll(sent.keys())}, and it takes ${describe(contract.inputs)}`,
  );
}

/** Returns the declared shape that the tensor fits. */
function checkInput(
  model: string,
  contract: Contract,
  input: TensorContract,
  tensor: Tensor,
): Shape | undefined {
  const { name, dtype, shape, otherShape } = input;
  if (tensor.dtype !== dtype) {
    throw invalid(
      `inference input '${name}' data-type is '${DATATYPES[tensor.dtype]}', but model '${model}' expects '${DATATYPES[dtype]}'`,
    );
  }
  if (shape === undefined || allowsShape(shape, tensor.shape)) return shape;
  if (otherShape !== undefined && allowsShape(otherShape, tensor.shape)) return otherShape;
  if (contract.anyRows && shape.length > 0 && allowsShape(shape.with(0, -1), tensor.shape)) return shape;
  const lacksRows = contract.batched && allowsShape(shape.slice(1), tensor.shape);
  throw invalid(
    `unexpected shape for input '${name}' for model '${model}'. Expected ${formatShape(shape)}, got ` +
      `${formatShape(tensor.shape)}.${lacksRows ? ` The first size counts rows: send ${formatShape([1, ...tensor.shape])}` : ''}`,
  );
}

function toClientShape(model: string, output: TensorContract, tensor: Tensor, respelled: boolean): Tensor {
  const { name, shape, otherShape, modelShape } = output;
  if (shape === undefined || modelShape === undefined) return tensor;
  if (allowsShape(modelShape, tensor.shape))
    return reshape(tensor, modelShape, (respelled && otherShape) || shape);
  // The shapes came from the model's own signature, which the graph need not keep to.
  if (otherShape !== undefined) return tensor;
  throw new TensorlaneError(
    'internal',
    `output '${name}' of model '${model}' has shape ${formatShape(tensor.shape)}, but the reshape in its ` +
      `config.pbtxt expects ${formatShape(modelShape)}`,
  );
}

/** The free sizes of `from`, as the tensor has them, fill those of `to` in order. */
function reshape(tensor: Tensor, from: Shape, to: Shape): Tensor {
  const free = tensor.shape.filter((_, axis) => from[axis] === -1);
  return { ...tensor, shape: to.map((size) => (size === -1 ? (free.shift() as number) : size)) };
}

function describe(tensors: readonly TensorContract[]): string {
  const each = tensors.map(
    ({ name, dtype, shape }) => `${quote(name)} ${DATATYPES[dtype]} ${formatShape(shape)}`,
  );
  return each.join(', ') || 'none';
}

/** A caller's text in Triton's single quotes, escaped and cut short. */
export function quoted(text: string): string {
  return `'${quote(text).slice(1, -1)}'`;
}
