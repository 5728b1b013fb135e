/**
 * The process that holds TF.js and Keras models.
 * Arguments: `cpu` or `gpu`, the folder of TF.js, then libtensorflow and the native binding, if there is one.
 */
import { answerRequests } from '../host/answer-requests.ts';
import { loadConvertedKeras, loadKerasFile } from '../keras/load-keras.ts';
import { loadLibrary } from './load-library.ts';
import { readModelJson } from './model-json.ts';
import { checkTfjs, loadGraphModel, loadLayersModel, makeResident, type TfjsModel } from './resident.ts';

const [wanted, folder = '', libtensorflow, binding] = process.argv.slice(2);
const fallbacks = new Set<string>();
const { tf, device } = await loadLibrary(folder, libtensorflow, binding, (kernel) => fallbacks.add(kernel));

function takeWarnings(): string[] {
  const kernels = [...fallbacks];
  fallbacks.clear();
  return kernels.map(
    (kernel) =>
      `TensorFlow has no ${kernel} for TF.js as the model uses it, so that op runs in plain JavaScript on the CPU`,
  );
}

async function loadModelJson(path: string): Promise<TfjsModel> {
  const artifacts = await readModelJson(path);
  if ('node' in artifacts.modelTopology) return loadGraphModel(tf, artifacts);
  // TF.js reads what Keras 2 wrote, and what it wrote itself.
  const isKeras3 = /^3\./.test(String(artifacts.modelTopology.keras_version));
  return isKeras3 ? loadConvertedKeras(tf, artifacts) : loadLayersModel(tf, artifacts);
}

answerRequests({
  takeWarnings,
  check: () => checkTfjs(tf, device, wanted === 'gpu'),
  load: ({ format, path }) =>
    makeResident(tf, device, path, () =>
      format === 'keras' ? loadKerasFile(tf, path) : loadModelJson(path),
    ),
});
