/** A TensorFlow session: its settings, its runs, and the tensors that cross into and out of native memory. */
import { invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { koffi, type Pointer } from '../../platform/ffi.ts';
import { elementBytes } from '../../tensor/dtype.ts';
import { manageOutput } from '../../tensor/output-memory.ts';
import { DATA_TYPE_NUMBERS, dtypeOfNumber } from '../../tensor/proto/data-types.ts';
import { tensorflowSchema } from '../../tensor/proto/schema.ts';
import { elementCount, formatShape, fromBytes, type Shape, type Tensor } from '../../tensor/tensor.ts';
import type { GpuOptions } from '../backend.ts';
import { machineFaultIn } from '../run-failure.ts';
import { type CApi, checked } from './c-api.ts';

/** A serialized `RunOptions`, with `output_partition_graphs` set. */
const WITH_PARTITION_GRAPHS = Uint8Array.of(5 << 3, 1);

/** The size of a `TF_TString`, which holds a short string itself and points to a longer one. */
const STRING_BYTES = 24;

/** An output this large stays where TensorFlow put it, since a copy would hold up the event loop. */
const MIN_ADOPTED_BYTES = 2 ** 20;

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

/** TensorFlow's share of the GPU's memory where no budget sets one. The rest is for the context, cuDNN and cuBLAS. */
const DEFAULT_GPU_SHARE = 0.9;

export interface RunRequest {
  /** Tensors are named `node:index`. */
  readonly feeds: readonly string[];
  readonly values: readonly Tensor[];
  readonly fetches: readonly string[];
  /** Nodes to run for their effect. */
  readonly targets?: readonly string[];
  /** Whether the run may assign variables. If so its outputs are copied, and its inputs may outlive it. */
  readonly changesState: boolean;
  /** Receives the serialized `RunMetadata` of a run that succeeds, with the graph as each device ran it. */
  readonly onMetadata?: (metadata: Uint8Array) => void;
}

/** A serialized `ConfigProto`, in which one op may use `threads` threads. Without `gpu` it is for the CPU. */
export function sessionConfig(threads: number, gpu?: Omit<GpuOptions, 'health'>): Uint8Array {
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

/** Fills a new graph, and returns a session on it. */
export type SessionOpener = (graph: Pointer, options: Pointer) => Promise<Pointer>;

/** Opens a session on a serialized `GraphDef`. */
export function graphDefOpener(api: CApi, graphDef: Uint8Array): SessionOpener {
  return async (graph, sessionOptions) => {
    const buffer = api.newBuffer(graphDef, graphDef.length);
    const options = api.newImportOptions();
    try {
      await checked(api, (status) => api.importGraph(graph, buffer, options, status));
    } finally {
      api.deleteImportOptions(options);
      api.deleteBuffer(buffer);
    }
    return checked(api, (status) => api.newSession(graph, sessionOptions, status));
  };
}

/** One output of one operation. */
type Output = Parameters<CApi['outputType']>[0];

/** A graph in TensorFlow's memory. Any number of runs may share it. */
export class Session {
  private readonly outputs = new Map<string, Output>();

  private constructor(
    private readonly api: CApi,
    private readonly graph: Pointer,
    private readonly session: Pointer,
    private readonly onGpu: boolean,
  ) {}

  static async open(api: CApi, config: Uint8Array, open: SessionOpener, onGpu: boolean): Promise<Session> {
    const graph = api.newGraph();
    const options = api.newSessionOptions();
    try {
      await checked(api, (status) => api.setConfig(options, config, config.length, status));
      return new Session(api, graph, await open(graph, options), onGpu);
    } catch (cause) {
      await api.deleteGraph(graph);
      const kind = onGpu ? machineFaultIn(messageOf(cause), true) : undefined;
      throw kind === undefined ? cause : new TensorlaneError(kind, messageOf(cause), { cause });
    } finally {
      api.deleteSessionOptions(options);
    }
  }

  /** The type's number, and the shape as far as the graph knows it. */
  async describe(tensor: string): Promise<{ type: number; shape: Shape | undefined }> {
    const { api, graph } = this;
    const output = this.output(tensor);
    const type = api.outputType(output);
    const rank = await checked(api, (status) => api.outputRank(graph, output, status));
    if (rank <= 0) return { type, shape: rank < 0 ? undefined : [] };
    const dims = new BigInt64Array(rank);
    await checked(api, (status) => api.outputShape(graph, output, dims, rank, status));
    return { type, shape: Array.from(dims, Number) };
  }

  async gpuCount(): Promise<number> {
    const { api } = this;
    const devices = await checked(api, (status) => api.listDevices(this.session, status));
    const types = await checked(api, (status) =>
      Array.from({ length: api.deviceCount(devices) }, (_, index) => api.deviceType(devices, index, status)),
    );
    api.deleteDevices(devices);
    return types.filter((type) => type === 'GPU').length;
  }

  async run({ feeds, values, fetches, targets, changesState, onMetadata }: RunRequest): Promise<Tensor[]> {
    const { api } = this;
    const fed = new BigUint64Array(feeds.length);
    const fetched = new BigUint64Array(fetches.length);
    const options = onMetadata ? api.newBuffer(WITH_PARTITION_GRAPHS, WITH_PARTITION_GRAPHS.length) : null;
    const metadata = onMetadata ? api.newEmptyBuffer() : null;
    try {
      for (const [index, tensor] of values.entries()) fed[index] = toNative(api, tensor);
      const operations = targets ? BigUint64Array.from(targets, (name) => this.operation(name)) : null;
      const inputs = [this.pack(feeds), fed, fed.length] as const;
      const outputs = [this.pack(fetches), fetched, fetched.length] as const;
      const effects = [operations, operations?.length ?? 0] as const;
      const run = (status: Pointer): Promise<void> =>
        api.runSession(this.session, options, ...inputs, ...outputs, ...effects, metadata, status);
      await checked(api, run, this.onGpu);
      if (metadata !== null) onMetadata?.(contentsOf(metadata));
      return fetches.map((_, index) => {
        const native = fetched[index] as Pointer;
        // A variable's memory may change while the answer is being sent.
        const adopted = changesState ? undefined : adoptNative(api, native);
        if (adopted !== undefined) fetched[index] = 0n;
        return adopted ?? fromNative(api, native);
      });
    } finally {
      if (options !== null) api.deleteBuffer(options);
      if (metadata !== null) api.deleteBuffer(metadata);
      // Outputs go first, since one may be an input's own memory.
      for (const native of fetched) if (native !== 0n) api.deleteTensor(native);
      fed.forEach((native, index) => {
        if (native !== 0n) freeNative(api, native, values[index] as Tensor, changesState);
      });
    }
  }

  async close(): Promise<void> {
    const { api, session } = this;
    await checked(api, (status) => api.closeSession(session, status));
    await checked(api, (status) => api.deleteSession(session, status));
    await api.deleteGraph(this.graph);
  }

  /** An array of `TF_Output`, each a pointer and a padded int. */
  private pack(tensors: readonly string[]): BigUint64Array {
    const packed = new BigUint64Array(tensors.length * 2);
    tensors.forEach((tensor, position) => {
      const { operation, index } = this.output(tensor);
      packed[position * 2] = operation;
      packed[position * 2 + 1] = BigInt(index);
    });
    return packed;
  }

  private output(tensor: string): Output {
    let output = this.outputs.get(tensor);
    if (output === undefined) {
      const colon = tensor.lastIndexOf(':');
      output = { operation: this.operation(tensor.slice(0, colon)), index: Number(tensor.slice(colon + 1)) };
      if (output.index >= this.api.outputCount(output.operation)) {
        throw invalid(`The graph has no tensor ${quote(tensor)}.`);
      }
      this.outputs.set(tensor, output);
    }
    return output;
  }

  private operation(name: string): Pointer {
    const operation = this.api.findOperation(this.graph, name);
    if (operation !== null) return operation;
    throw invalid(`The graph has no node ${quote(name)}.`);
  }
}

/** A view of a `TF_Buffer`'s bytes. The struct begins with their address and their length. */
function contentsOf(buffer: Pointer): Uint8Array {
  const [data = 0n, length = 0n] = new BigUint64Array(
    koffi.view(buffer, 2 * BigUint64Array.BYTES_PER_ELEMENT),
  );
  return length === 0n ? new Uint8Array(0) : new Uint8Array(koffi.view(data, Number(length)));
}

/** Copies a tensor into TensorFlow's memory, which is aligned as its kernels need. */
function toNative(api: CApi, tensor: Tensor): Pointer {
  const { dtype, shape, data } = tensor;
  const bytes = dtype === 'string' ? data.length * STRING_BYTES : data.byteLength;
  const dims = new BigInt64Array(shape.map(BigInt));
  const native = api.allocateTensor(DATA_TYPE_NUMBERS[dtype], dims, shape.length, bytes);
  if (native === null)
    throw new TensorlaneError('busy', `No memory for a ${dtype} ${formatShape(shape)} tensor.`);
  if (dtype !== 'string') {
    if (bytes > 0) api.copyMemory(api.tensorData(native), data, bytes);
    return native;
  }
  for (const [index, string] of stringsOf(api, native, data.length).entries()) {
    const element = data[index] as Uint8Array;
    api.initString(string);
    if (element.length > 0) api.setString(string, element, element.length);
  }
  return native;
}

/**
 * Frees what `toNative` made. TensorFlow does not free the strings of a tensor that we allocated. A graph that
 * changes state may have kept the tensor, as a variable's value, and then its strings must stay.
 */
function freeNative(api: CApi, native: Pointer, tensor: Tensor, mayBeKept: boolean): void {
  if (tensor.dtype === 'string' && (!mayBeKept || api.tensorIfUnshared(native) !== null)) {
    for (const string of stringsOf(api, native, tensor.data.length)) api.freeString(string);
  }
  api.deleteTensor(native);
}

/** Wraps a large numeric output with no copy, to be freed when it is released. Any other output gives nothing. */
function adoptNative(api: CApi, native: Pointer): Tensor | undefined {
  const bytes = api.tensorBytes(native);
  const dtype = bytes < MIN_ADOPTED_BYTES ? undefined : dtypeOfNumber(api.tensorType(native));
  if (dtype === undefined || dtype === 'string') return undefined;
  const memory = koffi.view(api.tensorData(native), bytes);
  manageOutput(memory, api.deleteTensor.bind(api, native));
  return fromBytes(dtype, shapeOf(api, native), new Uint8Array(memory));
}

/** Copies a tensor out of TensorFlow's memory. */
function fromNative(api: CApi, native: Pointer): Tensor {
  const dtype = dtypeOfNumber(api.tensorType(native));
  if (dtype === undefined)
    throw new TensorlaneError('unsupported', 'An output is no number, bool or string.');
  const shape = shapeOf(api, native);
  const count = elementCount(shape);
  if (dtype !== 'string')
    return fromBytes(dtype, shape, copyOut(api, api.tensorData(native), count * elementBytes(dtype)));

  const copy = (string: Pointer): Buffer => copyOut(api, api.stringData(string), api.stringLength(string));
  return { dtype, shape, data: stringsOf(api, native, count).map(copy) };
}

function shapeOf(api: CApi, native: Pointer): Shape {
  return Array.from({ length: api.tensorRank(native) }, (_, axis) => api.tensorSize(native, axis));
}

/** The address of each element of a string tensor. */
function stringsOf(api: CApi, native: Pointer, count: number): Pointer[] {
  const first = api.tensorData(native);
  return Array.from({ length: count }, (_, index) => first + BigInt(index * STRING_BYTES));
}

function copyOut(api: CApi, source: Pointer, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  if (length > 0) api.copyMemory(bytes, source, length);
  return bytes;
}
