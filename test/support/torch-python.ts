/** The Python environment that the tests of PyTorch models share. The product makes it, as it would a user's. */
import { cachePath } from '../../contracts/installation.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { openEnvironment } from '../../gpu-worker/platform/python/environment.ts';

/** What a file from this version of PyTorch gets when it has no requirements.txt. */
export const TORCH_REQUIREMENTS: readonly string[] = ['torch==2.13.*', 'numpy'];

const log = createLogger({ format: 'text', level: 'warn' });

/** The interpreter, for making fixtures and for `TENSORLANE_PYTHON`. */
export async function torchPython(): Promise<string> {
  const needs = { requirements: [], defaults: TORCH_REQUIREMENTS };
  const { python, release } = await openEnvironment(needs, { directory: cachePath(), device: 'cpu', log });
  release();
  return python;
}
