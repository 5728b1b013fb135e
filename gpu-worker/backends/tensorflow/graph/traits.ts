import { DATA_TYPE_NUMBERS, dtypeOfNumber } from '../../../tensor/proto/data-types.ts';
import { fromShapeMessage } from '../../../tensor/proto/tensor-proto.ts';
import type { FeatureSpec, Signature } from '../../../tensor/signature.ts';
import { elementCount } from '../../../tensor/tensor.ts';
import { dataInputs, type Graph, type GraphFunction, type NodeDef, producerOf, type Scope } from './graph.ts';

export type Traits = Pick<Signature, 'statefulOp' | 'rowMixingOp' | 'parsesExamples' | 'features'>;

/** Ops that change state. TensorFlow's own "stateful" mark cannot be used: every read of a weight has it too. */
const CHANGES_STATE = new RegExp(
  '^(' +
    [
      '(Resource)?(StridedSlice)?Assign.*',
      '(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)',
      '(Resource)?(Sparse)?Apply.*',
      '(Resource)?CountUpTo',
      'LookupTable(Insert|Remove|Import).*',
      'InitializeTable.*',
      'Queue(En|De)queue.*',
      '(Ordered)?(Map)?(Stage|Unstage).*',
      'IteratorGetNext.*',
      'Rng.*Skip',
      'Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial).*',
      'DestroyResourceOp',
      'WriteFile',
      '(Save|Restore)(V2)?',
    ].join('|') +
    ')$',
);

/** Ops that work along axes, which each takes as its last input. */
const ALONG_AXES: ReadonlySet<string> = new Set(
  'Mean Sum Max Min Prod All Any ArgMax ArgMin EuclideanNorm Cumsum Cumprod ReverseV2 Roll'.split(' '),
);

const READS_SHAPE_ONLY: ReadonlySet<string> = new Set(['Shape', 'ShapeN', 'Size', 'Rank']);
const PLAIN_CALLS: ReadonlySet<string> = new Set(['PartitionedCall', 'StatefulPartitionedCall']);

interface ScopedNode {
  readonly node: NodeDef;
  readonly scope: Scope;
}

/** What the graph between these tensors shows about calling it. */
export function traitsOf(graph: Graph, feeds: readonly string[], fetches: readonly string[]): Traits {
  const onTheWay = [...nodesCarryingInput(graph, graph.main, feeds, fetches, new Set())];
  const parsers = onTheWay.filter(({ node }) => /^Parse(Single)?Example/.test(node.op));
  // A product of integers is arithmetic on a sparse tensor's shape. Where all inputs are text, so is any
  // reduction of integers: it sizes the ragged tokens.
  const takesOnlyText = feeds.every(
    (feed) => graph.main.producer(feed)?.attr.dtype?.type === DATA_TYPE_NUMBERS.string,
  );
  const isBookkeeping = ({ node }: ScopedNode): boolean =>
    isOnIntegers(node) && (takesOnlyText || node.op === 'Prod');
  return {
    statefulOp: findStatefulOp(graph, graph.main.upstream(fetches, feeds, 'all'), new Set()),
    rowMixingOp: onTheWay.find((scoped) => worksAcrossRows(scoped) && !isBookkeeping(scoped))?.node.op,
    parsesExamples: parsers.length > 0,
    features: parsers.flatMap(({ node, scope }) => exampleFeatures(node, scope)),
  };
}

function findStatefulOp(
  graph: Graph,
  nodes: Iterable<NodeDef>,
  seen: Set<GraphFunction>,
): string | undefined {
  for (const node of nodes) {
    if (CHANGES_STATE.test(node.op)) return node.op;
    for (const callee of graph.callees(node)) {
      if (seen.has(callee)) continue;
      const found = findStatefulOp(graph, callee.scope.nodes.values(), seen.add(callee));
      if (found !== undefined) return found;
    }
  }
  return undefined;
}

/**
 * The nodes through which the inputs' values reach the outputs, inside called functions too. Loops and
 * branches are left to the row probe: there, the first axis is seldom the batch.
 */
function* nodesCarryingInput(
  graph: Graph,
  scope: Scope,
  feeds: readonly string[],
  fetches: readonly string[],
  seen: Set<GraphFunction>,
): Generator<ScopedNode> {
  const consumers = new Map<string, NodeDef[]>();
  for (const node of scope.upstream(fetches, feeds, 'data')) {
    for (const producer of dataInputs(node).map(producerOf)) {
      if (!consumers.get(producer)?.push(node)) consumers.set(producer, [node]);
    }
  }
  // A set's iterator also visits what is added meanwhile.
  const carriers = new Set(feeds.map(producerOf));
  const nodes = new Set<NodeDef>();
  for (const name of carriers) {
    for (const node of consumers.get(name) ?? []) {
      if (READS_SHAPE_ONLY.has(node.op)) continue;
      carriers.add(node.name);
      nodes.add(node);
    }
  }

  for (const node of nodes) {
    yield { node, scope };
    const [callee] = PLAIN_CALLS.has(node.op) || graph.functions.has(node.op) ? graph.callees(node) : [];
    if (callee === undefined || seen.has(callee)) continue;
    const fed = callee.parameters.filter((_, index) => carriers.has(producerOf(node.input[index] ?? '')));
    yield* nodesCarryingInput(graph, callee.scope, fed, callee.results, seen.add(callee));
  }
}

function isOnIntegers({ attr }: NodeDef): boolean {
  return attr.T?.type === DATA_TYPE_NUMBERS.int64 || attr.T?.type === DATA_TYPE_NUMBERS.int32;
}

function worksAcrossRows({ node, scope }: ScopedNode): boolean {
  if (!ALONG_AXES.has(node.op)) return false;
  // Where the rank is unknown, "all axes" is written as a range.
  const axes = dataInputs(node).at(-1);
  if (scope.producer(axes)?.op === 'Range') return true;
  return Array.from((scope.constant(axes)?.data ?? []) as Iterable<unknown>, Number).includes(0);
}

/** The features that a `ParseExample` or `ParseExampleV2` node reads. */
function exampleFeatures(node: NodeDef, scope: Scope): FeatureSpec[] {
  const types = (attribute: string): readonly number[] => node.attr[attribute]?.list?.type ?? [];
  const sparse = types('sparse_types');
  const dense = types('Tdense');
  const allTypes = [...sparse, ...dense, ...types('ragged_value_types')];

  // Both take the examples, their names, the keys in the order above, and then a default for each dense key.
  const inputs = dataInputs(node).slice(2);
  const firstDefault = inputs.length - dense.length;
  const keys = inputs.slice(0, firstDefault).flatMap((input) => {
    const constant = scope.constant(input);
    return constant?.dtype === 'string' ? constant.data.map((key) => Buffer.from(key).toString()) : [];
  });
  if (keys.length !== allTypes.length) return [];

  return keys.map((name, index): FeatureSpec => {
    const dtype = dtypeOfNumber(allTypes[index] as number) as FeatureSpec['dtype'];
    const denseShape = node.attr.dense_shapes?.list?.shape[index - sparse.length];
    const shape = denseShape && fromShapeMessage(denseShape);
    if (shape === undefined || shape.includes(-1)) return { name, dtype, required: false };
    const fallback = scope.constant(inputs[firstDefault + index - sparse.length]);
    return { name, dtype, length: elementCount(shape), required: fallback?.data.length === 0 };
  });
}
