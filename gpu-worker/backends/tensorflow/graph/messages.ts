import { decodeMessage, tensorflowSchema } from '../../../tensor/proto/schema.ts';
import type { ShapeMessage, TensorMessage } from '../../../tensor/proto/tensor-proto.ts';
import graphProto from './graph.proto';

type Dictionary<T> = Readonly<Record<string, T>>;

export interface AttrValue {
  readonly list: {
    readonly type: readonly number[];
    readonly shape: readonly ShapeMessage[];
    readonly func: readonly { readonly name: string }[];
  } | null;
  readonly type: number;
  readonly tensor: Uint8Array;
  readonly func: { readonly name: string } | null;
}

export interface NodeDef {
  readonly name: string;
  readonly op: string;
  /** Tensors, then control dependencies, which start with `^`. */
  readonly input: readonly string[];
  readonly attr: Dictionary<AttrValue>;
}

export interface FunctionDef {
  readonly signature: { readonly name: string; readonly input_arg: readonly { readonly name: string }[] };
  readonly node_def: readonly NodeDef[];
  readonly ret: Dictionary<string>;
}

export interface GraphDef {
  readonly node: readonly NodeDef[];
  readonly library: { readonly function: readonly FunctionDef[] } | null;
}

export interface TensorInfo {
  /** Empty for a sparse or composite tensor. */
  readonly name: string | null;
  readonly coo_sparse?: Readonly<
    Record<`${'indices' | 'values' | 'dense_shape'}_tensor_name`, string>
  > | null;
  readonly composite_tensor?: { readonly components: readonly TensorInfo[] } | null;
  readonly dtype: number;
  readonly tensor_shape: ShapeMessage | null;
}

export interface SignatureDef {
  readonly inputs: Dictionary<TensorInfo>;
  readonly outputs: Dictionary<TensorInfo>;
  readonly method_name: string;
  readonly defaults: Dictionary<TensorMessage>;
}

export interface AssetFileDef {
  readonly tensor_info: TensorInfo | null;
  readonly filename: string;
}

export interface CollectionDef {
  readonly node_list: { readonly value: readonly string[] } | null;
  readonly bytes_list: { readonly value: readonly Uint8Array[] } | null;
  readonly any_list: { readonly value: readonly { readonly value: Uint8Array }[] } | null;
}

export interface MetaGraphDef {
  readonly meta_info_def: { readonly tags: readonly string[] } | null;
  readonly graph_def: GraphDef | null;
  readonly collection_def: Dictionary<CollectionDef>;
  readonly signature_def: Dictionary<Uint8Array>;
  readonly asset_file_def: readonly AssetFileDef[];
}

interface Messages {
  SavedModel: { readonly meta_graphs: readonly MetaGraphDef[] };
  GraphDef: GraphDef;
  SignatureDef: SignatureDef;
  AssetFileDef: AssetFileDef;
  TensorProto: TensorMessage;
}

const schema = tensorflowSchema(graphProto);

export function decode<Name extends keyof Messages>(name: Name, bytes: Uint8Array): Messages[Name] {
  return decodeMessage(schema.lookupType(`tensorflow.${name}`), bytes);
}
