import { basename } from 'node:path';
import { TensorlaneError } from '../../../contracts/errors.ts';
import type { Artifacts, Tfjs } from '../tfjs/library.ts';
import { fromLayers, type TfjsModel } from '../tfjs/resident.ts';
import { type KerasLayer, leavesOf, nameOf, Untranslatable } from './architecture.ts';
import { type KerasModel, type StoredWeight, withKerasFile } from './keras-file.ts';
import { assignWeights, buildNetwork } from './network.ts';

export function loadKerasFile(tf: Tfjs, path: string): Promise<TfjsModel> {
  return withKerasFile(path, (model) => translate(tf, model, basename(path)));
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
    return translate(tf, { architecture, kerasMajor: 3, weights }, 'model.h5');
  } finally {
    tf.dispose(tensors);
  }
}

function translate(tf: Tfjs, model: KerasModel, file: string): TfjsModel {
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
    const remedy = `Export it as a SavedModel, and serve that: ${exportCommand(model, file)}`;
    throw new TensorlaneError('unsupported', `${reason} ${remedy}`, { cause });
  }
}

function exportCommand({ architecture, kerasMajor }: KerasModel, file: string): string {
  const keras = kerasMajor >= 3 ? 'keras' : 'tf_keras';
  // A Lambda layer is code, which Keras loads only when told to.
  const trust = leavesOf(architecture).some(({ class_name }) => class_name === 'Lambda')
    ? ', safe_mode=False'
    : '';
  const script = `import sys, ${keras}; ${keras}.models.load_model(sys.argv[1], compile=False${trust}).export(sys.argv[2])`;
  const argument = /^[\w.-]+$/.test(file) ? file : `'${file.replaceAll("'", "'\\''")}'`;
  return `python -c '${script}' ${argument} exported`;
}
