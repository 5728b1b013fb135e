import { messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Shape, Tensor } from '../../tensor/tensor.ts';
import { machineFaultIn } from '../run-failure.ts';
import { type CApi, checked, type Output, type Pointer, viewOf } from './c-api.ts';
import { adoptNative, freeNative, fromNative, toNative } from './native-tensors.ts';

/** A serialized `RunOptions`, with `output_partition_graphs` set. */
const WITH_PARTITION_GRAPHS = Uint8Array.of(5 << 3, 1);

export interface RunRequest {
  /** Tensors are named `node:index`. */
  readonly feeds: readonly string[];
  readonly values: readonly Tensor[];
  readonly fetches: readonly string[];
  /** Nodes to run for their effect. */
  readonly targets?: readonly string[];
  readonly changesState: boolean;
  /** Is given the serialized `RunMetadata` of a run that succeeds, with the graph as each device ran it. */
  readonly onMetadata?: (metadata: Uint8Array) => void;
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

/** A graph in TensorFlow's memory. Any number of runs may share it. */
export class Session {
  private readonly api: CApi;
  private readonly graph: Pointer;
  private readonly session: Pointer;
  private readonly onGpu: boolean;
  private readonly outputs = new Map<string, Output>();

  private constructor(api: CApi, graph: Pointer, session: Pointer, onGpu: boolean) {
    this.api = api;
    this.graph = graph;
    this.session = session;
    this.onGpu = onGpu;
  }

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
      values.forEach((tensor, index) => {
        fed[index] = toNative(api, tensor);
      });
      const operations = targets ? BigUint64Array.from(targets, (name) => this.operation(name)) : null;
      await checked(
        api,
        (status) =>
          api.runSession(
            this.session,
            options,
            this.pack(feeds),
            fed,
            fed.length,
            this.pack(fetches),
            fetched,
            fetched.length,
            operations,
            operations?.length ?? 0,
            metadata,
            status,
          ),
        this.onGpu,
      );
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
        throw new TensorlaneError('invalid', `The graph has no tensor ${quote(tensor)}.`);
      }
      this.outputs.set(tensor, output);
    }
    return output;
  }

  private operation(name: string): Pointer {
    const operation = this.api.findOperation(this.graph, name);
    if (operation !== null) return operation;
    throw new TensorlaneError('invalid', `The graph has no node ${quote(name)}.`);
  }
}

/** A view of a `TF_Buffer`'s bytes. It begins with their address and their length. */
function contentsOf(buffer: Pointer): Uint8Array {
  const [data = 0n, length = 0n] = new BigUint64Array(viewOf(buffer, 2 * BigUint64Array.BYTES_PER_ELEMENT));
  return length === 0n ? new Uint8Array(0) : new Uint8Array(viewOf(data, Number(length)));
}
