/** Starts TF.js inside its host process. */
import { createRequire } from 'node:module';
import { join } from 'node:path';
import util from 'node:util';
import { messageOf } from '../../../contracts/errors.ts';
import { koffi } from '../../platform/ffi.ts';
import { machineFaultIn } from '../run-failure.ts';
import { linkTensorFlow } from '../tensorflow/c-api.ts';
import type { Kernel, KernelBackend, KernelCall, TensorInfo, Tfjs } from './library.ts';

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

/**
 * The binding to TensorFlow lacks some of TF.js's kernels, such as those for strings, and some settings of others.
 * Those run in plain JavaScript, so that every model that plain TF.js runs is served.
 * `onFallback` receives a kernel's name each time that this happens.
 */
function backKernelsWithJavaScript(tf: Tfjs, onGpu: boolean, onFallback: (kernel: string) => void): void {
  const plainBackend = tf.findBackend('cpu');
  for (const { kernelName, kernelFunc: plain } of tf.getKernelsForBackend('cpu')) {
    const native = tf.getKernel(kernelName, 'tensorflow')?.kernelFunc;
    const kernelFunc: Kernel['kernelFunc'] = (call) => {
      try {
        if (native !== undefined && !isWrongNatively(kernelName, call)) return native(call);
      } catch (error) {
        if (machineFaultIn(messageOf(error), onGpu) !== undefined) throw error;
      }
      // If the inputs were at fault, this refuses them too.
      const outputs = runElsewhere(plain, plainBackend, call);
      onFallback(kernelName);
      return outputs;
    };
    if (native !== undefined) tf.unregisterKernel(kernelName, 'tensorflow');
    tf.registerKernel({ kernelName, backendName: 'tensorflow', kernelFunc });
  }
}

/** TensorFlow's `Round` gives zeros for integers. Python never shows it, since there `tf.round` returns them as they are. */
function isWrongNatively(kernelName: string, { inputs }: KernelCall): boolean {
  return kernelName === 'Round' && Object.values(inputs)[0]?.dtype === 'int32';
}

/** Copies a call's inputs to another backend, runs its kernel there, and copies the outputs back. */
function runElsewhere(
  kernel: Kernel['kernelFunc'],
  there: KernelBackend,
  { inputs, attrs, backend: here }: KernelCall,
): TensorInfo | TensorInfo[] {
  function copy({ dataId, shape, dtype }: TensorInfo, from: KernelBackend, to: KernelBackend): TensorInfo {
    return { dataId: to.write(from.readSync(dataId), shape, dtype), shape, dtype };
  }
  const sent: TensorInfo[] = [];
  const send = (input: TensorInfo | undefined): TensorInfo | undefined => {
    if (input) sent.push(copy(input, here, there));
    return input && sent.at(-1);
  };
  try {
    // A kernel that takes any number of tensors gets them as a list.
    const copies = Array.isArray(inputs)
      ? inputs.map(send)
      : Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, send(input)]));
    const outputs = kernel({ inputs: copies, attrs, backend: there });
    sent.push(...[outputs].flat());
    return Array.isArray(outputs)
      ? outputs.map((output) => copy(output, there, here))
      : copy(outputs, there, here);
  } finally {
    for (const { dataId } of sent) there.disposeData(dataId);
  }
}
