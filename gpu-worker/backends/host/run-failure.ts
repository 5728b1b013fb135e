import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';

const OUT_OF_MEMORY = /failed to allocate|allocation failed|bad_alloc|out of memory|\bOOM\b/i;
const NO_KERNEL = /not registered|Unknown op/i;
const UNSUPPORTED = /not (yet |been )?(supported|implemented)/i;
const DEVICE_FAULT = /\b(CUDA|CUDNN|CUBLAS)[ _](failure|error)/i;

/**
 * Sorts an error from a run by whose fault it is. These runtimes give a message and no code. Whatever
 * is not the runtime's or the device's failure is put down to the input.
 */
export function runFailure(cause: unknown): TensorlaneError {
  const message = messageOf(cause).replace(/\s+/g, ' ').trim().slice(0, 1000);
  if (OUT_OF_MEMORY.test(message))
    return new TensorlaneError('busy', `The model ran out of memory: ${message}`, { cause });
  // No input would do better, so this fails the trial run and with it the load.
  if (NO_KERNEL.test(message)) return new TensorlaneError('precondition', message, { cause });
  if (UNSUPPORTED.test(message)) return new TensorlaneError('unsupported', message, { cause });
  return new TensorlaneError(DEVICE_FAULT.test(message) ? 'internal' : 'invalid', message, { cause });
}
