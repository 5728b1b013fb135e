import { readdirSync } from 'node:fs';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import {
  ONNX_GPU_WHEEL,
  ONNX_NVIDIA_WHEELS,
  ONNX_VERSION,
  type Wheel,
} from '../../../contracts/runtime-wheels.ts';
import { CUDA_FILES, usesCuda } from './cuda.ts';
import { installOnce, isInstalled } from './install.ts';
import { fromNpm, fromWheels } from './packages.ts';

const CPU_BUILD = `onnxruntime-${ONNX_VERSION}`;
export const ONNX_CUDA_BUILD: string = `onnxruntime-cuda-${ONNX_VERSION}`;
const BINARIES = `bin/napi-v6/${process.platform}/${process.arch}`;
const LIBRARIES = `node_modules/onnxruntime-node/${BINARIES}`;

const fillForCpu = fromNpm([
  {
    name: 'onnxruntime-node',
    version: ONNX_VERSION,
    sha512: 'ijnSghbDHVWaQ2nDPmVccPlCHI8kH1Mx1aJ4a/qzRP16bBcVs4E3EqZQKZCkhWnbqN1tuQWxagimFtDpbPYYQw==',
    wanted: new RegExp(`^${BINARIES}/libonnxruntime`),
  },
]);

/** The npm package leaves the CUDA provider out. Microsoft's wheel has it, and the library of the same build. */
async function fillForCuda(
  folder: string,
  scratch: string,
  nvidia: readonly Wheel[] = ONNX_NVIDIA_WHEELS,
): Promise<void> {
  const libraries = /^onnxruntime\/capi\/libonnxruntime(_providers_(cuda|shared))?\.so/;
  await fromWheels([ONNX_GPU_WHEEL, ...nvidia], [libraries, /^onnxruntime\/LICENSE$/, CUDA_FILES])(
    folder,
    scratch,
  );
  const unpacked = join(folder, 'onnxruntime/capi');
  await mkdir(join(folder, LIBRARIES), { recursive: true });
  for (const file of await readdir(unpacked)) {
    const soname = file.replace(`.so.${ONNX_VERSION}`, '.so.1');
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
  return installOnce(`onnxruntime-gpu-${ONNX_VERSION}`, (folder, scratch) =>
    fillForCuda(folder, scratch, []),
  );
}

export function onnxLibraryIn(folder: string): string {
  const name = readdirSync(join(folder, LIBRARIES)).find((file) => file.startsWith('libonnxruntime.'));
  return join(folder, LIBRARIES, name ?? 'libonnxruntime.so.1');
}

/** Where the CUDA build in `folder` keeps NVIDIA's libraries. The provider has no search path of its own. */
export function onnxCudaLibraryFolders(folder: string): string[] {
  return [join(folder, 'nvidia/cu13/lib'), join(folder, 'nvidia/cudnn/lib')];
}
