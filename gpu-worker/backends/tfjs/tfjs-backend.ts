import { messageOf } from '../../../contracts/errors.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { libtensorflowPath } from '../../runtimes/libtensorflow.ts';
import { tfjsBindingPath, tfjsFolder } from '../../runtimes/tfjs.ts';
import type { Logger } from '../../telemetry/log.ts';
import type { Backend } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { HostPool } from '../host/host-pool.ts';

const hosts = new HostPool('TF.js');

function loadAs(format: 'tfjs' | 'keras'): Backend['load'] {
  return async (path, { log }) => {
    const program = {
      script: packagePath('dist/tfjs-host.js'),
      args: [await tfjsFolder(), ...(await nativeLibraries(log))],
      env: { TF_CPP_MIN_LOG_LEVEL: '2', TF_FORCE_GPU_ALLOW_GROWTH: 'true' },
    };
    return hosts.load(program, { format, path }, log);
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

export const tfjsBackend: Backend = fileBackend('model.json', /(^|\.)model\.json$/, loadAs('tfjs'));

export const kerasBackend: Backend = fileBackend('model.h5', /\.(h5|hdf5|keras)$/i, loadAs('keras'));
