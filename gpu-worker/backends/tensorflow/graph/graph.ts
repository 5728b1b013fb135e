/** The messages of a TensorFlow graph's file, and ways to walk the graph. */
import { decodeMessage, tensorflowSchema } from '../../../tensor/proto/schema.ts';
import {
  fromTensorMessage,
  type ShapeMessage,
  type TensorMessage,
} from '../../../tensor/proto/tensor-proto.ts';
import type { Tensor } from '../../../tensor/tensor.ts';
import graphProto from './graph.proto';

type Dictionary<T> = Readonly<Record<string, T>>;

interface AttrValue {
  readonly list: {
    readonly type: readonly number[];
    readonly shape: readonly ShapeMessage[];
    readonly func: readonly { readonly name: string }[];
  } | null;
  readonly type: number;
  readonly tensor: Uint8Array;
  readonly func: { readonly name: string } | null;
}

export interface NodeDef {
  readonly name: string;
  readonly op: string;
  /** Tensors, then control dependencies, which start with `^`. */
  readonly input: readonly string[];
  readonly attr: Dictionary<AttrValue>;
}

interface FunctionDef {
  readonly signature: { readonly name: string; readonly input_arg: readonly { readonly name: string }[] };
  readonly node_def: readonly NodeDef[];
  readonly ret: Dictionary<string>;
}

interface GraphDef {
  readonly node: readonly NodeDef[];
  readonly library: { readonly function: readonly FunctionDef[] } | null;
}

export interface TensorInfo {
  /** Empty for a sparse or composite tensor. */
  readonly name: string | null;
  readonly coo_sparse?: Readonly<
    Record<`${'indices' | 'values' | 'dense_shape'}_tensor_name`, string>
  > | null;
  readonly composite_tensor?: { readonly components: readonly TensorInfo[] } | null;
  readonly dtype: number;
  readonly tensor_shape: ShapeMessage | null;
}

export interface SignatureDef {
  readonly inputs: Dictionary<TensorInfo>;
  readonly outputs: Dictionary<TensorInfo>;
  readonly method_name: string;
  readonly defaults: Dictionary<TensorMessage>;
}

interface AssetFileDef {
  readonly tensor_info: TensorInfo | null;
  readonly filename: string;
}

export interface CollectionDef {
  readonly node_list: { readonly value: readonly string[] } | null;
  readonly bytes_list: { readonly value: readonly Uint8Array[] } | null;
  readonly any_list: { readonly value: readonly { readonly value: Uint8Array }[] } | null;
}

export interface MetaGraphDef {
  readonly meta_info_def: { readonly tags: readonly string[] } | null;
  readonly graph_def: GraphDef | null;
  readonly collection_def: Dictionary<CollectionDef>;
  readonly signature_def: Dictionary<Uint8Array>;
  readonly asset_file_def: readonly AssetFileDef[];
}

interface Messages {
  SavedModel: { readonly meta_graphs: readonly MetaGraphDef[] };
  GraphDef: GraphDef;
  SignatureDef: SignatureDef;
  AssetFileDef: AssetFileDef;
  TensorProto: TensorMessage;
}

const schema = tensorflowSchema(graphProto);

export function decode<Name extends keyof Messages>(name: Name, bytes: Uint8Array): Messages[Name] {
  return decodeMessage(schema.lookupType(`tensorflow.${name}`), bytes);
}

/** The node that gives a tensor, from `node`, `node:1`, `node:output:1` or `^node`. */
export function producerOf(tensor: string): string {
  const colon = tensor.indexOf(':');
  return tensor.slice(tensor.startsWith('^') ? 1 : 0, colon < 0 ? undefined : colon);
}

export function dataInputs(node: NodeDef): string[] {
  return node.input.filter((input) => !input.startsWith('^'));
}

/** The nodes of the main graph, or of one function. */
export class Scope {
  readonly nodes: ReadonlyMap<string, NodeDef>;

  constructor(nodes: readonly NodeDef[]) {
    this.nodes = new Map(nodes.map((node) => [node.name, node]));
  }

  producer(tensor: string | undefined): NodeDef | undefined {
    return tensor === undefined ? undefined : this.nodes.get(producerOf(tensor));
  }

  /** The tensor's value, if a `Const` gives it. */
  constant(tensor: string | undefined): Tensor | undefined {
    const node = this.producer(tensor);
    const bytes = node?.op === 'Const' ? node.attr.value?.tensor : undefined;
    return bytes && fromTensorMessage(decode('TensorProto', bytes), tensor as string);
  }

  /** The nodes that `fetches` need. A fed tensor cuts the graph. */
  upstream(fetches: readonly string[], feeds: readonly string[], edges: 'data' | 'all'): Set<NodeDef> {
    const fed = new Set(feeds.flatMap((feed) => [feed, feed.replace(/:0$/, '')]));
    const reached = new Set<NodeDef>();
    const pending = [...fetches];
    for (let tensor = pending.pop(); tensor !== undefined; tensor = pending.pop()) {
      const node = fed.has(tensor) ? undefined : this.producer(tensor);
      if (node === undefined || reached.has(node)) continue;
      reached.add(node);
      for (const input of edges === 'all' ? node.input : dataInputs(node)) pending.push(input);
    }
    return reached;
  }
}

export interface GraphFunction {
  readonly scope: Scope;
  readonly parameters: readonly string[];
  readonly results: readonly string[];
}

export class Graph {
  readonly main: Scope;
  readonly functions = new Map<string, GraphFunction>();

  constructor({ node, library }: GraphDef) {
    this.main = new Scope(node);
    for (const { signature, node_def, ret } of library?.function ?? []) {
      const parameters = signature.input_arg.map(({ name }) => name);
      this.functions.set(signature.name, {
        scope: new Scope(node_def),
        parameters,
        results: Object.values(ret),
      });
    }
  }

  /** The functions that a node calls. */
  callees({ op, attr }: NodeDef): GraphFunction[] {
    const named = Object.values(attr).flatMap(({ func, list }) => (func ? [func] : (list?.func ?? [])));
    return [op, ...named.map(({ name }) => name)].flatMap((name) => this.functions.get(name) ?? []);
  }

  /** Every op that the runtime must know, those inside functions too. */
  ops(): string[] {
    const ops = new Set<string>();
    for (const { scope } of [{ scope: this.main }, ...this.functions.values()]) {
      for (const { op } of scope.nodes.values()) if (!this.functions.has(op)) ops.add(op);
    }
    return [...ops];
  }
}
