import protobuf from 'protobufjs';
import { readWithoutWeights } from './without-weights.ts';

/** The few fields of onnx.proto that are read here. */
const SCHEMA = `syntax = "proto3";
  message Model { Graph graph = 7; repeated Function functions = 25; }
  message Function { repeated Node nodes = 7; }
  message Graph { repeated Node nodes = 1; repeated Value inputs = 11; repeated Value outputs = 12; }
  message Node { string op = 4; repeated Attribute attributes = 5; }
  message Attribute { Graph graph = 6; }
  message Value { string name = 1; Type type = 2; }
  message Type { TensorType tensor = 1; }
  message TensorType { Shape shape = 2; }
  message Shape {}`;

interface Body {
  readonly nodes: readonly {
    readonly op: string;
    readonly attributes: readonly { readonly graph: Body | null }[];
  }[];
}

interface Value {
  readonly name: string;
  readonly type: { readonly tensor: { readonly shape: object | null } | null } | null;
}

interface Model {
  readonly graph: (Body & { readonly inputs: readonly Value[]; readonly outputs: readonly Value[] }) | null;
  readonly functions: readonly Body[];
}

/** What a model's file says and the runtime's C API does not. */
export interface GraphFacts {
  /** Inputs and outputs that declare a shape. The runtime reports the others as scalars. */
  readonly ranked: ReadonlySet<string>;
  readonly rowMixingOp: string | undefined;
}

export function readGraphFacts(path: string): GraphFacts {
  const { graph, functions } = protobuf
    .parse(SCHEMA)
    .root.lookupType('Model')
    .decode(readWithoutWeights(path)) as unknown as Model;
  const values = [...(graph?.inputs ?? []), ...(graph?.outputs ?? [])];
  return {
    ranked: new Set(values.filter(({ type }) => type?.tensor?.shape).map(({ name }) => name)),
    // These take their scale from the whole batch. The effect on a row is too small for a probe to be sure of.
    rowMixingOp: [graph, ...functions].flatMap(opsOf).find((op) => op.startsWith('DynamicQuantize')),
  };
}

function opsOf(body: Body | null): string[] {
  return (body?.nodes ?? []).flatMap(({ op, attributes }) => [
    op,
    ...attributes.flatMap(({ graph }) => opsOf(graph)),
  ]);
}
