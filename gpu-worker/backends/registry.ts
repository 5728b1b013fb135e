import { archiveBackend } from './archive/archive-backend.ts';
import type { Backend } from './backend.ts';
import { ggufBackend } from './generation/gguf-backend.ts';
import { kerasBackend } from './keras/keras-backend.ts';
import { onnxBackend } from './onnx/onnx-backend.ts';
import { withExportedTables } from './python/exported-table.ts';
import { exceptTfWeights, huggingFaceBackend } from './python/hugging-face/hugging-face-backend.ts';
import { modelPyBackend, withModelPy } from './python/model-py.ts';
import { withInterpreter } from './python/python-host.ts';
import { sageMakerBackend } from './python/sagemaker.ts';
import { TABLE_BACKENDS, withTableModels } from './python/tables.ts';
import { TORCH_BACKENDS } from './python/torch.ts';
import { REFUSED_FORMATS } from './refused-formats.ts';
import { graphDefBackend, savedModelBackend } from './tensorflow/tensorflow-backend.ts';
import { tfjsBackend } from './tfjs/tfjs-backend.ts';

const RUNNABLE = [
  savedModelBackend,
  withExportedTables(onnxBackend),
  exceptTfWeights(kerasBackend),
  withTableModels(tfjsBackend),
  graphDefBackend,
];
/** These come after the others, so that a folder which served without Python goes on doing so. */
const IN_PYTHON = [
  huggingFaceBackend,
  // A pickle beside a PyTorch model is a scaler or a list of labels.
  ...TORCH_BACKENDS.map((backend) => withInterpreter(backend, 500 * 2 ** 20)),
  ...TABLE_BACKENDS.map((backend) => withInterpreter(backend, 200 * 2 ** 20)),
];

/** An archive is searched at every depth, so a `model.py` alone counts only where no folder holds another model. */
const PACKED = [
  ...[...RUNNABLE, ...IN_PYTHON].map(withModelPy),
  modelPyBackend([]),
  ggufBackend,
  ...REFUSED_FORMATS,
];
const ARCHIVE = archiveBackend(PACKED, RUNNABLE);
const FORMATS = [...RUNNABLE, ARCHIVE, ...IN_PYTHON, ggufBackend, ...REFUSED_FORMATS];

/** Where a folder holds a model in several formats, the first of these that detects one wins. */
export const BACKENDS: readonly Backend[] = [
  sageMakerBackend(RUNNABLE, ARCHIVE, FORMATS),
  modelPyBackend(FORMATS),
  ...FORMATS,
];
