/** PyTorch's files. Their Python side is `tensorlane_host/torch_model.py`. */
import { dirname } from 'node:path';
import type { PythonNeeds } from '../../platform/python/requirements.ts';
import type { Backend, LoadOptions, TensorModel } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { loadInPython, needsIn } from './python-host.ts';
import { inspectTorchFile } from './torch-file.ts';

const FORMAT = 'pytorch';

async function pythonNeeds(path: string): Promise<PythonNeeds> {
  return needsIn(dirname(path), (await inspectTorchFile(path)).packages);
}

async function load(path: string, options: LoadOptions): Promise<TensorModel> {
  const { declared, opLibraries } = options;
  const { kind, packages, imports } = await inspectTorchFile(path);
  const directory = dirname(path);
  const needs = await needsIn(directory, packages);
  const source = { kind, imports, declared, opLibraries };
  return loadInPython({ format: FORMAT, module: 'torch_model', directory, path, needs, source }, options);
}

function torchBackend(usualName: string, pattern: RegExp): Backend {
  return fileBackend({
    name: FORMAT,
    usualName,
    pattern,
    settings: ['threads', 'precision', 'op_libraries'],
    canDisableTf32: true,
    triton: { platform: 'pytorch_libtorch', backend: 'pytorch', default_model_filename: 'model.pt' },
    pythonNeeds,
    load,
  });
}

/** A `.pt2` comes first, since a `.pt` beside it is usually the weights that it was exported from. */
export const TORCH_BACKENDS: readonly Backend[] = [
  torchBackend('model.pt2', /\.pt2$/i),
  torchBackend('model.torchscript', /\.(torchscript|jit)$/i),
  torchBackend('model.pt', /\.(pt|pth)$/i),
];
