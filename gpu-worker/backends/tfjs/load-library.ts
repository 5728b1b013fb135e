import { createRequire } from 'node:module';
import { join } from 'node:path';
import util from 'node:util';
import koffi from 'koffi';
import { linkTensorFlow } from '../tensorflow/link.ts';
import { backKernelsWithJavaScript } from './kernel-fallback.ts';
import type { Tfjs } from './library.ts';

const PACKAGE = '@tensorflow/tfjs-node-gpu';

/** Loads TF.js from `folder`, on tfjs-node-gpu's kernels if there is a binding, and else in plain JavaScript. */
export async function loadLibrary(
  folder: string,
  libtensorflow: string | undefined,
  bindingPath: string | undefined,
  onFallback: (kernel: string) => void = () => {},
): Promise<{ tf: Tfjs; device: string }> {
  const load = createRequire(join(folder, 'index.js'));
  const tf: Tfjs = load('@tensorflow/tfjs');
  if (libtensorflow === undefined || bindingPath === undefined) {
    await tf.setBackend('cpu');
    return { tf, device: 'CPU' };
  }

  // The kernels call these two, which Node 23 removed.
  Object.assign(util, {
    isArray: Array.isArray,
    isNullOrUndefined: (value: unknown): boolean => value === null || value === undefined,
  });
  await linkTensorFlow(libtensorflow);
  // The library must stay loaded, and koffi unloads one that is garbage collected.
  Object.assign(globalThis, { libtensorflow: koffi.load(libtensorflow, { global: true }) });
  const binding: { isUsingGpuDevice(): boolean } = load(bindingPath);
  // The backend is compiled to ES5, and calls its base class as a function, which a class of the ES2017 bundle refuses.
  const { prototype } = tf.KernelBackend;
  // biome-ignore lint/complexity/useArrowFunction: an arrow function could not be a base class.
  tf.KernelBackend = Object.assign(function () {}, { prototype });
  load(`${PACKAGE}/dist/register_all_kernels.js`);
  const { NodeJSKernelBackend } = load(`${PACKAGE}/dist/nodejs_kernel_backend.js`);
  tf.registerBackend('tensorflow', () => new NodeJSKernelBackend(binding, PACKAGE), 3);
  // TF.js would go on in plain JavaScript, and still name this backend as its own.
  if (!(await tf.setBackend('tensorflow'))) throw new Error("TF.js could not start on TensorFlow's kernels.");
  const onGpu = binding.isUsingGpuDevice();
  backKernelsWithJavaScript(tf, onGpu, onFallback);
  return { tf, device: onGpu ? 'GPU' : 'CPU' };
}
