import { DEFAULT_SIGNATURE, type TensorSpec } from '../../tensor/signature.ts';
import type { Artifacts, LayersModel, SymbolicTensor, Tfjs, TfjsTensor } from './library.ts';
import type { TfjsModel } from './resident.ts';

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
  const outputs = describe(model.outputs, outputNames);
  return {
    signature: {
      name: DEFAULT_SIGNATURE,
      inputs: describe(model.inputs, inputNames),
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
function describe(tensors: readonly SymbolicTensor[], names: readonly Naming[]): TensorSpec[] {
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
