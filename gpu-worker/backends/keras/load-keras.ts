import { TensorlaneError } from '../../../contracts/errors.ts';
import type { Artifacts, Tfjs } from '../tfjs/library.ts';
import { fromLayers, type TfjsModel } from '../tfjs/resident.ts';
import { type KerasLayer, leavesOf, nameOf, Untranslatable } from './architecture.ts';
import { type KerasModel, type StoredWeight, withKerasFile } from './keras-file.ts';
import { assignWeights, buildNetwork } from './network.ts';

/** Rejects as `unsupported` if only Keras itself can run it. */
export function loadKerasFile(tf: Tfjs, path: string): Promise<TfjsModel> {
  return withKerasFile(path, (model) => translate(tf, model));
}

/** A Keras 3 model that went through tensorflowjs_converter, which keeps its architecture as Keras wrote it. */
export function loadConvertedKeras(
  tf: Tfjs,
  { modelTopology, weightData, weightSpecs }: Artifacts,
): TfjsModel {
  const architecture = modelTopology.model_config as KerasLayer;
  const tensors = tf.io.decodeWeights(weightData, weightSpecs);
  const weightsOf = (layer: KerasLayer): StoredWeight[] =>
    Object.entries(tensors)
      .filter(([path]) => path.split('/').slice(0, -1).includes(nameOf(layer)))
      .map(([, tensor]) => ({ shape: tensor.shape, values: tensor.dataSync() }));
  try {
    const weights = leavesOf(architecture).map((layer) => [layer, weightsOf(layer)] as const);
    return translate(
      tf,
      { architecture, kerasMajor: 3, weights },
      ' Serve the Keras file that it was converted from.',
    );
  } finally {
    tf.dispose(tensors);
  }
}

function translate(
  tf: Tfjs,
  model: Pick<KerasModel, 'architecture' | 'kerasMajor' | 'weights'>,
  remedy = '',
): TfjsModel {
  try {
    const network = buildNetwork(tf, model.architecture, model.kerasMajor);
    assignWeights(tf, network, model.weights);
    return fromLayers(network.model, network.inputs, network.outputs);
  } catch (cause) {
    if (!(cause instanceof Error) || cause instanceof TensorlaneError) throw cause;
    const reason =
      cause instanceof Untranslatable
        ? `${cause.message}, which TF.js cannot run.`
        : `TF.js cannot build the model: ${cause.message.split('\n')[0]}`;
    throw new TensorlaneError('unsupported', reason + remedy, { cause });
  }
}
