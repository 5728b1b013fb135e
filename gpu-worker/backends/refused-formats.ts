import { basename } from 'node:path';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import type { Backend } from './backend.ts';
import { fileBackend } from './file-backend.ts';

const EXPORT_AGAIN = 'Restore it in TensorFlow and export a SavedModel with tf.saved_model.save.';

export const EXPORT_THE_MODEL: string =
  'Where its class is defined, export the model: torch.export.save(torch.export.export(model.eval(), (example,)), "model.pt2").';

/** For a state dict, a checkpoint or safetensors. */
export function bareWeights(file: string): TensorlaneError {
  return new TensorlaneError(
    'unsupported',
    `${quote(basename(file))} holds weights, but not the model that uses them. ${EXPORT_THE_MODEL} ` +
      'Or add a model.py that loads the weights and defines predict(instances). ' +
      'For a Hugging Face model, name its whole folder, with config.json. Merge an adapter into its base model first.',
  );
}

function refuse(usualName: string, pattern: RegExp, what: string, remedy: string): Backend {
  async function load(file: string): Promise<never> {
    const message = `${quote(basename(file))} is ${what}, which Tensorlane does not run. ${remedy}`;
    throw new TensorlaneError('unsupported', message);
  }
  return fileBackend({ name: 'unsupported', usualName, pattern, devices: [], load });
}

/** Formats that people bring and that no runtime here reads. Each is recognised in order to say what to do. */
export const REFUSED_FORMATS: readonly Backend[] = [
  refuse(
    'model.tflite',
    /\.tflite$/i,
    'a TensorFlow Lite model',
    'Serve the SavedModel that it was made from, or convert it: python -m tf2onnx.convert --tflite model.tflite --output model.onnx',
  ),
  refuse(
    'model.plan',
    /\.(plan|engine|trt)$/i,
    'a TensorRT engine',
    'Serve the ONNX model or SavedModel that it was built from.',
  ),
  refuse(
    'saved_model.pbtxt',
    /^saved_model\.pbtxt$/,
    'a SavedModel in text form',
    "Write the binary form, in its folder: python -c \"from tensorflow.python.saved_model.loader_impl import parse_saved_model as parse; data = parse('.').SerializeToString(); open('saved_model.pb', 'wb').write(data)\"",
  ),
  refuse('export.meta', /^export\.meta$/, 'a session bundle, the format before SavedModel', EXPORT_AGAIN),
  refuse('checkpoint', /^checkpoint$/, 'part of a training checkpoint', EXPORT_AGAIN),
  fileBackend({
    name: 'unsupported',
    usualName: 'model.safetensors',
    // Of a model in shards, only the first matches.
    pattern: /^(?!.*-0*([2-9]|[1-9]\d+)-of-\d+\.)(.*\.safetensors|pytorch_model.*\.bin)$/i,
    devices: [],
    load: (file) => Promise.reject(bareWeights(file)),
  }),
];
