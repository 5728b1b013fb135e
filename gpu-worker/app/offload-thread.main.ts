/** A thread that decodes images, and reads and writes large JSON. */
import { type MessagePort, parentPort } from 'node:worker_threads';
import { failureOf } from '../../contracts/errors.ts';
import { mapArrays, type Order, type Outcome } from '../platform/threads/messages.ts';
import { JOBS } from './offload-jobs.ts';

const port = parentPort as MessagePort;

port.on('message', ({ job, args }: Order) => {
  try {
    // A Buffer arrives as a plain array.
    const revived = args.map((arg) => (arg instanceof Uint8Array ? Buffer.from(arg.buffer) : arg));
    const result: unknown = Reflect.apply(JOBS[job], undefined, revived);
    const moved = new Set<ArrayBuffer>();
    mapArrays(result, (array) => {
      // Node's pool of small buffers cannot be given away, and is copied.
      if (array.buffer.byteLength > 2 * Buffer.poolSize) moved.add(array.buffer as ArrayBuffer);
      return array;
    });
    port.postMessage({ result } satisfies Outcome, [...moved]);
  } catch (error) {
    port.postMessage(failureOf(error) satisfies Outcome);
  }
});
