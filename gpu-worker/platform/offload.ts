/**
 * Decodes images, and reads and writes large JSON, on other threads. Each takes milliseconds, so on the event
 * loop alone one core would decide how fast a GPU is fed, and every small request would wait behind it.
 */
import { availableParallelism } from 'node:os';
import { type MessagePort, parentPort, Worker } from 'node:worker_threads';
import pLimit from 'p-limit';
import { packagePath } from '../../contracts/installation.ts';
import { type IncomingCall, Rpc, threadChannel } from './rpc.ts';

/** Below this size, handing a body over costs about as much as reading it. */
export const OFFLOAD_BODY_BYTES = 256 * 1024;
export const THREADS: number = Math.min(8, availableParallelism());

/** A thread holds some memory, and the garbage of its last job, until it ends. */
const IDLE_MS = 10_000;

/** A function that takes and returns plain data, keeps none of it, and that `offload-thread.main.ts` lists. It is known by its name. */
type Job = (...args: never[]) => unknown;

interface Thread {
  readonly worker: Worker;
  readonly rpc: Rpc<Record<string, (args: unknown) => unknown>>;
  ending?: NodeJS.Timeout;
}

export interface OffloadOptions {
  readonly signal?: AbortSignal;
  /** From now on one thread outlasts its idle time, for a job that takes long to load its libraries. */
  readonly keepsThread?: boolean;
}

const inTurn = pLimit(THREADS);
/** The longest idle is the first. */
const idle: Thread[] = [];
let threadsKept = 0;

/** Runs a job on a copy of its arguments, unless its caller has gone by the time a thread is free. */
export function offload<J extends Job>(
  job: J,
  args: Parameters<J>,
  { signal, keepsThread }: OffloadOptions,
): Promise<ReturnType<J>> {
  if (keepsThread) threadsKept = 1;
  return inTurn(async () => {
    const transfer: ArrayBuffer[] = [];
    const copied = mapArrays(args, (array) => {
      // A Buffer's own `slice` makes no copy.
      const copy = Buffer.isBuffer(array) ? new Uint8Array(array) : array.slice();
      transfer.push(copy.buffer);
      return copy;
    });
    const thread = takeThread();
    try {
      return (await thread.rpc.call(job.name, copied, { signal, transfer })) as ReturnType<J>;
    } finally {
      putBack(thread);
    }
  });
}

/** Has a thread ready for a job that is about to come. Like any other, it ends if none does. */
export function startThreadAhead(): void {
  if (idle.length === 0) putBack(takeThread());
}

/** The main loop of an offload thread. */
export function serveJobs(jobs: readonly Job[]): void {
  const methodOf =
    (job: Job) =>
    (args: unknown[], { reply }: IncomingCall): unknown => {
      // A Buffer arrives as a plain array.
      const revived = args.map((arg) => (arg instanceof Uint8Array ? Buffer.from(arg.buffer) : arg));
      // A thread makes so little other garbage that its copies would pile up to some 64 MB before a collection.
      reply.onSent = () => mapArrays(args, free);
      const result = job(...(revived as never[]));
      const moved = new Set<ArrayBuffer>();
      mapArrays(result, (array) => {
        // Node's pool of small buffers cannot be given away, and is copied.
        if (array.buffer.byteLength > 2 * Buffer.poolSize) moved.add(array.buffer as ArrayBuffer);
        return array;
      });
      reply.transfer = [...moved];
      return result;
    };
  new Rpc(
    threadChannel(parentPort as MessagePort),
    Object.fromEntries(jobs.map((job) => [job.name, methodOf(job)])),
  );
}

/** Empties an array's memory at once, except on Node 20. Memory that went back with a result is empty already. */
function free(array: Uint8Array): Uint8Array {
  if (array.byteLength > 0) (array.buffer as { transfer?(length: 0): unknown }).transfer?.(0);
  return array;
}

function takeThread(): Thread {
  const waiting = idle.pop();
  clearTimeout(waiting?.ending);
  waiting?.worker.ref();
  if (waiting !== undefined) return waiting;
  const worker = new Worker(packagePath('dist/offload-thread.js'), { execArgv: [] });
  const thread: Thread = { worker, rpc: new Rpc(threadChannel(worker)) };
  worker.once('exit', () => idle.includes(thread) && idle.splice(idle.indexOf(thread), 1));
  return thread;
}

function putBack(thread: Thread): void {
  if (thread.worker.threadId === -1) return;
  thread.ending = setTimeout(() => {
    if (idle.length > threadsKept) idle.shift()?.worker.terminate();
  }, IDLE_MS).unref();
  thread.worker.unref();
  idle.push(thread);
}

/** A copy of plain data, with each typed array in it replaced. */
function mapArrays<T>(value: T, replace: (array: Uint8Array) => Uint8Array): T {
  if (typeof value !== 'object' || value === null) return value;
  if (ArrayBuffer.isView(value)) return replace(value as ArrayBufferView as Uint8Array) as T;
  if (Array.isArray(value)) return value.map((item) => mapArrays(item, replace)) as T;
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  const mapped = entries.map(([key, item]) => [key, mapArrays(item, replace)] as const);
  return (value instanceof Map ? new Map(mapped) : Object.fromEntries(mapped)) as T;
}
