import { existsSync } from 'node:fs';
import { delimiter } from 'node:path';
import { packagePath } from '../../../contracts/installation.ts';
import {
  onnxCudaLibraryFolders,
  onnxLibraryIn,
  onnxRuntimeFolder,
} from '../../platform/runtimes/onnx-runtime.ts';
import { isOnGpu, type LoadOptions, runsAtOnce, type TensorModel } from '../backend.ts';
import { type FileBackend, fileBackend } from '../file-backend.ts';
import type { HostProgram } from '../host/host-process.ts';

/** Has glibc ask for transparent huge pages. Runs of MiniLM are then 4% quicker, and those of ResNet-50 2 to 3%. */
export const HUGE_PAGES: Readonly<Record<string, string>> = {
  GLIBC_TUNABLES: process.env.GLIBC_TUNABLES ?? 'glibc.malloc.hugetlb=1',
};

export const onnxBackend: FileBackend = fileBackend({
  name: 'onnx',
  usualName: 'model.onnx',
  pattern: /\.onnx$/i,
  settings: ['threads', 'precision'],
  canDisableTf32: true,
  triton: { platform: 'onnxruntime_onnx', backend: 'onnxruntime', default_model_filename: 'model.onnx' },
  load,
});

async function load(path: string, { log, threads, gpu, mapOutputs }: LoadOptions): Promise<TensorModel> {
  const { poolOf } = await import('../host/host-pool.ts');
  const source = { format: 'onnx', path, threads, mapOutputs } as const;
  if (gpu !== undefined) {
    const onGpu = { ...source, precision: gpu.precision, gpuBytes: gpu.allowance?.modelBytes };
    const model = await poolOf('ONNX Runtime', 'gpu').load(await onnxHost('gpu'), onGpu, { log, gpu });
    if (isOnGpu(model)) return model;
    // None of its nodes has a CUDA kernel. On the CPU it holds no context, and has more threads to run on.
    await model.close();
  }
  return poolOf('ONNX Runtime', 'cpu').load(await onnxHost('cpu'), source, { log });
}

export async function onnxHost(device: 'cpu' | 'gpu'): Promise<HostProgram> {
  const runtime = await onnxRuntimeFolder();
  const cudaFolders = onnxCudaLibraryFolders(runtime).filter((folder) => existsSync(folder));
  return {
    script: packagePath('dist/onnx-host.js'),
    args: [onnxLibraryIn(runtime), device],
    // The host makes few JavaScript objects, so a small young generation saves memory.
    flags: ['--max-semi-space-size=1'],
    env: {
      ...HUGE_PAGES,
      LD_LIBRARY_PATH: [...cudaFolders, process.env.LD_LIBRARY_PATH].filter(Boolean).join(delimiter),
      // The published builds report usage to Microsoft unless told not to.
      ORT_DISABLE_TELEMETRY: '1',
      // The runtime makes a CUDA stream and its handles for each thread that calls it, in the middle of a request.
      // One thread has them all from the warm-up on, and the main thread readies the next run meanwhile.
      // On a CPU too each thread keeps buffers of its own, so there are only as many as runs can overlap.
      UV_THREADPOOL_SIZE: String(device === 'gpu' ? 1 : runsAtOnce(1)),
    },
  };
}
