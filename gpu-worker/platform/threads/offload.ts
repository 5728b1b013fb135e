/**
 * Decodes images, and reads and writes large JSON, on other threads. Each takes milliseconds, so on the event
 * loop alone one core would decide how fast a GPU is fed, and every small request would wait behind it.
 */
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import pLimit from 'p-limit';
import { errorOf, TensorlaneError } from '../../../contracts/errors.ts';
import { packagePath } from '../../../contracts/installation.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { type Jobs, mapArrays, type Order, type Outcome } from './messages.ts';

/** Below these sizes, handing the work over costs about as much as doing it. */
export const OFFLOAD_BODY_BYTES = 256 * 1024;
const OFFLOAD_ELEMENTS = 16 * 1024;

/** A thread holds some memory, and the garbage of its last job, until it ends. */
const IDLE_MS = 10_000;

interface IdleThread {
  readonly thread: Worker;
  readonly ending: NodeJS.Timeout;
}

export const THREADS: number = Math.min(8, availableParallelism());

const inTurn = pLimit(THREADS);
const idle: IdleThread[] = [];
/** A new thread takes over 0.1 s to load libvips. Once images come, one is kept, so that a rare request does not wait. */
let threadsKept = 0;

/** Whether tensors are better written as JSON on another thread. Strings cost more to hand over than to write. */
export function worthOffloading(groups: readonly NamedTensors[]): boolean {
  let elements = 0;
  for (const tensors of groups) {
    for (const { dtype, data } of tensors.values())
      elements += dtype === 'string' ? -data.length * 8 : data.length;
  }
  return elements >= OFFLOAD_ELEMENTS;
}

/** Runs a job on a copy of its arguments, unless its caller has gone by the time a thread is free. */
export function offload<Job extends keyof Jobs>(
  job: Job,
  args: Parameters<Jobs[Job]>,
  signal: AbortSignal,
): Promise<ReturnType<Jobs[Job]>> {
  return inTurn(async () => {
    if (signal.aborted) throw new TensorlaneError('cancelled', 'The caller stopped waiting.');
    const copies: ArrayBuffer[] = [];
    const copied = mapArrays(args, (array) => {
      // A Buffer's own `slice` makes no copy.
      const copy = Buffer.isBuffer(array) ? new Uint8Array(array) : array.slice();
      copies.push(copy.buffer);
      return copy;
    });

    if (job === 'fitImageFile') threadsKept = 1;
    const thread = takeThread();
    thread.postMessage({ job, args: copied } satisfies Order, copies);
    // A thread that fails has ended, and is not put back.
    const [outcome] = (await once(thread, 'message')) as [Outcome];
    putBack(thread);
    if ('kind' in outcome) throw errorOf(outcome);
    return outcome.result as ReturnType<Jobs[Job]>;
  });
}

function takeThread(): Worker {
  const waiting = idle.pop();
  clearTimeout(waiting?.ending);
  waiting?.thread.ref();
  return waiting?.thread ?? new Worker(packagePath('dist/offload-thread.js'), { execArgv: [] });
}

function putBack(thread: Worker): void {
  // The longest idle is always the first.
  const ending = setTimeout(() => {
    if (idle.length > threadsKept) idle.shift()?.thread.terminate();
  }, IDLE_MS).unref();
  thread.unref();
  idle.push({ thread, ending });
}
