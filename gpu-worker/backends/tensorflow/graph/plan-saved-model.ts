import { quoteAll, TensorlaneError } from '../../../../contracts/errors.ts';
import { fromShapeMessage, fromTensorMessage } from '../../../tensor/proto/tensor-proto.ts';
import { DEFAULT_SIGNATURE } from '../../../tensor/signature.ts';
import { Graph, producerOf } from './graph.ts';
import {
  type CollectionDef,
  decode,
  type MetaGraphDef,
  type SignatureDef,
  type TensorInfo,
} from './messages.ts';
import { type Endpoint, fullName, type GraphPlan, type SignaturePlan } from './plan.ts';
import { endpointsOf, planSignature } from './plan-signature.ts';

const INIT_SIGNATURE = '__saved_model_init_op';
const INIT_COLLECTIONS: readonly string[] = ['saved_model_main_op', 'legacy_init_op'];

export function planSavedModel(bytes: Uint8Array, wantedTags: readonly string[] | undefined): GraphPlan {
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
  if (all.length === 0) throw new TensorlaneError('invalid', 'It holds no graph. Was its upload cut short?');
  const exact = all.find((graph) => tagsOf(graph).join() === [...(wanted ?? ['serve'])].sort().join());
  const serving = all.filter((graph) => tagsOf(graph).includes('serve'));
  const notTraining = all.filter((graph) => !tagsOf(graph).includes('train'));
  const [only, second] = [serving, notTraining].find((graphs) => graphs.length > 0) ?? all;
  const chosen = exact ?? (wanted === undefined && second === undefined ? only : undefined);
  if (chosen !== undefined) return chosen;
  throw new TensorlaneError(
    'invalid',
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
            side === 'inputs' &&
            graph.main.nodes.get(producerOf(tensor ?? ''))?.op === 'PlaceholderWithDefault',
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
  const [inputs = [], outputs = []] = [collections.inputs, collections.outputs].map(
    (collection): Endpoint[] => {
      const [json] = collection?.bytes_list?.value ?? [];
      if (json === undefined) return endpointsOf(collection?.node_list?.value ?? []);
      const aliases: Record<string, string> = JSON.parse(Buffer.from(json).toString());
      return Object.entries(aliases).map(([name, tensor]) => ({ name, tensor: fullName(tensor) }));
    },
  );
  if (outputs.length > 0) return planSignature(graph, DEFAULT_SIGNATURE, inputs, outputs);
  throw new TensorlaneError(
    'invalid',
    'It has no signature, so nothing says which tensors to feed and fetch. ' +
      'Export it again with tf.saved_model.save(model, path, signatures=...), or with model.export(path) in Keras.',
  );
}
