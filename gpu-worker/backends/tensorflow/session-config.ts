import { availableParallelism } from 'node:os';
import { tensorflowSchema } from '../../tensor/proto/schema.ts';
import type { GpuOptions } from '../backend.ts';
import { runsAtOnce } from '../runs-at-once.ts';

const CONFIG = tensorflowSchema(`
  syntax = "proto2";
  message ConfigProto {
    message GPUOptions {
      optional double per_process_gpu_memory_fraction = 1;
      optional bool allow_growth = 4;
    }
    message GraphOptions {
      message RewriterConfig {
        optional bool auto_mixed_precision = 23;
      }
      optional RewriterConfig rewrite_options = 10;
    }
    map<string, int32> device_count = 1;
    optional int32 intra_op_parallelism_threads = 2;
    optional int32 inter_op_parallelism_threads = 5;
    optional GPUOptions gpu_options = 6;
    optional bool allow_soft_placement = 7;
    optional GraphOptions graph_options = 10;
  }`).lookupType('ConfigProto');

/** Below this, a model's ops are too short to share among threads. It runs several batches at once instead. */
const SMALL_MODEL_BYTES = 2 * 2 ** 20;

/** Where no budget says, as when a command opens one model. The rest is for the context, cuDNN and cuBLAS. */
const DEFAULT_GPU_SHARE = 0.9;

export interface ThreadPlan {
  /** Threads that one op may use. */
  readonly threads: number;
  /** Runs at once, on a CPU. */
  readonly concurrency: number;
}

export function planThreads(modelBytes: number, wanted?: number, cores = availableParallelism()): ThreadPlan {
  const threads = wanted || (modelBytes < SMALL_MODEL_BYTES ? 1 : cores);
  return { threads, concurrency: runsAtOnce(threads, cores) };
}

/** A serialized `ConfigProto`, for the GPU or, with no options for one, for the CPU. */
export function sessionConfig(
  { threads }: Pick<ThreadPlan, 'threads'>,
  gpu?: Omit<GpuOptions, 'health'>,
): Uint8Array {
  const budgeted = gpu?.allowance && gpu.allowance.tensorFlowBytes / gpu.allowance.totalBytes;
  return CONFIG.encode({
    // Only the first GPU computes. TensorFlow would otherwise take a context on each.
    device_count: { GPU: gpu === undefined ? 0 : 1 },
    intra_op_parallelism_threads: threads,
    // A negative number runs ops on the calling thread. Handing each to a pool costs more than a small op does.
    inter_op_parallelism_threads: threads === 1 ? -1 : 0,
    gpu_options: {
      allow_growth: true,
      per_process_gpu_memory_fraction:
        Number(process.env.TENSORLANE_TENSORFLOW_GPU_SHARE) || budgeted || DEFAULT_GPU_SHARE,
    },
    // A graph pinned to a GPU still runs without one.
    allow_soft_placement: true,
    ...(gpu?.precision === 'fp16' && { graph_options: { rewrite_options: { auto_mixed_precision: true } } }),
  }).finish();
}
