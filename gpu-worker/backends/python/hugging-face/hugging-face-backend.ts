/** A Hugging Face repository, run by its own library. The Python side is `tensorlane_host/hugging_face/`. */
import { join, posix } from 'node:path';
import { cachePath } from '../../../../contracts/installation.ts';
import type { PythonNeeds } from '../../../platform/python/requirements.ts';
import type { Backend, ListedFile, LoadOptions, Model } from '../../backend.ts';
import { needsOf } from '../../file-backend.ts';
import { refusePointer, refuseStandIn } from '../../model-files.ts';
import { loadInPython, needsIn, plusInterpreter } from '../python-host.ts';
import { HUGGING_FACE_PACKAGES } from './packages.ts';
import { readTask } from './repository.ts';

const FORMAT = 'huggingface';
/** The interpreter, PyTorch and transformers. */
const LIBRARY_BYTES = 600 * 2 ** 20;

const SAFETENSORS = /(^|\/)model[^/]*\.safetensors$/;
const PICKLED_WEIGHTS = /(^|\/)pytorch_model[^/]*\.bin$/;
/** What a clone also holds, and no library of ours reads: the weights for other frameworks, and the state of training. */
const UNREAD =
  /^(\.git|\.cache|onnx|openvino|coreml|runs|original|checkpoint-\d+)\/|\.(h5|msgpack|ot|onnx|onnx_data|tflite|gguf|nemo)$|^(optimizer|scheduler|rng_state|scaler)[^/]*\.pth?$/;

/** The libraries never call the Hub, and find no file that a worker would not have too. */
export const OFFLINE: Readonly<Record<string, string>> = {
  HF_HOME: cachePath('huggingface'),
  HF_HUB_CACHE: cachePath('huggingface', 'hub'),
  HF_HUB_OFFLINE: '1',
  HF_HUB_DISABLE_TELEMETRY: '1',
  HF_HUB_DISABLE_PROGRESS_BARS: '1',
  TRANSFORMERS_VERBOSITY: process.env.TRANSFORMERS_VERBOSITY ?? 'error',
};

/** Whether the files, by their paths from one folder, are a repository with weights for PyTorch. */
export function isRepository(files: readonly Pick<ListedFile, 'path'>[]): boolean {
  const paths = files.map(({ path }) => path);
  const weights = paths.filter((path) => SAFETENSORS.test(path) || PICKLED_WEIGHTS.test(path));
  // A sentence-transformers model may keep all its weights in its modules' folders.
  if (paths.includes('modules.json')) return weights.length > 0;
  return paths.includes('config.json') && weights.some((path) => !path.includes('/'));
}

export const huggingFaceBackend: Backend = {
  name: FORMAT,
  settings: ['threads', 'precision'],
  canDisableTf32: true,

  detect(listing, { filename: folder = '.' }) {
    const inside = listing.flatMap((file) => {
      const path = folder === '.' ? file.path : posix.relative(folder, file.path);
      return path.startsWith('../') ? [] : [{ path, file }];
    });
    // Whoever has exported the model beside its weights wants the export.
    if (!isRepository(inside) || inside.some(({ path }) => /^[^/]+\.(pt2|torchscript)$/.test(path)))
      return undefined;

    const foldersWithSafetensors = inside.flatMap(({ path }) =>
      SAFETENSORS.test(path) ? [posix.dirname(path)] : [],
    );
    const isSpare = (path: string): boolean =>
      UNREAD.test(path) ||
      (PICKLED_WEIGHTS.test(path) && foldersWithSafetensors.includes(posix.dirname(path)));
    const needed = inside.filter(({ path }) => !isSpare(path)).map(({ file }) => file);
    const { files, memory } = needsOf(needed, folder, () => true);
    return {
      backend: FORMAT,
      path: folder,
      files,
      memory: plusInterpreter(memory, LIBRARY_BYTES),
      devices: ['cpu', 'gpu'],
      runsIn: 'host',
      pythonNeeds: (directory, options) => pythonNeeds(join(directory, folder), options),
      async load(directory, options) {
        for (const { path } of files) {
          if (SAFETENSORS.test(path) || PICKLED_WEIGHTS.test(path))
            await refuseStandIn(join(directory, path));
          else if (/\.(json|model|txt)$/.test(path)) await refusePointer(join(directory, path));
        }
        return load(join(directory, folder), options);
      },
    };
  },
};

/** Hides from `backend` a repository's `tf_model.h5`, which holds weights and no Keras model. */
export function exceptTfWeights(backend: Backend): Backend {
  return {
    ...backend,
    detect(files, options) {
      const isTfWeights = ({ path }: ListedFile): boolean => /^tf_model[^/]*\.h5$/.test(path);
      return backend.detect(
        isRepository(files) ? files.filter((file) => !isTfWeights(file)) : files,
        options,
      );
    },
  };
}

async function pythonNeeds(folder: string, options: LoadOptions): Promise<PythonNeeds> {
  if ((await readTask(folder, options)) !== 'text-generation') return needsIn(folder, HUGGING_FACE_PACKAGES);
  return (await import('../../generation/load-language-model.ts')).languageModelNeeds(folder);
}

/** A causal language model goes to an engine that generates text, and any other to the Python host. */
async function load(folder: string, options: LoadOptions): Promise<Model> {
  const task = await readTask(folder, options);
  if (task === 'text-generation')
    return (await import('../../generation/load-language-model.ts')).loadLanguageModel(folder, options);
  const { steps, parameters, runCode } = options;
  const model = await loadInPython(
    {
      format: FORMAT,
      module: 'hugging_face',
      directory: folder,
      path: folder,
      needs: await needsIn(folder, HUGGING_FACE_PACKAGES),
      env: OFFLINE,
      source: { task, steps, parameters, runCode },
    },
    options,
  );
  return Object.assign(model, { task });
}
