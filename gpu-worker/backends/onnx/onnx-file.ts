/** The messages of an ONNX file: their types, and ways to read and write them. */
import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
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

interface ValueType {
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

interface Messages {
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
  const inside = (node: Node): Node[] => subgraphsOf(node).flatMap((graph) => withInnerNodes(graph.nodes));
  return nodes.flatMap((node) => [node, ...inside(node)]);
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
  const tensor = { type: TYPE_NUMBERS[dtype], shape: dims ? { dims } : null };
  return encode('Value', { name, type: { tensor } });
}

/** The bytes of a model's file, at opset 17. */
export function makeModel(graph: Graph): Uint8Array {
  return encode('Model', { irVersion: 8, opsetImport: [{ version: 17 }], graph, functions: [] });
}

/** The tags of `ModelProto.graph` and of `GraphProto.initializer`. */
const GRAPH = (7 << 3) | 2;
const WEIGHTS = (5 << 3) | 2;
/** The tags of a tensor's dimensions (one by one, or packed), its type and its name. */
const OUTLINE: ReadonlySet<number> = new Set([1 << 3, (1 << 3) | 2, 2 << 3, (8 << 3) | 2]);
/** The most bytes that a field's tag and its length, or its number, can take. */
const HEAD_BYTES = 15;

interface Field {
  readonly tag: number;
  readonly start: number;
  /** Where its value starts, past the tag and the length. */
  readonly value: number;
  readonly end: number;
}

/** Reads a model as if its weights, which may be gigabytes, had only names, types and shapes. */
export function readWithoutWeights(path: string): Buffer {
  const file = openSync(path, 'r');

  function read(start: number, end: number): Buffer {
    const bytes = Buffer.allocUnsafe(end - start);
    return bytes.subarray(0, readSync(file, bytes, 0, bytes.length, start));
  }

  function* fieldsIn(from: number, to: number): Generator<Field> {
    for (let start = from, end = from; start < to; start = end) {
      const head = protobuf.Reader.create(read(start, start + HEAD_BYTES));
      const tag = head.uint32();
      const length = (tag & 7) === 2 ? head.uint32() : void head.skipType(tag & 7);
      end = start + head.pos + (length ?? 0);
      if (end > to) throw new Error('It is cut short, or is no ONNX file.');
      yield { tag, start, value: start + head.pos, end };
    }
  }

  /** The fields inside `field`, each as `copy` gives it, under the same tag. */
  function rebuild({ tag, value, end }: Field, copy: (inner: Field) => Uint8Array | []): Uint8Array {
    const inner = Buffer.concat([...fieldsIn(value, end)].flatMap(copy));
    return protobuf.Writer.create().uint32(tag).bytes(inner).finish();
  }
  const whole = ({ start, end }: Field): Buffer => read(start, end);
  const inWeights = (field: Field): Uint8Array | [] => (OUTLINE.has(field.tag) ? whole(field) : []);
  const inGraph = (field: Field): Uint8Array =>
    field.tag === WEIGHTS ? rebuild(field, inWeights) : whole(field);

  try {
    const fields = [...fieldsIn(0, fstatSync(file).size)];
    return Buffer.concat(
      fields.map((field) => (field.tag === GRAPH ? rebuild(field, inGraph) : whole(field))),
    );
  } finally {
    closeSync(file);
  }
}
