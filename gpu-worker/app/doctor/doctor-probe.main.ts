/**
 * Tries one runtime for the doctor, in a process of its own, since a broken one may crash it. Arguments: the runtime,
 * the device or `none`, `cuda` for a CUDA build, and then those of the runtime's host. It prints each `ProbeReport` as a line of JSON.
 */
import { readFileSync, writeSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { failureOf } from '../../../contracts/errors.ts';
import { openRuntime } from '../../backends/onnx/c-api.ts';
import { hostedOnnx } from '../../backends/onnx/resident.ts';
import { openCApi } from '../../backends/tensorflow/c-api.ts';
import { checkTensorFlow } from '../../backends/tensorflow/gpu-checks.ts';
import { loadLibrary } from '../../backends/tfjs/load-library.ts';
import { checkTfjs } from '../../backends/tfjs/resident.ts';
import { koffi } from '../../platform/ffi.ts';
import { libtensorflowPath } from '../../platform/runtimes/libtensorflow.ts';
import { CUDA_LIBRARIES, type ProbeReport, type RuntimeName } from './runtimes.ts';

type Arguments = [runtime: RuntimeName, device: string, cuda: string, ...hostArguments: string[]];
const [runtime, device, cuda, ...hostArguments] = process.argv.slice(2) as Arguments;
const onGpu = device === 'gpu';

interface Opened {
  /** Has the runtime open NVIDIA's libraries as it does on a GPU. None of them needs a driver for that. */
  openLibraries(): unknown;
  check(): Promise<void>;
}

const OPENERS: Readonly<Record<RuntimeName, () => Promise<Opened>>> = {
  async tensorflow() {
    const api = await openCApi();
    const check = (): Promise<void> => checkTensorFlow(api, onGpu ? { precision: 'tf32' } : undefined);
    return { openLibraries: runTensorFlowsOwnSearch, check };
  },
  async tfjs() {
    const [, folder = '', libtensorflow, binding] = hostArguments;
    const { tf, device: actual } = await loadLibrary(folder, libtensorflow, binding);
    return { openLibraries: runTensorFlowsOwnSearch, check: () => checkTfjs(tf, actual, onGpu) };
  },
  async onnx() {
    const { check } = hostedOnnx(openRuntime(hostArguments[0] ?? ''), onGpu);
    const dlopen = koffi.load(null).func('void *dlopen(const char *, int)');
    const RTLD_NOW = 2;
    return { openLibraries: () => CUDA_LIBRARIES.onnx.map((name) => dlopen(name, RTLD_NOW)), check };
  },
};

/** `TryDlopenCUDALibraries` is what decides whether TensorFlow registers a GPU. It writes a status where it is told. */
async function runTensorFlowsOwnSearch(): Promise<void> {
  const framework = koffi.load(join(dirname(await libtensorflowPath()), 'libtensorflow_framework.so.2'));
  framework.func('_ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv', 'void *', ['void *'])(
    new BigUint64Array(1),
  );
}

/** Where each library that is in this process came from. */
function findInProcess(names: readonly string[]): Record<string, string | null> {
  const paths = readFileSync('/proc/self/maps', 'utf8').match(/\/.*$/gm) ?? [];
  return Object.fromEntries(
    names.map((name) => [name, paths.find((path) => basename(path).startsWith(name)) ?? null]),
  );
}

function report(found: ProbeReport): void {
  writeSync(1, `${JSON.stringify(found)}\n`);
}

try {
  const { openLibraries, check } = await OPENERS[runtime]();
  if (cuda === 'cuda') {
    await openLibraries();
    report({ libraries: findInProcess(CUDA_LIBRARIES[runtime]) });
  }
  if (device !== 'none') await check();
  report({ passed: true });
} catch (error) {
  report({ failure: failureOf(error) });
}
// An orderly exit would run the runtimes' destructors, which may wait for a GPU that is gone.
process.kill(process.pid, 'SIGKILL');
