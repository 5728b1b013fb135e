import { type ErrorKind, messageOf, TensorlaneError } from '../../contracts/errors.ts';

const OUT_OF_MEMORY =
  /failed to allocate|alloc(ation)?[ _]failed|bad_alloc|out[ _]of[ _]memory|\bOOM\b|RESOURCE_EXHAUSTED|is smaller than requested bytes/i;
/**
 * How CUDA, its libraries and the runtimes report a fault of the GPU. The bare word "cuda" is no sign: it is in the
 * paths of source files, which ONNX Runtime names when it refuses an input too.
 */
const DEVICE_FAULT = new RegExp(
  [
    /\b(CUDA|CUDNN(_FE)?|CUBLAS|CUFFT|CURAND|CUSOLVER|CUSPARSE)[ _](launch )?(failure|error|status)/,
    /\bcudaError|cuDNN (is not available|is unavailable|Frontend|failed)|\bNo (DNN|BLAS)\b|\bDNN (library|support)/,
    /\bBlas \w+ launch failed|without BLAS support|No algorithm worked|an illegal (memory access|instruction)/,
    /no kernel image is available|unspecified launch failure|device-side assert|uncorrectable ECC/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'i',
);
const NO_KERNEL = /not registered|Unknown op/i;
const UNSUPPORTED = /not (yet |been )?(supported|implemented)/i;

/** `busy` if a runtime's message says that memory ran out, and `device` if it says that the GPU failed. */
export function machineFaultIn(message: string, onGpu: boolean): 'busy' | 'device' | undefined {
  if (OUT_OF_MEMORY.test(message)) return 'busy';
  return onGpu && DEVICE_FAULT.test(message) ? 'device' : undefined;
}

/**
 * Sorts an error from a run by whose fault it is. The hosted runtimes give little more than a message. Whatever
 * is not the runtime's or the device's failure is put down to the input.
 */
export function runFailure(cause: unknown, onGpu: boolean): TensorlaneError {
  if (cause instanceof TensorlaneError) return cause;
  const whole = messageOf(cause).replace(/\s+/g, ' ').trim();
  const kind = machineFaultIn(whole, onGpu) ?? kindIn(whole);
  const message = whole.slice(0, 1000);
  return new TensorlaneError(kind, kind === 'busy' ? `The model ran out of memory: ${message}` : message, {
    cause,
  });
}

function kindIn(message: string): ErrorKind {
  // No input would do better, so this fails the trial run and with it the load.
  if (NO_KERNEL.test(message)) return 'precondition';
  return UNSUPPORTED.test(message) ? 'unsupported' : 'invalid';
}
