/** TF.js's two kinds of model, graph models and layers models, inside their host process. */
import { basename } from 'node:path';
import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { DType } from '../../tensor/dtype.ts';
import { DEFAULT_SIGNATURE, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import { type NamedTensors, type Tensor, zeros } from '../../tensor/tensor.ts';
import type { ResidentModel } from '../host/answer-requests.ts';
import { checkKnownAnswers } from '../known-answers.ts';
import { machineFaultIn, runFailure } from '../run-failure.ts';
import type {
  Artifacts,
  GraphModel,
  GraphTensorInfo,
  LayersModel,
  SymbolicTensor,
  Tfjs,
  TfjsTensor,
} from './library.ts';
import { fromTfjs, inScope, servedAs, toTfjs } from './library.ts';

/** A layers model or a graph model. */
export interface TfjsModel {
  readonly signature: Signature;
  /** Takes the signature's inputs in order, and gives the `outputs` in order. */
  compute(inputs: TfjsTensor[], outputs: readonly TensorSpec[]): Promise<TfjsTensor[]>;
  dispose(): void;
}

/** Computes the known answers. `device` is where TF.js is, and `wantsGpu` whether that should be the GPU. */
export function checkTfjs(tf: Tfjs, device: string, wantsGpu: boolean): Promise<void> {
  return checkKnownAnswers('NHWC', async (inputs) => {
    if (wantsGpu && device !== 'GPU') throw new Error('its TensorFlow registered no GPU.');
    const input = (name: string): TfjsTensor => toTfjs(tf, name, inputs.get(name) as Tensor);
    return runInScope(tf, wantsGpu, async () => {
      const convolution = tf.conv2d(input('images'), input('filter'), 1, 'valid');
      return new Map([
        ['convolution', await fromTfjs(convolution, 'float32')],
        ['product', await fromTfjs(input('left').matMul(input('right')), 'float32')],
      ]);
    });
  });
}

/** Loads a model, and wraps it so that it takes and gives our tensors, and each run frees those of TF.js. */
export async function makeResident(
  tf: Tfjs,
  device: string,
  path: string,
  load: () => Promise<TfjsModel>,
): Promise<ResidentModel> {
  const onGpu = device === 'GPU';
  const model = await load().catch((cause: unknown) => {
    if (cause instanceof TensorlaneError || machineFaultIn(messageOf(cause), onGpu))
      throw runFailure(cause, onGpu);
    const reason = messageOf(cause).split('\n')[0];
    throw new TensorlaneError('invalid', `TF.js cannot load ${quote(basename(path))}: ${reason}`, { cause });
  });
  const { signature } = model;

  return {
    facts: { device, signatures: new Map([[signature.name, signature]]), concurrency: 1, warnings: [] },
    async run(inputs, request) {
      const outputs = signature.outputs.filter(({ name }) => request.outputs.includes(name));
      return runInScope(tf, onGpu, async () => {
        const feeds = signature.inputs.map(({ name }) => toTfjs(tf, name, inputs.get(name) as Tensor));
        const results = await model.compute(feeds, outputs);
        const tensors = new Map<string, Tensor>();
        for (const [index, { name, dtype }] of outputs.entries()) {
          tensors.set(name, await fromTfjs(results[index] as TfjsTensor, dtype));
        }
        return tensors;
      });
    },
    close: async () => model.dispose(),
  };
}

function runInScope(tf: Tfjs, onGpu: boolean, run: () => Promise<NamedTensors>): Promise<NamedTensors> {
  return inScope(tf, run).catch((error: unknown) => Promise.reject(runFailure(error, onGpu)));
}

/** A SignatureDef in protobuf's JSON. The converter leaves out what it does not know. */
interface StoredSignature {
  readonly inputs?: Readonly<Record<string, StoredTensor>>;
  readonly outputs?: Readonly<Record<string, StoredTensor>>;
}

interface StoredTensor {
  readonly name: string;
  readonly dtype?: string;
  readonly resourceId?: string;
  readonly tensorShape?: {
    readonly unknownRank?: boolean;
    readonly dim?: readonly { readonly size?: string }[];
  };
}

export async function loadGraphModel(tf: Tfjs, artifacts: Artifacts): Promise<TfjsModel> {
  const model = await tf.loadGraphModel(tf.io.fromMemory(artifacts));
  const stored = (artifacts.userDefinedMetadata?.signature ?? artifacts.signature ?? {}) as StoredSignature;
  const inputs = describeStored(stored.inputs, model.inputs);
  const declared = describeStored(stored.outputs, model.outputs);
  const compute = computeWith(model, inputs);

  const isTyped = stored.outputs !== undefined && Object.values(stored.outputs).every(({ dtype }) => dtype);
  // Where the file states no types, a run on zeros shows them, unless the graph refuses those.
  async function observeTypes(): Promise<DType[]> {
    const feeds = inputs.map(({ name, dtype, shape = [1] }) =>
      toTfjs(tf, name, zeros(dtype, shape.map(Math.abs))),
    );
    return (await compute(feeds, declared)).map(({ dtype }) => dtype);
  }
  const types = isTyped ? [] : await inScope(tf, observeTypes).catch(() => []);
  const outputs = declared.map((spec, index) => ({ ...spec, dtype: types[index] ?? spec.dtype }));
  return { signature: { name: DEFAULT_SIGNATURE, inputs, outputs }, compute, dispose: () => model.dispose() };
}

function describeStored(
  stored: StoredSignature['inputs'],
  inGraph: readonly GraphTensorInfo[],
): TensorSpec[] {
  if (stored === undefined)
    return inGraph.map(({ name, dtype, shape }) => ({
      name,
      graphName: name,
      dtype: servedAs(dtype),
      shape,
    }));
  // An input with a resource id is a lookup table, which the model fills in itself.
  const tensors = Object.entries(stored).filter(([, { resourceId }]) => resourceId === undefined);
  return tensors.map(([name, { name: graphName, dtype, tensorShape }]) => {
    const node = inGraph.find((info) => info.name === nodeName(graphName));
    const hasRank = tensorShape !== undefined && !tensorShape.unknownRank;
    return {
      name: nodeName(name),
      graphName,
      dtype: servedAs(dtype?.replace('DT_', '').toLowerCase() ?? node?.dtype),
      shape: hasRank ? (tensorShape.dim ?? []).map(({ size = 0 }) => Number(size)) : node?.shape,
    };
  });
}

/** The converter often keys a signature by tensor names, such as `x:0`. Callers know that one as `x`. */
function nodeName(name: string): string {
  return name.replace(/:0$/, '');
}

/** `execute` frees memory as it goes, but refuses a graph with control flow, which only `executeAsync` runs. */
function computeWith(model: GraphModel, specs: readonly TensorSpec[]): TfjsModel['compute'] {
  let hasControlFlow = false;
  return async (inputs, outputs) => {
    const feeds = Object.fromEntries(specs.map(({ graphName }, index) => [graphName, inputs[index]]));
    const fetches = outputs.map(({ graphName }) => graphName as string);
    try {
      if (!hasControlFlow) return [model.execute(feeds, fetches)].flat();
    } catch (error) {
      if (!messageOf(error).includes('executeAsync')) throw error;
      hasControlFlow = true;
    }
    return [await model.executeAsync(feeds, fetches)].flat();
  };
}

/** What callers call a tensor, and its type where that is not the one that TF.js computes with. */
export type Naming = Pick<TensorSpec, 'name'> & Partial<Pick<TensorSpec, 'dtype'>>;

export async function loadLayersModel(tf: Tfjs, artifacts: Artifacts): Promise<TfjsModel> {
  const loaded = await tf.loadLayersModel(tf.io.fromMemory(artifacts));
  const naming = ({ sourceLayer }: SymbolicTensor): Naming => ({ name: sourceLayer.name });
  return fromLayers(loaded, loaded.inputs.map(naming), loaded.outputs.map(naming));
}

export function fromLayers(
  model: LayersModel,
  inputNames: readonly Naming[],
  outputNames: readonly Naming[],
): TfjsModel {
  const outputs = describeLayers(model.outputs, outputNames);
  return {
    signature: {
      name: DEFAULT_SIGNATURE,
      inputs: describeLayers(model.inputs, inputNames),
      outputs,
      statefulOp: model.stateful ? 'RNN' : undefined,
    },
    async compute(inputs, wanted) {
      const results = [model.predictOnBatch(inputs)].flat();
      return wanted.map((spec) => results[outputs.indexOf(spec)] as TfjsTensor);
    },
    dispose: () => model.dispose(),
  };
}

/** A layer with several outputs gives them all its name, so the later ones are numbered, as Keras does. */
function describeLayers(tensors: readonly SymbolicTensor[], names: readonly Naming[]): TensorSpec[] {
  return names.map(({ name, dtype }, index) => {
    const tensor = tensors[index] as SymbolicTensor;
    const repeats = names.slice(0, index).filter((earlier) => earlier.name === name).length;
    return {
      name: repeats === 0 ? name : `${name}_${repeats}`,
      dtype: dtype ?? tensor.dtype,
      shape: tensor.shape.map((size) => size ?? -1),
    };
  });
}
