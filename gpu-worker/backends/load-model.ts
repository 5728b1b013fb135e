import { readdir, stat } from 'node:fs/promises';
import { basename, join, relative, resolve, sep } from 'node:path';
import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { archiveBackend } from './archive/archive-backend.ts';
import type { Backend, LoadOptions, TensorModel } from './backend.ts';
import { onnxBackend } from './onnx/onnx-backend.ts';
import { REFUSED_FORMATS } from './refused-formats.ts';
import { readStart, refuseStandIn } from './stand-in-files.ts';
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

interface Found {
  readonly backend: Backend;
  readonly path: string;
}

/** Field 1 is 1: the version of the schema. In an ONNX file it is that of the IR, from 3 up. */
const SAVED_MODEL_START = '\x08\x01';

const EXPECTED =
  'saved_model.pb, model.savedmodel/, model.graphdef, model.json, or a file ending in .pb, .onnx, .h5, .keras or .tar.gz';

/** Whether `path` is a model's file, or a folder with a model directly in it. The model may yet fail to load. */
export async function holdsModel(path: string): Promise<boolean> {
  return (await findModel(path)) !== undefined;
}

/** Loads the model at `path`, a version folder or a model's own file or folder, whatever its format. */
export async function loadModel(path: string, { filename, ...options }: LoadOptions): Promise<TensorModel> {
  const target = filename === undefined ? resolve(path) : inside(resolve(path), filename);
  const found = (await findModel(target)) ?? (await findByContent(target, quote(filename ?? path, 300)));
  const { backend, path: chosen } = await correctByContent(found);
  const model = await backend.load(chosen, options);
  reportUnused(model, options);
  return model;
}

/** For a path whose name says nothing. Rejects with what is there, if that is no model. */
async function findByContent(target: string, name: string): Promise<Found> {
  const stats = await stat(target).catch(() => undefined);
  if (stats === undefined) throw new TensorlaneError('not-found', `${name} does not exist.`);
  if (stats.isDirectory()) {
    const files = quoteAll((await readdir(target)).sort(), 10);
    throw new TensorlaneError('invalid', `${name} holds no model. Expected ${EXPECTED}. Found: ${files}.`);
  }
  await refuseStandIn(target);
  const backend = await backendByContent(target);
  if (backend !== undefined) return { backend, path: target };
  throw new TensorlaneError('invalid', `${quote(basename(target))} is not a model. Expected ${EXPECTED}.`);
}

/** Three formats are saved under names that end in `.pb`, and people rename one as another. */
async function correctByContent(found: Found): Promise<Found> {
  const { backend, path } = found;
  const file = backend === savedModelBackend ? join(path, 'saved_model.pb') : path;
  if ((backend !== savedModelBackend && backend !== graphDefBackend) || !(await stat(file)).isFile())
    return found;
  const start = await readStart(file, 2);
  const actual = start === SAVED_MODEL_START ? savedModelBackend : await backendByContent(file);
  if (actual === backend || actual === undefined || actual === tfjsBackend) return found;
  if (actual !== savedModelBackend) return { backend: actual, path: file };
  throw new TensorlaneError(
    'invalid',
    `${quote(basename(file))} is a SavedModel's graph. Call it saved_model.pb.`,
  );
}

async function findModel(path: string): Promise<Found | undefined> {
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
  return { '\x08': onnxBackend, '\n': graphDefBackend, '{': tfjsBackend }[await readStart(file, 1)];
}

function reportUnused({ format }: TensorModel, { log, tags, opLibraries, threads, gpu }: LoadOptions): void {
  const onTensorFlow = format === 'savedmodel' || format === 'graphdef';
  const unused = [
    ...(tags?.length && format !== 'savedmodel' ? ['tags'] : []),
    ...(opLibraries?.length && !onTensorFlow ? ['op_libraries'] : []),
    ...(threads && !onTensorFlow && format !== 'onnx' ? ['threads'] : []),
    ...(gpu?.precision === 'fp16' && !onTensorFlow && format !== 'onnx' ? ['precision'] : []),
  ];
  if (unused.length > 0)
    log.warn(`These settings do nothing for a model in ${format} format: ${quoteAll(unused)}`);
}
