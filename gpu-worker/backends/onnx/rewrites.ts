/** Changes to an ONNX model that are made in memory, as it loads. Each takes and gives the bytes of its file. */
import { mapOutputsOf } from './graph-facts.ts';
import {
  attributesOf,
  decode,
  encode,
  type Graph,
  makeNode,
  makeValue,
  type Node,
  subgraphsOf,
  TYPE_NUMBERS,
  withInnerNodes,
} from './onnx-file.ts';

/**
 * Replaces each `ZipMap` output with the float32 tensor that it is made from, which has a column for each class.
 * No protocol carries a list of maps.
 */
export function withMapsAsTensors(file: Uint8Array): Uint8Array {
  const model = decode('Model', file);
  const graph = model.graph as Graph;
  const maps = mapOutputsOf(graph);
  const dropped = new Set(maps.map(({ name }) => name));
  const nodes = [
    ...graph.nodes.filter(({ outputs }) => !dropped.has(outputs[0] as string)),
    ...maps.map(({ name, source }) => makeNode('Identity', [source], name)),
  ];
  const outputs = graph.outputs.map((bytes) => {
    const map = maps.find(({ name }) => name === decode('Value', bytes).name);
    return map ? makeValue(map.name, 'float32', [-1, map.classes.length]) : bytes;
  });
  const valueInfo = graph.valueInfo?.filter((bytes) => !dropped.has(decode('Value', bytes).name));
  return encode('Model', { ...model, graph: { ...graph, nodes, outputs, valueInfo } });
}

const words = (text: string): ReadonlySet<string> => new Set(text.trim().split(/\s+/));

/** Ops that run on tensor cores, and are always converted to float16. */
const PRODUCTS = words('Conv ConvTranspose Gemm MatMul');

/**
 * Ops that are converted where an input is float16 already, which saves casting it back. All else stays float32: sums,
 * powers, exponentials and softmax overflow or lose their digits.
 */
const FOLLOWERS = words(`
  Add Mul Div Clip Relu LeakyRelu PRelu Sigmoid HardSigmoid Tanh Erf Gelu Concat Identity Transpose Flatten
  MaxPool AveragePool GlobalAveragePool BatchNormalization LayerNormalization`);

/** Followers whose other inputs are shapes, indices or settings. */
const FOLLOWERS_OF_FIRST_INPUT = words('Reshape Squeeze Unsqueeze Slice Split Gather Expand Resize Dropout');

/**
 * Rewrites a float32 model to compute in float16 where a GPU gains by it. Its inputs, its outputs and the weights in
 * its file stay as they are: each weight gets a `Cast`, which the runtime folds away as it loads the model.
 */
export function toHalfPrecision(file: Uint8Array): Uint8Array {
  const model = decode('Model', file);
  const graph = model.graph as Graph;
  return encode('Model', { ...model, graph: { ...graph, nodes: convertNodes(graph) } });
}

function convertNodes(graph: Graph): Node[] {
  const converted: Node[] = [];
  const knownFloats = declaredFloats(graph);
  /** Tensors that are computed in float16, and those of them that nothing has needed in float32 yet. */
  const bornHalf = new Set<string>();
  const onlyHalf = new Set<string>();
  const castToHalf = new Set<string>();
  // Masks for attention are so negative that float16 holds them as infinities, and a row of those gives NaN.
  const softmaxInputs = new Set(graph.nodes.flatMap(({ op, inputs }) => (op === 'Softmax' ? inputs : [])));

  function asHalf(name: string): string {
    if (!bornHalf.has(name) && !castToHalf.has(name)) {
      castToHalf.add(name);
      converted.push(makeNode('Cast', [name], halfName(name), { to: TYPE_NUMBERS.float16 }));
    }
    return halfName(name);
  }

  function restore(name: string): void {
    if (onlyHalf.delete(name))
      converted.push(makeNode('Cast', [halfName(name)], name, { to: TYPE_NUMBERS.float32 }));
  }

  for (const node of graph.nodes) {
    const operands = operandsOf(node);
    const results = node.op === 'Split' ? node.outputs : node.outputs.slice(0, 1);
    // An op's operands and results are all of one type, so one that is known tells the rest.
    const isFloat = operands.some((name) => knownFloats.has(name));
    if (isFloat) for (const name of results) knownFloats.add(name);
    const follows =
      operands.some((name) => bornHalf.has(name)) && !results.some((name) => softmaxInputs.has(name));

    if (isFloat && (PRODUCTS.has(node.op) || follows)) {
      const inputs = node.inputs.map((name, index) => {
        if (name !== '' && index < operands.length) return asHalf(name);
        restore(name);
        return name;
      });
      const outputs = node.outputs.map((name) => (results.includes(name) ? halfName(name) : name));
      converted.push({ ...node, inputs, outputs });
      for (const name of results) for (const set of [bornHalf, onlyHalf]) set.add(name);
    } else if (node.op === 'Shape') {
      const inputs = node.inputs.map((name) => (bornHalf.has(name) ? halfName(name) : name));
      converted.push({ ...node, inputs });
    } else {
      for (const name of tensorsReadBy(node)) restore(name);
      converted.push(node);
    }
  }
  for (const name of outputNames(graph)) restore(name);
  return converted;
}

function halfName(name: string): string {
  return `${name}:float16`;
}

/** The inputs that would be float16 if the node were converted. None, for a node that never is. */
function operandsOf({ op, domain, inputs, outputs }: Node): readonly string[] {
  if (domain && domain !== 'ai.onnx') return [];
  if (FOLLOWERS_OF_FIRST_INPUT.has(op)) return inputs.slice(0, 1);
  // With more outputs, a normalization is in training, and gives its statistics too.
  return (PRODUCTS.has(op) || FOLLOWERS.has(op)) && outputs.length === 1 ? inputs : [];
}

/** The body of a branch or a loop may name any tensor of the graph around it. */
function tensorsReadBy(node: Node): string[] {
  return withInnerNodes([node]).flatMap((each) => [
    ...each.inputs,
    ...subgraphsOf(each).flatMap(outputNames),
  ]);
}

function outputNames({ outputs }: Graph): string[] {
  return outputs.map((bytes) => decode('Value', bytes).name);
}

function declaredFloats({ inputs, initializers, nodes }: Graph): Set<string> {
  const types = [
    ...inputs
      .map((bytes) => decode('Value', bytes))
      .map(({ name, type }) => ({ name, type: type?.tensor?.type })),
    ...initializers.map((bytes) => decode('Tensor', bytes)),
    ...nodes
      .filter(({ op }) => op === 'Constant')
      .map((node) => ({ name: node.outputs[0] as string, type: attributesOf(node)[0]?.tensor?.type })),
  ];
  return new Set(types.filter(({ type }) => type === TYPE_NUMBERS.float32).map(({ name }) => name));
}
