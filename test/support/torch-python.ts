/** The Python environment that the tests of PyTorch and Hugging Face models share. The product makes it, as it would a user's. */
import { cachePath } from '../../contracts/installation.ts';
import { HUGGING_FACE_PACKAGES } from '../../gpu-worker/backends/python/hugging-face/packages.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { openEnvironment } from '../../gpu-worker/platform/python/environment.ts';

const log = createLogger({ format: 'text', level: 'warn' });

/** The interpreter, for making fixtures and for `TENSORLANE_PYTHON`. A Hugging Face repository gets the same one by itself. */
export async function torchPython(): Promise<string> {
  const needs = { requirements: [], defaults: HUGGING_FACE_PACKAGES };
  const { python, release } = await openEnvironment(needs, { directory: cachePath(), device: 'cpu', log });
  release();
  return python;
}
