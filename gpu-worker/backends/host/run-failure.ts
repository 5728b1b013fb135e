import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';

const OUT_OF_MEMORY = /failed to allocate|allocation failed|bad_alloc|out of memory|\bOOM\b/i;
const DEVICE_FAULT = /\b(CUDA|CUDNN|CUBLAS)[ _](failure|error)/i;

/**
 * Sorts an error from a run by whose fault it is. These runtimes give a message and no code. The model has
 * already run on a trial input, so a failure that is not the device's is the doing of this input.
 */
export function runFailure(cause: unknown): TensorlaneError {
  const message = messageOf(cause).replace(/\s+/g, ' ').trim().slice(0, 1000);
  if (OUT_OF_MEMORY.test(message))
    return new TensorlaneError('busy', `The model ran out of memory: ${message}`, { cause });
  return new TensorlaneError(DEVICE_FAULT.test(message) ? 'internal' : 'invalid', message, { cause });
}
