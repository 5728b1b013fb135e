import { existsSync } from 'node:fs';
import { delimiter } from 'node:path';
import { packagePath } from '../../../contracts/installation.ts';
import { hasNvidiaDriver } from '../../runtimes/cuda.ts';
import { onnxCudaLibraryFolders, onnxLibraryIn, onnxRuntimeFolder } from '../../runtimes/onnx-runtime.ts';
import type { Backend } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { HostPool } from '../host/host-pool.ts';

const hosts = new HostPool('ONNX Runtime');

export const onnxBackend: Backend = fileBackend('model.onnx', /\.onnx$/i, async (path, { log, threads }) => {
  const runtime = await onnxRuntimeFolder();
  const cudaFolders = onnxCudaLibraryFolders(runtime).filter((folder) => existsSync(folder));
  const program = {
    script: packagePath('dist/onnx-host.js'),
    args: [onnxLibraryIn(runtime), cudaFolders.length > 0 && hasNvidiaDriver() ? 'cuda' : 'cpu'],
    // It makes few objects of its own, and needs little room for them.
    flags: ['--max-semi-space-size=1'],
    env: {
      LD_LIBRARY_PATH: [...cudaFolders, process.env.LD_LIBRARY_PATH].filter(Boolean).join(delimiter),
      // The makers' builds report usage to Microsoft unless told not to.
      ORT_DISABLE_TELEMETRY: '1',
    },
  };
  return hosts.load(program, { format: 'onnx', path, threads }, log);
});
