import { dirname } from 'node:path';
import koffi from 'koffi';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { runFailure } from '../run-failure.ts';
import { type OnnxRuntime, type Pointer, resultOf } from './c-api.ts';
import { fromNative, toNative } from './native-tensors.ts';

export interface SessionSettings {
  readonly threads: number;
  /** The CUDA provider's options. Without them, the session is on the CPU. */
  readonly cuda?: Readonly<Record<string, string>>;
}

/** A model's file. With `bytes`, they stand in for it, and only the files that they name are read from beside it. */
export interface SessionSource {
  readonly path: string;
  readonly bytes?: Uint8Array;
}

/** One copy of a model in ONNX Runtime's memory. Any number of runs may share it. */
export class Session {
  readonly pointer: Pointer;
  private readonly runtime: OnnxRuntime;
  private readonly onGpu: boolean;

  /** Throws the runtime's own error. */
  constructor(runtime: OnnxRuntime, { path, bytes }: SessionSource, { threads, cuda }: SessionSettings) {
    const { api, env } = runtime;
    this.runtime = runtime;
    this.onGpu = cuda !== undefined;
    const options = resultOf(api.createOptions);
    try {
      // Left to itself the runtime counts the machine's cores, not the container's, and pins threads to them.
      api.setThreads(options, threads);
      // Threads that spin between runs would take the CPU from the process that decodes the next batch.
      api.setOption(options, 'session.force_spinning_stop', '1');
      // A plan of memory is made and kept for each shape of input, and batches and texts come in many.
      api.disableMemoryPattern(options);
      if (cuda !== undefined) useCuda(runtime, options, cuda);
      this.pointer = resultOf((out) => {
        if (bytes === undefined) return api.createSession(env, path, options, out);
        api.setOption(options, 'session.model_external_initializers_file_folder_path', dirname(path));
        api.createSessionFromBytes(env, bytes, bytes.length, options, out);
      });
    } finally {
      api.releaseOptions(options);
    }
  }

  async run(inputs: NamedTensors, outputs: readonly string[]): Promise<NamedTensors> {
    const { runtime, pointer } = this;
    const { api } = runtime;
    const fed = new BigUint64Array(inputs.size);
    const fetched = new BigUint64Array(outputs.length);
    try {
      for (const [index, [name, tensor]] of [...inputs].entries())
        fed[index] = toNative(runtime, name, tensor);
      await api.run(pointer, null, [...inputs.keys()], fed, fed.length, outputs, outputs.length, fetched);
      return new Map(outputs.map((name, index) => [name, fromNative(api, fetched[index] as Pointer)]));
    } catch (error) {
      throw runFailure(error, this.onGpu);
    } finally {
      for (const value of [...fetched, ...fed]) if (value !== 0n) api.releaseValue(value);
    }
  }

  /** For a session with CUDA, the op of each node, by where it runs. A node with no CUDA kernel goes to the CPU. */
  placement(): Record<'gpu' | 'cpu', string[]> {
    const { api } = this.runtime;
    const textOf = (read: (out: BigUint64Array) => void): string => koffi.decode(resultOf(read), 'char', -1);
    const ops: Record<'gpu' | 'cpu', string[]> = { gpu: [], cpu: [] };
    for (const part of listOf((parts, count) => api.assignedParts(this.pointer, parts, count))) {
      const device = textOf((out) => api.partProvider(part, out)) === 'CPUExecutionProvider' ? 'cpu' : 'gpu';
      for (const node of listOf((nodes, count) => api.partNodes(part, nodes, count))) {
        ops[device].push(textOf((out) => api.nodeOp(node, out)));
      }
    }
    return ops;
  }

  release(): void {
    this.runtime.api.releaseSession(this.pointer);
  }
}

function useCuda({ api }: OnnxRuntime, options: Pointer, settings: Readonly<Record<string, string>>): void {
  // The CUDA kernel that this fusion brings in reads its tables with no check of the token ids.
  api.setOption(options, 'optimization.disable_specified_optimizers', 'EmbedLayerNormFusion');
  api.setOption(options, 'session.record_ep_graph_assignment_info', '1');
  // The default searches far longer for each convolution's algorithm, whenever a shape changes.
  const all = { cudnn_conv_algo_search: 'HEURISTIC', ...settings };
  const cuda = resultOf(api.createCudaOptions);
  try {
    api.setCudaOptions(cuda, Object.keys(all), Object.values(all), Object.keys(all).length);
    api.useCuda(options, cuda);
  } finally {
    api.releaseCudaOptions(cuda);
  }
}

/** The pointers in a list that `call` puts out. They belong to the session. */
function listOf(call: (list: BigUint64Array, count: BigUint64Array) => void): Pointer[] {
  const count = new BigUint64Array(1);
  const list = resultOf((out) => call(out, count));
  const bytes = Number(count[0]) * BigUint64Array.BYTES_PER_ELEMENT;
  return bytes === 0 ? [] : [...new BigUint64Array(koffi.view(list, bytes))];
}
