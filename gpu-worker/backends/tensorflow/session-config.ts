import { availableParallelism } from 'node:os';
import { tensorflowSchema } from '../../tensor/proto/schema.ts';
import { runsAtOnce } from '../runs-at-once.ts';

const CONFIG = tensorflowSchema(`
  syntax = "proto3";
  message ConfigProto {
    message GPUOptions {
      double per_process_gpu_memory_fraction = 1;
      bool allow_growth = 4;
    }
    int32 intra_op_parallelism_threads = 2;
    int32 inter_op_parallelism_threads = 5;
    GPUOptions gpu_options = 6;
    bool allow_soft_placement = 7;
  }`).lookupType('ConfigProto');

/** Below this, a model's ops are too short to share among threads. It runs several batches at once instead. */
const SMALL_MODEL_BYTES = 2 * 2 ** 20;

/** The rest is left for the other runtimes. */
const DEFAULT_GPU_SHARE = 0.9;

export interface ThreadPlan {
  /** Threads that one op may use. */
  readonly threads: number;
  /** Runs at once. */
  readonly concurrency: number;
}

export function planThreads(modelBytes: number, wanted?: number, cores = availableParallelism()): ThreadPlan {
  const threads = wanted || (modelBytes < SMALL_MODEL_BYTES ? 1 : cores);
  return { threads, concurrency: runsAtOnce(threads, cores) };
}

/** A serialized `ConfigProto`. */
export function sessionConfig({ threads }: ThreadPlan): Uint8Array {
  return CONFIG.encode({
    intra_op_parallelism_threads: threads,
    // A negative number runs ops on the calling thread. Handing each to a pool costs more than a small op does.
    inter_op_parallelism_threads: threads === 1 ? -1 : 0,
    gpu_options: {
      allow_growth: true,
      per_process_gpu_memory_fraction:
        Number(process.env.TENSORLANE_TENSORFLOW_GPU_SHARE) || DEFAULT_GPU_SHARE,
    },
    // A graph pinned to a GPU still runs without one.
    allow_soft_placement: true,
  }).finish();
}
