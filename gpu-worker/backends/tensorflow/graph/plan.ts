/** Reads a SavedModel's or a frozen graph's file into a plan: what to load, and the signatures to serve. */
import { once } from 'node:events';
import { readFile, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { Worker } from 'node:worker_threads';
import { invalid, messageOf, quoteAll, TensorlaneError } from '../../../../contracts/errors.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import { fromShapeMessage, fromTensorMessage } from '../../../tensor/proto/tensor-proto.ts';
import { DEFAULT_SIGNATURE } from '../../../tensor/signature.ts';
import type { Shape, Tensor } from '../../../tensor/tensor.ts';
import {
  type CollectionDef,
  decode,
  Graph,
  type MetaGraphDef,
  type NodeDef,
  producerOf,
  type SignatureDef,
  type TensorInfo,
} from './graph.ts';
import { type Traits, traitsOf } from './traits.ts';

/** Starting a thread costs far more than reading a graph of this size. */
const SMALL_GRAPH_BYTES = 64 * 2 ** 10;

const INIT_SIGNATURE = '__saved_model_init_op';
const INIT_COLLECTIONS: readonly string[] = ['saved_model_main_op', 'legacy_init_op'];

const FILLS_TABLE = /^(InitializeTable|LookupTableImport)/;
const GIVES_NO_ANSWER = /^(NoOp|Const|Placeholder.*|Assert|Assign.*|Save.*|Restore.*|.*Summary|Print.*)$/;

/** An input or output as the file states it. The loaded graph supplies what the file leaves out. */
export interface Endpoint {
  readonly name: string;
  /** `node:index`. Absent for a sparse or ragged output. */
  readonly tensor?: string;
  /** Absent where nothing is stated, and `'any'` where any rank is. */
  readonly shape?: Shape | 'any';
  readonly defaultValue?: Tensor;
  /** Whether the graph holds a value for it, as for a `PlaceholderWithDefault`. */
  readonly hasOwnDefault?: boolean;
}

export interface SignaturePlan extends Traits {
  readonly name: string;
  readonly methodName?: string;
  readonly inputs: readonly Endpoint[];
  readonly optionalInputs?: readonly Endpoint[];
  readonly outputs: readonly Endpoint[];
}

/** What a model's file says about loading and calling it. Plain data, since it crosses between threads. */
export interface GraphPlan {
  readonly tags: readonly string[];
  readonly ops: readonly string[];
  readonly signatures: readonly SignaturePlan[];
  readonly signatureDefs: ReadonlyMap<string, Uint8Array>;
  readonly hasVariables: boolean;
  readonly assets: readonly { readonly tensor: string; readonly filename: string }[];
  /** Ops that fill tables, and that TensorFlow's own loader would not run. */
  readonly initializers: readonly string[];
  /** For the log: each guess that was made where the file does not say. */
  readonly assumptions: readonly string[];
}

export interface PlanRequest {
  readonly format: 'savedmodel' | 'graphdef';
  readonly file: string;
  readonly tags?: readonly string[];
  /** For a GraphDef, the tensors that its config names. */
  readonly declared?: { readonly inputs: readonly Endpoint[]; readonly outputs: readonly Endpoint[] };
}

/** `node` is short for `node:0`. */
export function fullName(tensor: string): string {
  return /:\d+$/.test(tensor) ? tensor : `${tensor}:0`;
}

/** Reads a large graph on a thread of its own. */
export async function readPlan(request: PlanRequest): Promise<GraphPlan> {
  try {
    if ((await stat(request.file)).size <= SMALL_GRAPH_BYTES) return await planFile(request);
    const script = packagePath('dist/tensorflow-planner.js');
    const thread = new Worker(script, { workerData: request, execArgv: [] });
    const [plan] = await once(thread, 'message');
    return plan;
  } catch (cause) {
    const message = `Cannot use ${basename(request.file)}. ${messageOf(cause)}`;
    throw new TensorlaneError('invalid', message, { cause });
  }
}

/** Blocks its thread while it decodes. */
export async function planFile({ format, file, tags, declared }: PlanRequest): Promise<GraphPlan> {
  const bytes = await readFile(file);
  return format === 'savedmodel' ? planSavedModel(bytes, tags) : planGraphDef(bytes, declared);
}

function planSavedModel(bytes: Uint8Array, wantedTags: readonly string[] | undefined): GraphPlan {
  const assumptions: string[] = [];
  const metaGraph = chooseMetaGraph(decode('SavedModel', bytes).meta_graphs, wantedTags);
  const tags = tagsOf(metaGraph);
  if (wantedTags === undefined && tags.join() !== 'serve') {
    assumptions.push(`no graph is tagged just "serve", so the one tagged ${quoteAll(tags)} is served`);
  }

  const graph = new Graph(metaGraph.graph_def ?? { node: [], library: null });
  const collections = metaGraph.collection_def;
  // Copied, or the whole file would leave this thread with each view of it.
  const signatureDefs = new Map(
    Object.entries(metaGraph.signature_def).map(([name, view]) => [name, new Uint8Array(view)]),
  );
  const signatures = [...signatureDefs]
    .filter(([name]) => !name.startsWith('__saved_model_'))
    .map(([name, definition]) => fromDefinition(graph, name, decode('SignatureDef', definition)))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  if (signatures.length === 0) {
    signatures.push(fromCollections(graph, collections));
    assumptions.push('it has no signature, so its "inputs" and "outputs" collections are served as one');
  }

  const hasInitOp = signatureDefs.has(INIT_SIGNATURE) || INIT_COLLECTIONS.some((name) => name in collections);
  const initializers = hasInitOp ? [] : (collections.table_initializer?.node_list?.value ?? []);
  if (initializers.length > 0) assumptions.push('it has no init op, so its table initializers were run');

  const collected = collections.saved_model_assets?.any_list?.value.map(({ value }) =>
    decode('AssetFileDef', value),
  );
  const assets = metaGraph.asset_file_def.length > 0 ? metaGraph.asset_file_def : (collected ?? []);
  return {
    tags,
    ops: graph.ops(),
    signatures,
    signatureDefs,
    hasVariables: [...graph.main.nodes.values()].some(({ op }) => /^(Variable(V2)?|VarHandleOp)$/.test(op)),
    assets: assets.map(({ tensor_info, filename }) => ({
      tensor: fullName(tensor_info?.name ?? ''),
      filename,
    })),
    initializers,
    assumptions,
  };
}

function tagsOf({ meta_info_def }: MetaGraphDef): string[] {
  return [...(meta_info_def?.tags ?? [])].sort();
}

function chooseMetaGraph(all: readonly MetaGraphDef[], wanted: readonly string[] | undefined): MetaGraphDef {
  if (all.length === 0) throw invalid('It holds no graph. Was its upload cut short?');
  const exact = all.find((graph) => tagsOf(graph).join() === [...(wanted ?? ['serve'])].sort().join());
  const serving = all.filter((graph) => tagsOf(graph).includes('serve'));
  const notTraining = all.filter((graph) => !tagsOf(graph).includes('train'));
  const [only, second] = [serving, notTraining].find((graphs) => graphs.length > 0) ?? all;
  const chosen = exact ?? (wanted === undefined && second === undefined ? only : undefined);
  if (chosen !== undefined) return chosen;
  throw invalid(
    `No graph is tagged ${quoteAll(wanted ?? ['serve'])}. Its graphs are tagged ` +
      `${all.map((graph) => `[${quoteAll(tagsOf(graph))}]`).join(' and ')}. Choose with "load.tags" in model.yaml.`,
  );
}

function fromDefinition(graph: Graph, name: string, definition: SignatureDef): SignaturePlan {
  const endpoints = (side: 'inputs' | 'outputs'): Endpoint[] =>
    Object.entries(definition[side])
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .flatMap(([key, info]) => (side === 'inputs' ? partsOf(key, info) : [[key, info] as const]))
      .map(([key, { name: tensor, tensor_shape: shape }]) => {
        const fallback = side === 'inputs' ? definition.defaults[key] : undefined;
        return {
          name: key,
          tensor: tensor ? fullName(tensor) : undefined,
          shape: shape === null ? undefined : (fromShapeMessage(shape) ?? 'any'),
          defaultValue: fallback && fromTensorMessage(fallback, key),
          hasOwnDefault:
            side === 'inputs' && graph.main.producer(tensor ?? '')?.op === 'PlaceholderWithDefault',
        };
      });
  const plan = planSignature(graph, name, endpoints('inputs'), endpoints('outputs'));
  const hasParts = Object.values(definition.inputs).some((info) => !info.name);
  return {
    ...plan,
    // The first dimensions of those parts count values, not rows.
    rowMixingOp: plan.rowMixingOp ?? (hasParts ? 'a sparse or ragged input' : undefined),
    methodName: definition.method_name,
  };
}

/** A sparse or ragged input is sent as the dense tensors that it is made of, each under a name of its own. */
function partsOf(key: string, info: TensorInfo): (readonly [string, TensorInfo])[] {
  const { coo_sparse: sparse, composite_tensor: composite } = info;
  if (composite) return composite.components.flatMap((part, index) => partsOf(`${key}/${index}`, part));
  if (!sparse) return [[key, info]];
  return (['indices', 'values', 'dense_shape'] as const).map((part) => [
    `${key}/${part}`,
    { name: sparse[`${part}_tensor_name`], dtype: 0, tensor_shape: null },
  ]);
}

/** Before signatures, exports listed their tensors in two collections, outright or as JSON of alias to name. */
function fromCollections(graph: Graph, collections: Readonly<Record<string, CollectionDef>>): SignaturePlan {
  function endpointsIn(collection: CollectionDef | undefined): Endpoint[] {
    const [json] = collection?.bytes_list?.value ?? [];
    if (json === undefined) return endpointsOf(collection?.node_list?.value ?? []);
    const aliases: Record<string, string> = JSON.parse(Buffer.from(json).toString());
    return Object.entries(aliases).map(([name, tensor]) => ({ name, tensor: fullName(tensor) }));
  }
  const [inputs, outputs] = [endpointsIn(collections.inputs), endpointsIn(collections.outputs)];
  if (outputs.length > 0) return planSignature(graph, DEFAULT_SIGNATURE, inputs, outputs);
  throw invalid(
    'It has no signature, so nothing says which tensors to feed and fetch. ' +
      'Export it again with tf.saved_model.save(model, path, signatures=...), or with model.export(path) in Keras.',
  );
}

/** A frozen graph names no inputs or outputs. Without a config, they are its placeholders and its loose ends. */
function planGraphDef(bytes: Uint8Array, declared: PlanRequest['declared']): GraphPlan {
  const graph = new Graph(decode('GraphDef', bytes));
  const nodes = [...graph.main.nodes.values()];
  if (nodes.length === 0 || nodes.some(({ op }) => op === '')) {
    throw invalid('It is not a GraphDef, or its upload was cut short.');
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
  const needed = graph.main.upstream(tensorsOf(outputs), [], 'all');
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

function planSignature(
  graph: Graph,
  name: string,
  inputs: readonly Endpoint[],
  outputs: readonly Endpoint[],
): SignaturePlan {
  return { name, inputs, outputs, ...traitsOf(graph, tensorsOf(inputs), tensorsOf(outputs)) };
}

function tensorsOf(endpoints: readonly Endpoint[]): string[] {
  return endpoints.flatMap(({ tensor }) => tensor ?? []);
}

/** Names tensors by the last part of their node's name, unless two would then share one. */
function endpointsOf(tensors: readonly string[]): Endpoint[] {
  const short = tensors.map((tensor) => producerOf(tensor).split('/').at(-1) as string);
  const names = new Set(short).size === short.length ? short : tensors;
  return tensors.map((tensor, index) => ({ name: names[index] as string, tensor: fullName(tensor) }));
}
