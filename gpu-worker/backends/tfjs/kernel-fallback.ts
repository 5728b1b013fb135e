/**
 * The binding to TensorFlow lacks some of TF.js's kernels, such as those for strings, and some settings of others.
 * Those run in plain JavaScript, so that every model which runs there runs here too.
 */
import { messageOf } from '../../../contracts/errors.ts';
import { machineFaultIn } from '../run-failure.ts';
import type { Kernel, KernelBackend, KernelCall, TensorInfo, Tfjs } from './library.ts';

/** `onFallback` is told the name of a kernel each time that plain JavaScript computes it. */
export function backKernelsWithJavaScript(
  tf: Tfjs,
  onGpu: boolean,
  onFallback: (kernel: string) => void,
): void {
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
  const copy = (
    { dataId, shape, dtype }: TensorInfo,
    from: KernelBackend,
    to: KernelBackend,
  ): TensorInfo => ({
    dataId: to.write(from.readSync(dataId), shape, dtype),
    shape,
    dtype,
  });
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
