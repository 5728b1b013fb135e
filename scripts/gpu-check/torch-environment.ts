/** Apart from the check itself, since `launch.ts` runs unbundled and cannot import the worker's `.proto` files. */
import { cachePath } from '../../contracts/installation.ts';
import { USUAL_TORCH } from '../../gpu-worker/backends/python/torch-file.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { openEnvironment, type PythonEnvironment } from '../../gpu-worker/platform/python/environment.ts';

/** `TENSORLANE_PYTHON` if it is set, and else the environment that a PyTorch model with no requirements gets. */
export function openTorch(cpu: boolean): Promise<PythonEnvironment> {
  const log = createLogger({ format: 'text', level: 'info' });
  const needs = { requirements: [], defaults: [USUAL_TORCH, 'numpy'] };
  return openEnvironment(needs, { directory: cachePath(), device: cpu ? 'cpu' : 'gpu', log });
}
