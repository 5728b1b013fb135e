import { fromTensorMessage } from '../../../tensor/proto/tensor-proto.ts';
import type { Tensor } from '../../../tensor/tensor.ts';
import { decode, type FunctionDef, type GraphDef, type NodeDef } from './messages.ts';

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
  readonly functions: ReadonlyMap<string, GraphFunction>;

  constructor({ node, library }: GraphDef) {
    this.main = new Scope(node);
    const describe = ({ signature, node_def, ret }: FunctionDef): [string, GraphFunction] => [
      signature.name,
      {
        scope: new Scope(node_def),
        parameters: signature.input_arg.map(({ name }) => name),
        results: Object.values(ret),
      },
    ];
    this.functions = new Map(library?.function.map(describe));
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
