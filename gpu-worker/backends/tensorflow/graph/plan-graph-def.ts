import { quoteAll, TensorlaneError } from '../../../../contracts/errors.ts';
import { DEFAULT_SIGNATURE } from '../../../tensor/signature.ts';
import { Graph, producerOf } from './graph.ts';
import { decode, type NodeDef } from './messages.ts';
import type { Endpoint, GraphPlan, PlanRequest } from './plan.ts';
import { planSignature } from './plan-signature.ts';

const FILLS_TABLE = /^(InitializeTable|LookupTableImport)/;
const GIVES_NO_ANSWER = /^(NoOp|Const|Placeholder.*|Assert|Assign.*|Save.*|Restore.*|.*Summary|Print.*)$/;

/** A frozen graph names no inputs or outputs. Without a config, they are its placeholders and its loose ends. */
export function planGraphDef(bytes: Uint8Array, declared: PlanRequest['declared']): GraphPlan {
  const graph = new Graph(decode('GraphDef', bytes));
  const nodes = [...graph.main.nodes.values()];
  if (nodes.length === 0 || nodes.some(({ op }) => op === '')) {
    throw new TensorlaneError('invalid', 'It is not a GraphDef, or its upload was cut short.');
  }
  const endpoint = ({ name }: NodeDef): Endpoint => ({ name, tensor: `${name}:0` });
  const assumptions: string[] = [];
  const guess = (side: string, found: readonly NodeDef[]): Endpoint[] => {
    assumptions.push(`its ${side} are taken to be ${quoteAll(found.map(({ name }) => name))}`);
    return found.map(endpoint);
  };

  const consumed = new Set(nodes.flatMap(({ input }) => input.map(producerOf)));
  const isLooseEnd = ({ name, op }: NodeDef): boolean =>
    !consumed.has(name) && !GIVES_NO_ANSWER.test(op) && !FILLS_TABLE.test(op);
  const outputs = declared?.outputs.length ? declared.outputs : guess('outputs', nodes.filter(isLooseEnd));
  const needed = graph.main.upstream(
    outputs.flatMap(({ tensor }) => tensor ?? []),
    [],
    'all',
  );
  const isPlaceholder = (node: NodeDef): boolean => node.op === 'Placeholder' && needed.has(node);
  const inputs = declared?.inputs.length ? declared.inputs : guess('inputs', nodes.filter(isPlaceholder));
  const fed = new Set(inputs.map(({ tensor }) => tensor));
  const optionalInputs = nodes
    .filter((node) => node.op === 'PlaceholderWithDefault' && needed.has(node))
    .map(endpoint)
    .filter(({ tensor }) => !fed.has(tensor));

  return {
    tags: [],
    ops: graph.ops(),
    signatures: [{ ...planSignature(graph, DEFAULT_SIGNATURE, inputs, outputs), optionalInputs }],
    signatureDefs: new Map(),
    hasVariables: false,
    assets: [],
    initializers: nodes.filter(({ op }) => FILLS_TABLE.test(op)).map(({ name }) => name),
    assumptions,
  };
}
