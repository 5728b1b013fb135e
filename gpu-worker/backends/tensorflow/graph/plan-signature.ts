import { type Graph, producerOf } from './graph.ts';
import { type Endpoint, fullName, type SignaturePlan } from './plan.ts';
import { traitsOf } from './traits.ts';

export function planSignature(
  graph: Graph,
  name: string,
  inputs: readonly Endpoint[],
  outputs: readonly Endpoint[],
): SignaturePlan {
  const tensors = (endpoints: readonly Endpoint[]): string[] =>
    endpoints.flatMap(({ tensor }) => tensor ?? []);
  return { name, inputs, outputs, ...traitsOf(graph, tensors(inputs), tensors(outputs)) };
}

/** Names tensors by the last part of their node's name, unless two would then share one. */
export function endpointsOf(tensors: readonly string[]): Endpoint[] {
  const short = tensors.map((tensor) => producerOf(tensor).split('/').at(-1) as string);
  const names = new Set(short).size === short.length ? short : tensors;
  return tensors.map((tensor, index) => ({ name: names[index] as string, tensor: fullName(tensor) }));
}
