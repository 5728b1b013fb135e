/** The messages of an ONNX file: their types, and ways to read and write them. */
import protobuf from 'protobufjs';
import type { DType } from '../../tensor/dtype.ts';
import type { Int64 } from '../../tensor/proto/schema.ts';
import type { Shape } from '../../tensor/tensor.ts';
import onnxProto from './onnx.proto';

/** ONNX's number for each type. */
export const TYPE_NUMBERS: Readonly<Record<DType, number>> = {
  float32: 1,
  uint8: 2,
  int8: 3,
  uint16: 4,
  int16: 5,
  int32: 6,
  int64: 7,
  string: 8,
  bool: 9,
  float16: 10,
  float64: 11,
  uint32: 12,
  uint64: 13,
  bfloat16: 16,
};

export const DTYPES: ReadonlyMap<number, DType> = new Map(
  Object.entries(TYPE_NUMBERS).map(([dtype, number]) => [number, dtype as DType]),
);

const ATTRIBUTE_TYPES = { int: 2, ints: 7 } as const;

export interface Node {
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly op: string;
  readonly domain?: string;
  readonly attributes: readonly Uint8Array[];
}

export interface Graph {
  readonly name: string;
  readonly nodes: readonly Node[];
  readonly initializers: readonly Uint8Array[];
  readonly inputs: readonly Uint8Array[];
  readonly outputs: readonly Uint8Array[];
  readonly valueInfo?: readonly Uint8Array[];
}

interface Tensor {
  readonly name: string;
  readonly type: number;
  readonly dims: readonly Int64[];
  readonly rawData?: Uint8Array;
}

interface Attribute {
  readonly name: string;
  readonly type: number;
  readonly int?: Int64;
  readonly ints?: readonly Int64[];
  readonly strings?: readonly string[];
  readonly tensor?: Tensor | null;
  readonly graph?: Graph | null;
}

export interface ValueType {
  readonly tensor: {
    readonly type: number;
    /** A dimension of any size has no `size`, which reads as 0. */
    readonly shape: { readonly dims: readonly { readonly size?: Int64 }[] } | null;
  } | null;
  readonly optional?: { readonly inner: ValueType | null } | null;
}

interface Value {
  readonly name: string;
  readonly type: ValueType | null;
}

export interface Messages {
  readonly Model: {
    readonly irVersion: number;
    readonly opsetImport: readonly { readonly version: number }[];
    readonly graph: Graph | null;
    readonly functions: readonly Uint8Array[];
  };
  readonly Function: { readonly nodes: readonly Node[] };
  readonly Attribute: Attribute;
  readonly Tensor: Tensor;
  readonly Value: Value;
}

let schema: protobuf.Root | undefined;

function typeOf(name: keyof Messages): protobuf.Type {
  schema ??= protobuf.parse(onnxProto).root;
  return schema.lookupType(name);
}

export function decode<Name extends keyof Messages>(name: Name, bytes: Uint8Array): Messages[Name] {
  return typeOf(name).decode(bytes) as unknown as Messages[Name];
}

export function encode<Name extends keyof Messages>(name: Name, message: Messages[Name]): Uint8Array {
  return typeOf(name).encode(message).finish();
}

export function attributesOf({ attributes }: Node): Attribute[] {
  return attributes.map((bytes) => decode('Attribute', bytes));
}

/** The nodes, with those in the bodies of their branches and loops. */
export function withInnerNodes(nodes: readonly Node[]): Node[] {
  return nodes.flatMap((node) => [
    node,
    ...subgraphsOf(node).flatMap((graph) => withInnerNodes(graph.nodes)),
  ]);
}

export function subgraphsOf(node: Node): Graph[] {
  return attributesOf(node).flatMap(({ graph }) => graph ?? []);
}

export function makeNode(
  op: string,
  inputs: readonly string[],
  output: string,
  attributes: Readonly<Record<string, number | readonly number[]>> = {},
): Node {
  const encoded = Object.entries(attributes).map(([name, value]) =>
    typeof value === 'number'
      ? encode('Attribute', { name, type: ATTRIBUTE_TYPES.int, int: value })
      : encode('Attribute', { name, type: ATTRIBUTE_TYPES.ints, ints: value }),
  );
  return { op, inputs, outputs: [output], attributes: encoded };
}

/** A graph's input or output. In `shape`, -1 is any size. */
export function makeValue(name: string, dtype: DType, shape?: Shape): Uint8Array {
  const dims = shape?.map((size) => (size < 0 ? {} : { size }));
  return encode('Value', {
    name,
    type: { tensor: { type: TYPE_NUMBERS[dtype], shape: dims ? { dims } : null } },
  });
}

/** The bytes of a model's file, at opset 17. */
export function makeModel(graph: Graph): Uint8Array {
  return encode('Model', { irVersion: 8, opsetImport: [{ version: 17 }], graph, functions: [] });
}
