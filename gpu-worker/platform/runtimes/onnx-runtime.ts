import { readdirSync } from 'node:fs';
import { readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { CUDA_13_WHEELS, CUDA_FILES, usesCuda } from './cuda.ts';
import { installOnce, isInstalled } from './install.ts';
import { fromNpm, fromWheels, type Wheel } from './packages.ts';

const VERSION = '1.31.1';
const CPU_BUILD = `onnxruntime-${VERSION}`;
export const ONNX_CUDA_BUILD: string = `onnxruntime-cuda-${VERSION}`;
const BINARIES = `bin/napi-v6/${process.platform}/${process.arch}`;
const LIBRARIES = `node_modules/onnxruntime-node/${BINARIES}`;

const fillForCpu = fromNpm([
  {
    name: 'onnxruntime-node',
    version: VERSION,
    sha512: 'ijnSghbDHVWaQ2nDPmVccPlCHI8kH1Mx1aJ4a/qzRP16bBcVs4E3EqZQKZCkhWnbqN1tuQWxagimFtDpbPYYQw==',
    wanted: new RegExp(`^${BINARIES}/libonnxruntime`),
  },
]);

const GPU_SHA256 = '05d548956197b9d01f59b625de740e0d6be3593f874e241a12dc0362650ecdf7';
const GPU_WHEEL: Wheel = ['onnxruntime-gpu', VERSION, GPU_SHA256];

/**
 * The npm package leaves the CUDA provider out. Microsoft's wheel of the same version has it, and its own
 * `libonnxruntime` replaces the package's, so that the library and its provider come from one build.
 */
async function fillForCuda(
  folder: string,
  scratch: string,
  nvidia: readonly Wheel[] = CUDA_13_WHEELS,
): Promise<void> {
  await fillForCpu(folder, scratch);
  const libraries = /^onnxruntime\/capi\/libonnxruntime(_providers_(cuda|shared))?\.so/;
  await fromWheels([GPU_WHEEL, ...nvidia], [libraries, CUDA_FILES])(folder, scratch);
  const unpacked = join(folder, 'onnxruntime/capi');
  for (const file of await readdir(unpacked)) {
    const soname = file.replace(`.so.${VERSION}`, '.so.1');
    await rename(join(unpacked, file), join(folder, LIBRARIES, soname));
  }
}

export function hasOnnxRuntime(): boolean {
  return isInstalled(usesCuda(ONNX_CUDA_BUILD) ? ONNX_CUDA_BUILD : CPU_BUILD);
}

/** The folder that holds the runtime's libraries, fetched on first use. */
export async function onnxRuntimeFolder(): Promise<string> {
  return usesCuda(ONNX_CUDA_BUILD)
    ? installOnce(ONNX_CUDA_BUILD, fillForCuda)
    : installOnce(CPU_BUILD, fillForCpu);
}

/** A folder like the CUDA build's, for a machine that has NVIDIA's libraries already. */
export function onnxWithoutNvidiaLibraries(): Promise<string> {
  return installOnce(`onnxruntime-gpu-${VERSION}`, (folder, scratch) => fillForCuda(folder, scratch, []));
}

export function onnxLibraryIn(folder: string): string {
  const name = readdirSync(join(folder, LIBRARIES)).find((file) => file.startsWith('libonnxruntime.'));
  return join(folder, LIBRARIES, name ?? 'libonnxruntime.so.1');
}

/** Where the CUDA build in `folder` keeps NVIDIA's libraries. The provider has no search path of its own. */
export function onnxCudaLibraryFolders(folder: string): string[] {
  return [join(folder, 'nvidia/cu13/lib'), join(folder, 'nvidia/cudnn/lib')];
}
