import { open, readdir, stat } from 'node:fs/promises';
import { basename, join, relative, resolve, sep } from 'node:path';
import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { archiveBackend } from './archive/archive-backend.ts';
import type { Backend, LoadedModel, LoadOptions } from './backend.ts';
import { onnxBackend } from './onnx/onnx-backend.ts';
import { REFUSED_FORMATS } from './refused-formats.ts';
import { graphDefBackend } from './tensorflow/graph-def.ts';
import { savedModelBackend } from './tensorflow/saved-model.ts';
import { kerasBackend, tfjsBackend } from './tfjs/tfjs-backend.ts';

const RUNNABLE: readonly Backend[] = [
  savedModelBackend,
  onnxBackend,
  kerasBackend,
  tfjsBackend,
  graphDefBackend,
];

/** Where a folder holds a model in several formats, the first of these wins. */
const BACKENDS: readonly Backend[] = [
  ...RUNNABLE,
  archiveBackend([...RUNNABLE, ...REFUSED_FORMATS]),
  ...REFUSED_FORMATS,
];

const EXPECTED =
  'saved_model.pb, model.savedmodel/, model.graphdef, model.json, or a file ending in .pb, .onnx, .h5, .keras or .tar.gz';

/** Whether `path` is a model's file, or a folder with a model directly in it. The model may yet fail to load. */
export async function holdsModel(path: string): Promise<boolean> {
  return (await findModel(path)) !== undefined;
}

/** Loads the model at `path`, a version folder or a model's own file or folder, whatever its format. */
export async function loadModel(path: string, { filename, ...options }: LoadOptions): Promise<LoadedModel> {
  const target = filename === undefined ? resolve(path) : inside(resolve(path), filename);
  const found = await findModel(target);
  if (found !== undefined) return found.backend.load(found.path, options);

  const name = quote(filename ?? path, 300);
  const stats = await stat(target).catch(() => undefined);
  if (stats === undefined) throw new TensorlaneError('not-found', `${name} does not exist.`);
  if (stats.isDirectory()) {
    const files = quoteAll((await readdir(target)).sort(), 10);
    throw new TensorlaneError('invalid', `${name} holds no model. Expected ${EXPECTED}. Found: ${files}.`);
  }
  const backend = await backendByContent(target);
  if (backend !== undefined) return backend.load(target, options);
  throw new TensorlaneError('invalid', `${quote(basename(target))} is not a model. Expected ${EXPECTED}.`);
}

async function findModel(path: string): Promise<{ backend: Backend; path: string } | undefined> {
  for (const backend of BACKENDS) {
    const found = await backend.find(path);
    if (found !== undefined) return { backend, path: found };
  }
  return undefined;
}

function inside(folder: string, filename: string): string {
  const path = join(folder, filename);
  if (relative(folder, path).split(sep)[0] !== '..') return path;
  throw new TensorlaneError(
    'invalid',
    `The model's filename, ${quote(filename)}, must be inside its version folder.`,
  );
}

/** Triton's `default_model_filename` may be anything. The first byte tells: JSON's brace, or the tag of a proto's field 1. */
async function backendByContent(file: string): Promise<Backend | undefined> {
  const handle = await open(file);
  try {
    const { buffer } = await handle.read(Buffer.alloc(1), 0, 1, 0);
    return { '\x08': onnxBackend, '\n': graphDefBackend, '{': tfjsBackend }[buffer.toString('latin1')];
  } finally {
    await handle.close();
  }
}
