/** What backends share in reading a listing: which file is the model, what to fetch with it, and what it needs. */
import { join, posix } from 'node:path';
import { invalid, quoteAll } from '../../contracts/errors.ts';
import type { PythonNeeds } from '../platform/python/requirements.ts';
import type { Backend, Candidate, ListedFile, LoadOptions, Model } from './backend.ts';
import { refuseStandIn } from './model-files.ts';

/** A runtime's session, graph and buffers, beyond the weights. */
const OVERHEAD_BYTES = 16 * 2 ** 20;

/** Whole models, which no other model reads. `.safetensors` is absent because ONNX may keep external data in one. */
const WHOLE_MODEL =
  /\.(onnx|h5|hdf5|keras|tflite|plan|trt|pt|pt2|pth|torchscript|jit|gguf)$|(^|\/)(pytorch_model[^/]*\.bin|flax_model\.msgpack)$/i;

/** A SavedModel's assets may have any name. */
const ASSET = /(^|\/)assets(\.extra)?\//;

export function isWholeModel(path: string): boolean {
  return WHOLE_MODEL.test(path) && !ASSET.test(path);
}

/** The listed files that loading the model at `path` may read, and the memory that the model would take. */
export function needsOf<File extends ListedFile>(
  listing: readonly File[],
  path: string,
  mayRead = (other: string): boolean => !isWholeModel(other),
): Pick<Candidate<File>, 'path' | 'files' | 'memory'> {
  const files = listing.filter((file) => file.path === path || mayRead(file.path));
  // No runtime says what one model takes, so it is estimated from the size of its files.
  const bytes = Math.ceil(files.reduce((sum, file) => sum + file.sizeBytes, 0) * 1.25) + OVERHEAD_BYTES;
  return { path, files, memory: { hostBytes: bytes, gpuBytes: bytes } };
}

/** A format whose model is one file. */
export interface FileFormat extends Omit<Backend, 'detect'>, Partial<Pick<Candidate, 'devices' | 'runsIn'>> {
  readonly usualName: string;
  /** Matches the name of every file in this format. */
  readonly pattern: RegExp;
  /** Nothing for a file that is run without Python. */
  pythonNeeds?(file: string): Promise<PythonNeeds | undefined>;
  load(file: string, options: LoadOptions): Promise<Model>;
}

export interface FileBackend extends Backend {
  /** Loads a file as this format, whatever its name. */
  loadFile: FileFormat['load'];
}

/** In a folder, the model is the file that has the usual name, or else the only one whose name matches. */
export function fileBackend(format: FileFormat): FileBackend {
  const {
    usualName,
    pattern,
    pythonNeeds,
    load,
    devices = ['cpu', 'gpu'],
    runsIn = 'host',
    ...facts
  } = format;
  const loadFile: FileFormat['load'] = (file, options) => refuseStandIn(file).then(() => load(file, options));

  function matchesAt(target: string, paths: readonly string[]): string[] {
    if (paths.includes(target)) return pattern.test(posix.basename(target)) ? [target] : [];
    // Triton lets `model.onnx` be a folder, for a model whose weights are in files of their own.
    const usual = posix.join(target, usualName);
    if (paths.some((path) => path === usual || path.startsWith(`${usual}/`))) return matchesAt(usual, paths);
    return paths.filter((path) => {
      const name = posix.basename(path);
      return pattern.test(name) && !name.startsWith('.') && path === posix.join(target, name);
    });
  }

  return {
    ...facts,
    loadFile,
    detect(files, { filename = '.' }) {
      const paths = files.map(({ path }) => path);
      const matches = matchesAt(filename, paths);
      const [first] = matches;
      if (first === undefined) return undefined;
      return {
        backend: format.name,
        ...needsOf(files, matches.length === 1 ? first : filename),
        devices,
        runsIn,
        async pythonNeeds(directory) {
          if (pythonNeeds === undefined || matches.length > 1) return undefined;
          await refuseStandIn(join(directory, first));
          return pythonNeeds(join(directory, first));
        },
        async load(directory, options) {
          if (matches.length === 1) return loadFile(join(directory, first), options);
          throw invalid(
            `Any of ${quoteAll(matches.map((path) => posix.basename(path)).sort())} could be the model. Call the ` +
              `right one ${usualName}, or name it with "filename" under "load" in model.yaml.`,
          );
        },
      };
    },
  };
}
