import { messageOf } from '../../../contracts/errors.ts';
import { packagePath } from '../../../contracts/installation.ts';
import type { Logger } from '../../platform/log.ts';
import { libtensorflowPath } from '../../platform/runtimes/libtensorflow.ts';
import { tfjsBindingPath, tfjsFolder } from '../../platform/runtimes/tfjs.ts';
import type { GpuAllowance, LoadOptions, TensorModel } from '../backend.ts';
import { type FileBackend, fileBackend } from '../file-backend.ts';
import type { HostProgram } from '../host/host-process.ts';

export const tfjsBackend: FileBackend = fileBackend({
  name: 'tfjs',
  usualName: 'model.json',
  pattern: /(^|\.)model\.json$/,
  triton: { platform: 'tensorflow_js' },
  load: (path, options) => loadInTfjs('tfjs', path, options),
});

export async function loadInTfjs(
  format: 'tfjs' | 'keras',
  path: string,
  { log, gpu }: LoadOptions,
): Promise<TensorModel> {
  const device = gpu === undefined ? 'cpu' : 'gpu';
  const { poolOf } = await import('../host/host-pool.ts');
  const host = await tfjsHost(device, log, gpu?.allowance);
  return poolOf('TF.js', device).load(host, { format, path }, { log, gpu });
}

export async function tfjsHost(
  device: 'cpu' | 'gpu',
  log: Logger,
  allowance?: GpuAllowance,
): Promise<HostProgram> {
  // The binding takes no options, so its memory is limited by how much of the free memory it must leave alone.
  const spareMiB = allowance && Math.floor((allowance.freeBytes - allowance.modelBytes) / 2 ** 20);
  return {
    script: packagePath('dist/tfjs-host.js'),
    args: [device, await tfjsFolder(), ...(await nativeLibraries(log))],
    env: {
      TF_CPP_MIN_LOG_LEVEL: '2',
      TF_FORCE_GPU_ALLOW_GROWTH: 'true',
      ...(spareMiB !== undefined && spareMiB > 0 && { TF_DEVICE_MIN_SYS_MEMORY_IN_MB: String(spareMiB) }),
      ...(device === 'cpu' && { CUDA_VISIBLE_DEVICES: '' }),
    },
  };
}

async function nativeLibraries(log: Logger): Promise<string[]> {
  try {
    const binding = await tfjsBindingPath();
    return [await libtensorflowPath(), binding];
  } catch (error) {
    log.warn(
      `TF.js runs in plain JavaScript, which is many times slower and uses no GPU. ${messageOf(error)}`,
    );
    return [];
  }
}
