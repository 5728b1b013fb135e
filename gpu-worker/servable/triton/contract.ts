import { fromConfigType } from '../../config/triton/data-types.ts';
import type { ConfigMessage, TensorMessage } from '../../config/triton/triton-config.ts';
import type { DType } from '../../tensor/dtype.ts';
import { isSharedInput, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import type { Shape } from '../../tensor/tensor.ts';
import { chooseSignature, defaultSignature, type ModelInterface } from '../call.ts';

/** An input or output as a Triton client sees it. Shapes include the batch dimension, with -1 for any size. */
export interface TensorContract {
  readonly name: string;
  readonly dtype: DType;
  /** Absent when any shape will do. */
  readonly shape?: Shape;
  /** Where one value a row may be spelled both [rows] and [rows,1], the spelling that `shape` is not. */
  readonly otherShape?: Shape;
  /** What the model takes or gives, where that may differ from what the client sees. */
  readonly modelShape?: Shape;
  readonly optional: boolean;
  readonly labels?: readonly string[];
}

/** One signature as a Triton client sees it: what `config.pbtxt` says, and the rest from the model. */
export interface Contract {
  readonly signature: Signature;
  /** Whether the first dimension of every tensor counts rows. */
  readonly batched: boolean;
  /** The most rows in a request. There is a limit only if the config sets one. */
  readonly maxRows?: number;
  /** Whether any number of rows will do, though the model declares one. A config's `dims` hold as written. */
  readonly anyRows: boolean;
  readonly inputs: readonly TensorContract[];
  /** Optional inputs that no config names. They are accepted but not published, since they may be all the weights. */
  readonly unlisted: readonly TensorContract[];
  readonly outputs: readonly TensorContract[];
}

const contracts = new WeakMap<ModelInterface, Map<Signature, Contract>>();

export function contractOf(
  servable: ModelInterface,
  signature: Signature = chooseSignature(servable),
): Contract {
  if (!contracts.has(servable)) contracts.set(servable, new Map());
  const known = contracts.get(servable) as Map<Signature, Contract>;
  if (!known.has(signature)) known.set(signature, completeContract(servable, signature));
  return known.get(signature) as Contract;
}

/** The shape that the model declares. Old exports declare every input a scalar when they do not know. */
export function trustedShape(signature: Signature, spec: TensorSpec): Shape | undefined {
  if (spec.shape?.length !== 0) return spec.shape;
  const isInput = signature.inputs.includes(spec);
  const trusted = isInput
    ? isSharedInput(signature, spec)
    : signature.inputs.some(({ shape }) => shape?.length !== 0);
  return trusted ? spec.shape : undefined;
}

/** What the config says that the model sees, without the batch dimension. */
export function writtenModelDims({ dims, reshape }: TensorMessage): Shape | undefined {
  return reshape ? (reshape.shape ?? []) : dims?.length ? dims : undefined;
}

interface Pair {
  readonly spec: TensorSpec;
  readonly declared: Shape | undefined;
  readonly written?: TensorMessage;
}

function completeContract(servable: ModelInterface, signature: Signature): Contract {
  const usual = defaultSignature(servable);
  const triton = signature === usual || signature === usual?.raw ? servable.config.triton : undefined;
  const message = triton?.message ?? {};
  const optionals = signature.optionalInputs ?? [];
  const allInputs = pair(signature, [...signature.inputs, ...optionals], message.input);
  const inputs = allInputs.filter(({ spec, written }) => written || !optionals.includes(spec));
  const allOutputs = pair(signature, signature.outputs, message.output);
  // As in Triton, a config that lists any output hides the others.
  const listed = allOutputs.filter(({ written }) => written);
  const outputs = listed.length > 0 ? listed : allOutputs;
  const batched = isBatched(message, [...inputs, ...outputs]);
  const complete = (each: Pair): TensorContract => ({
    name: each.spec.name,
    dtype: each.spec.dtype,
    optional: each.spec.defaultValue !== undefined || optionals.includes(each.spec),
    ...shapesOf(each, batched, triton !== undefined),
  });
  const labels = new Map(Object.entries(triton?.labels ?? {}));
  return {
    signature,
    batched,
    maxRows: message.max_batch_size || undefined,
    anyRows: servable.batched.has(signature.name) && !inputs.some(({ written }) => written?.dims?.length),
    inputs: inputs.map(complete),
    unlisted: allInputs.filter((each) => !inputs.includes(each)).map(complete),
    outputs: outputs.map((each) => ({ ...complete(each), labels: labels.get(each.spec.name) })),
  };
}

/** Each tensor of the model with its entry in the config. Those that have one come first, in its order. */
function pair(
  signature: Signature,
  specs: readonly TensorSpec[],
  entries: readonly TensorMessage[] = [],
): Pair[] {
  const pairs = specs.map((spec) => ({
    spec,
    declared: trustedShape(signature, spec),
    // A step that prepares images or text may take an input's name for one of another type.
    written: entries.find(
      ({ name, data_type }) => name === spec.name && (fromConfigType(data_type) ?? spec.dtype) === spec.dtype,
    ),
  }));
  const place = ({ written }: Pair): number => (written ? entries.indexOf(written) : entries.length);
  return pairs.sort((a, b) => place(a) - place(b));
}

/** With no `max_batch_size`, written `dims` tell by their rank, and failing that, the model's first dimensions. */
function isBatched(message: ConfigMessage, tensors: readonly Pair[]): boolean {
  if (message.max_batch_size) return true;
  if (tensors.length === 0 || tensors.some(({ declared }) => declared?.[0] !== -1)) return false;
  for (const { declared, written } of tensors) {
    const dims = written && writtenModelDims(written);
    if (dims !== undefined) return dims.length + 1 === declared?.length;
  }
  return message.max_batch_size === undefined;
}

function shapesOf(
  { declared, written }: Pair,
  batched: boolean,
  hasConfig: boolean,
): Pick<TensorContract, 'shape' | 'otherShape' | 'modelShape'> {
  const batch = batched ? [-1] : [];
  if (written?.dims?.length) {
    const shape = [...batch, ...written.dims];
    return written.reshape ? { shape, modelShape: [...batch, ...(written.reshape.shape ?? [])] } : { shape };
  }
  if (declared?.length !== batch.length) return { shape: declared };
  // Triton has no scalars, and publishes one as [1].
  const padded = [...declared, 1];
  const [shape, otherShape] = hasConfig ? [padded, declared] : [declared, padded];
  return { shape, otherShape, modelShape: declared };
}
