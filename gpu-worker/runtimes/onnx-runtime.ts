import { readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { usesCuda } from './cuda.ts';
import { CUDA_13_WHEELS, CUDA_FILES } from './cuda-wheels.ts';
import { installOnce } from './install.ts';
import { fromNpm } from './npm-packages.ts';
import { fromWheels } from './wheels.ts';

const VERSION = '1.31.1';
const BINARIES = `bin/napi-v6/${process.platform}/${process.arch}`;

const fillForCpu = fromNpm([
  {
    name: 'onnxruntime-node',
    version: VERSION,
    sha512: 'ijnSghbDHVWaQ2nDPmVccPlCHI8kH1Mx1aJ4a/qzRP16bBcVs4E3EqZQKZCkhWnbqN1tuQWxagimFtDpbPYYQw==',
    wanted: new RegExp(String.raw`^(package\.json|dist/\w+\.js|${BINARIES}/.*)$`),
  },
  {
    name: 'onnxruntime-common',
    version: VERSION,
    sha512: 'F+nnYNiQtmNJ95V6R/isBJqiVpdANCrsMEg1OaF+Bkbl3GAtzWLR7Ng17Ld0QtYtYJyotOHPJzOQn1Y6PLZjpg==',
    wanted: /^(package\.json|dist\/cjs\/.*\.js(on)?)$/,
  },
]);

const GPU_WHEEL = {
  name: 'onnxruntime-gpu',
  version: VERSION,
  sha256: '05d548956197b9d01f59b625de740e0d6be3593f874e241a12dc0362650ecdf7',
};

/**
 * The npm package leaves the CUDA provider out. The makers' wheel of the same version has it, and its own
 * `libonnxruntime` replaces the package's, so that the library and its provider come from one build.
 */
async function fillForCuda(folder: string, scratch: string): Promise<void> {
  await fillForCpu(folder, scratch);
  const libraries = /^onnxruntime\/capi\/libonnxruntime(_providers_(cuda|shared))?\.so/;
  await fromWheels([GPU_WHEEL, ...CUDA_13_WHEELS], [libraries, CUDA_FILES])(folder, scratch);
  const unpacked = join(folder, 'onnxruntime/capi');
  for (const file of await readdir(unpacked)) {
    const soname = file.replace(`.so.${VERSION}`, '.so.1');
    await rename(join(unpacked, file), join(folder, 'node_modules/onnxruntime-node', BINARIES, soname));
  }
}

/** The folder whose `node_modules/` holds onnxruntime-node, fetched on first use. */
export async function onnxRuntimeFolder(): Promise<string> {
  const cudaBuild = `onnxruntime-cuda-${VERSION}`;
  return usesCuda(cudaBuild)
    ? installOnce(cudaBuild, fillForCuda)
    : installOnce(`onnxruntime-${VERSION}`, fillForCpu);
}

/** Where the CUDA build in `folder` keeps NVIDIA's libraries. The provider has no search path of its own. */
export function onnxCudaLibraryFolders(folder: string): string[] {
  return [join(folder, 'nvidia/cu13/lib'), join(folder, 'nvidia/cudnn/lib')];
}
