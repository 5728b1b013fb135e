import type { IntegerRange, TensorSpec } from '../../tensor/signature.ts';
import {
  attributesOf,
  DTYPES,
  decode,
  type Graph,
  type Node,
  readWithoutWeights,
  TYPE_NUMBERS,
  withInnerNodes,
} from './onnx-file.ts';

/** Ops that hand every value of their first input on. */
const CARRIERS = /^(Cast|Identity|Reshape|Flatten|Squeeze|Unsqueeze)$/;

/** An output of a `ZipMap`, with which scikit-learn's classifiers turn probabilities into a list of maps. */
export interface MapOutput {
  readonly name: string;
  /** The tensor that it is made from. */
  readonly source: string;
  /** The class of each of that tensor's columns. */
  readonly classes: readonly string[];
}

/** What a model's file says and the runtime's C API does not. */
export interface GraphFacts {
  /** Inputs and outputs that declare a shape. The runtime reports the others as scalars. */
  readonly ranked: ReadonlySet<string>;
  /** Whether every input has a fixed size past its first dimension. */
  readonly hasFixedRows: boolean;
  readonly hasConvolutions: boolean;
  readonly foldsCase: boolean;
  /** Inputs of an optional type, and weights that are listed as inputs, which a request may override. */
  readonly optionalInputs: readonly TensorSpec[];
  readonly mapOutputs: readonly MapOutput[];
  /** Whether it has any output besides its `mapOutputs`. */
  readonly hasPlainOutputs: boolean;
  readonly rowMixingOp: string | undefined;
  /** For each input whose values index a table of weights, the valid indices. */
  readonly indexRanges: ReadonlyMap<string, IntegerRange>;
}

export function readGraphFacts(path: string): GraphFacts {
  const { graph, functions, irVersion } = decode('Model', readWithoutWeights(path));
  if (graph === null) throw new Error('It holds no graph.');
  const shapesOf = (values: readonly Uint8Array[]): [name: string, sizes: number[] | undefined][] =>
    values
      .map((bytes) => decode('Value', bytes))
      .map(({ name, type }) => [name, type?.tensor?.shape?.dims.map(({ size }) => Number(size))]);
  const inputs = shapesOf(graph.inputs);
  const bodies = [graph, ...functions.map((bytes) => decode('Function', bytes))];
  const ops = bodies.flatMap(({ nodes }) => withInnerNodes(nodes)).map(({ op }) => op);
  const mapOutputs = mapOutputsOf(graph);
  return {
    optionalInputs: optionalInputsOf(graph, irVersion),
    mapOutputs,
    hasPlainOutputs: graph.outputs.length > mapOutputs.length,
    ranked: new Set([...inputs, ...shapesOf(graph.outputs)].flatMap(([name, sizes]) => (sizes ? name : []))),
    hasFixedRows: inputs.every(([, sizes]) => sizes?.slice(1).every((size) => size > 0)),
    hasConvolutions: ops.some((op) => /^(Fused|Nhwc)?Conv(Transpose)?$/.test(op)),
    foldsCase: ops.includes('StringNormalizer'),
    // Dynamic quantization takes its scale from the whole batch. The effect is too small for the row probe to see.
    rowMixingOp: ops.find((op) => op.startsWith('DynamicQuantize')),
    indexRanges: indexRangesOf(graph, new Set(inputs.map(([name]) => name))),
  };
}

export function mapOutputsOf({ nodes, outputs }: Graph): MapOutput[] {
  const names = outputs.map((bytes) => decode('Value', bytes).name);
  return nodes
    .filter(({ op, outputs: [name = ''] }) => op === 'ZipMap' && names.includes(name))
    .map((node) => ({
      name: node.outputs[0] as string,
      source: node.inputs[0] as string,
      classes: attributesOf(node).flatMap(({ strings = [], ints = [] }) => [...strings, ...ints.map(String)]),
    }));
}

function optionalInputsOf({ inputs, initializers }: Graph, irVersion: number): TensorSpec[] {
  // Before version 4 every weight had to be listed as an input, and none can be given.
  const weights = new Set(irVersion < 4 ? [] : initializers.map((bytes) => decode('Tensor', bytes).name));
  return inputs.flatMap((bytes) => {
    const { name, type } = decode('Value', bytes);
    const tensor = weights.has(name) ? type?.tensor : type?.optional?.inner?.tensor;
    const dtype = tensor ? DTYPES.get(tensor.type) : undefined;
    return dtype === undefined
      ? []
      : { name, dtype, shape: tensor?.shape?.dims.map(({ size }) => Number(size) || -1) };
  });
}

function indexRangesOf(graph: Graph, inputs: ReadonlySet<string>): Map<string, IntegerRange> {
  const weights = graph.initializers.map((bytes) => decode('Tensor', bytes));
  const tables = new Map(weights.map(({ name, dims }) => [name, dims.map(Number)]));
  const origins = new Map([...inputs].map((name) => [name, name]));
  const ranges = new Map<string, IntegerRange>();
  for (const node of graph.nodes) {
    const origin = origins.get(node.inputs[0] ?? '');
    if (origin !== undefined && CARRIERS.test(node.op) && keepsIntegers(node)) {
      origins.set(node.outputs[0] as string, origin);
    }
    for (const { indices = '', table = '', axis, wraps } of lookUpsOf(node)) {
      const [input, rows] = [origins.get(indices), tables.get(table)?.at(axis)];
      if (input === undefined || rows === undefined) continue;
      const [least, greatest] = ranges.get(input) ?? [-Infinity, Infinity];
      ranges.set(input, [Math.max(least, wraps ? -rows : 0), Math.min(greatest, rows - 1)]);
    }
  }
  return ranges;
}

/** A cast to a bool, or to a narrow type, makes small indices of large values. */
function keepsIntegers(node: Node): boolean {
  return node.op !== 'Cast' || [TYPE_NUMBERS.int32, TYPE_NUMBERS.int64].includes(intAttribute(node, 'to'));
}

interface LookUp {
  readonly indices: string | undefined;
  readonly table: string | undefined;
  readonly axis: number;
  /** Whether a negative index counts from the end. */
  readonly wraps: boolean;
}

function lookUpsOf(node: Node): LookUp[] {
  const { op, inputs } = node;
  if (op === 'Gather')
    return [{ table: inputs[0], indices: inputs[1], axis: intAttribute(node, 'axis'), wraps: true }];
  if (op !== 'EmbedLayerNormalization') return [];
  const [words, segments, wordTable, positionTable, segmentTable, , , , positions] = inputs;
  return [
    { indices: words, table: wordTable, axis: 0, wraps: false },
    { indices: segments, table: segmentTable, axis: 0, wraps: false },
    { indices: positions, table: positionTable, axis: 0, wraps: false },
  ];
}

function intAttribute(node: Node, name: string): number {
  return Number(attributesOf(node).find((attribute) => attribute.name === name)?.int ?? 0);
}
