/** Installs the CUDA builds of the runtimes, and compiles the stand-ins for the libraries that they call. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
} from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { cachePath, packagePath } from '../../../contracts/installation.ts';

const SOURCES = packagePath('test/support/cuda');

/** A cache of their own, since the server prefers a CUDA build wherever it finds one. */
export const CUDA_CACHE = cachePath('cuda');
const RUNTIMES = join(CUDA_CACHE, 'runtimes');

/** The libraries of NVIDIA's wheels that are stood in for, and what gcc makes each from. The rest stay real. */
const REPLACED: Readonly<Record<string, string[]>> = {
  'libcudart.so.12': ['runtime.c', '-DCUDA_MAJOR=12'],
  'libcudart.so.13': ['runtime.c', '-DCUDA_MAJOR=13'],
  'libcublas.so.12': ['cublas.c', '-DCUDA_MAJOR=12'],
  'libcublas.so.13': ['cublas.c', '-DCUDA_MAJOR=13'],
  'libcublasLt.so.12': ['cublas-lt.c'],
  'libcublasLt.so.13': ['cublas-lt.c'],
  'libcudnn.so.9': ['cudnn.c', 'descriptor.c', '-lm'],
};

/** The driver also holds what the libraries of one process share. */
const DRIVER = ['driver.c', 'card.c', 'kernels.c', 'arithmetic.c', '-l:libstdc++.so.6'];

export function installCudaRuntimes(): void {
  const args = [packagePath('dist/tensorlane.js'), 'runtimes', 'tensorflow', 'onnx', 'tfjs', '--cuda'];
  execFileSync(process.execPath, args, {
    env: { ...process.env, TENSORLANE_CACHE_DIR: CUDA_CACHE },
    stdio: ['ignore', 'ignore', 'inherit'],
  });
}

/**
 * A folder, built once for each revision of the sources, that holds:
 * - `driver/`, with what NVIDIA's driver installs: libcuda, NVML and nvidia-smi;
 * - `runtimes/`, with links to the files of the CUDA runtimes, and each stand-in where its original would be.
 *   So a stand-in is found only if the real library would have been.
 */
export function buildStandIn(): string {
  const files = runtimeFiles();
  const hash = createHash('sha256').update(files.join());
  for (const source of readdirSync(SOURCES)) hash.update(readFileSync(join(SOURCES, source)));
  const folder = join(CUDA_CACHE, `stand-in-${hash.digest('hex').slice(0, 12)}`);
  if (existsSync(folder)) return folder;

  const draft = mkdtempSync(join(CUDA_CACHE, '.draft-'));
  try {
    const libcuda = buildDriver(join(draft, 'driver'), files);
    for (const real of files) {
      const path = join(draft, 'runtimes', relative(RUNTIMES, real));
      const sources = REPLACED[basename(real)];
      mkdirSync(dirname(path), { recursive: true });
      if (sources) compileLibrary(path, [...sources, libcuda], functionsOf(real));
      else symlinkSync(real, path);
    }
    renameSync(draft, folder);
  } catch (error) {
    // Another test process may have built the same folder meanwhile.
    if (!existsSync(folder)) throw error;
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return folder;
}

/** Every file of the CUDA builds, and the other runtimes as whole folders. */
function runtimeFiles(): string[] {
  return readdirSync(RUNTIMES)
    .filter((name) => !name.startsWith('.'))
    .flatMap((name) =>
      name.includes('-cuda-')
        ? readdirSync(join(RUNTIMES, name), { recursive: true, withFileTypes: true })
            .filter((entry) => !entry.isDirectory())
            .map((entry) => join(entry.parentPath, entry.name))
        : join(RUNTIMES, name),
    )
    .sort();
}

/** Returns the path of libcuda. */
function buildDriver(folder: string, files: string[]): string {
  // No wheel holds the driver, but TensorFlow has a forwarder for each of its functions.
  const names = files.filter((file) => file.endsWith('/libtensorflow_framework.so.2')).flatMap(functionsOf);
  const named = (pattern: RegExp) => names.filter((name) => pattern.test(name));
  const libcuda = join(folder, 'libcuda.so.1');
  mkdirSync(folder);
  compileLibrary(libcuda, DRIVER, named(/^cu[A-Z]/));
  compileLibrary(join(folder, 'libnvidia-ml.so.1'), ['nvml.c', libcuda], named(/^nvml/));
  gcc(['nvidia-smi.c', 'card.c', '-o', join(folder, 'nvidia-smi')]);
  return libcuda;
}

function functionsOf(library: string): string[] {
  const table = execFileSync('nm', ['--dynamic', '--defined-only', library], { maxBuffer: 2 ** 28 });
  return Array.from(table.toString().matchAll(/ T (\w+)/g), ([, name = '']) => name);
}

/** Those of `functions` that the sources do not define do nothing. */
function compileLibrary(path: string, sources: string[], functions: string[]): void {
  const skips = ['#include "skip.h"', ...functions.map((name) => `SKIP(${name})`)].join('\n');
  // Callers ask for symbols in a version named after the library. And TensorFlow's forwarders have the names
  // of the library's own functions, so calls within it are bound at once.
  const linking = `-Wl,-soname,${basename(path)},--default-symver,-Bsymbolic,--no-undefined`;
  const object = `${path}.o`;
  gcc(['-O0', '-fPIC', '-c', '-x', 'c', '-', '-o', object], skips);
  gcc(['-shared', '-fPIC', linking, object, ...sources, '-o', path]);
  rmSync(object);
}

function gcc(args: string[], input?: string): void {
  execFileSync('gcc', ['-std=gnu11', '-O2', '-g', '-Wall', '-Wextra', '-Werror', '-I.', ...args], {
    cwd: SOURCES,
    env: process.env,
    input,
  });
}
