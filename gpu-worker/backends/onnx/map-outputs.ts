/**
 * scikit-learn's classifiers are exported with a `ZipMap` at their end, which turns a tensor of probabilities into a
 * list of maps from class to probability. No protocol carries that, so the tensor is served in its place.
 */
import { attributesOf, decode, encode, type Graph, makeNode, makeValue, type Node } from './messages.ts';

export interface MapOutput {
  readonly name: string;
  /** The tensor that it is made from. */
  readonly source: string;
  /** The class of each of that tensor's columns. */
  readonly classes: readonly string[];
}

export function mapOutputsOf({ nodes, outputs }: Graph): MapOutput[] {
  const names = outputs.map((bytes) => decode('Value', bytes).name);
  return nodes
    .filter(({ op, outputs: [name = ''] }) => op === 'ZipMap' && names.includes(name))
    .map((node) => ({
      name: node.outputs[0] as string,
      source: node.inputs[0] as string,
      classes: classesOf(node),
    }));
}

/** The model's file, with each such output a float32 tensor of a row for each input and a column for each class. */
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

function classesOf(zipMap: Node): string[] {
  return attributesOf(zipMap).flatMap(({ strings = [], ints = [] }) => [...strings, ...ints.map(String)]);
}
