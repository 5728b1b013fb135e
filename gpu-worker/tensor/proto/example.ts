import type { Tensor } from '../tensor.ts';
import { decodeMessage, fromBigInt, type Int64, tensorflowSchema, toBigInt } from './schema.ts';

export type FeatureDType = 'float32' | 'int64' | 'string';

/** Each is a flat tensor of a `FeatureDType`. For encoding, `bool` counts as int64. */
export type Features = ReadonlyMap<string, Tensor>;

interface FeatureMessage {
  readonly bytes_list?: { readonly value: readonly Uint8Array[] } | null;
  readonly float_list?: { readonly value: readonly number[] } | null;
  readonly int64_list?: { readonly value: readonly Int64[] } | null;
}

interface ExampleMessage {
  readonly features: { readonly feature: Readonly<Record<string, FeatureMessage>> } | null;
}

const EXAMPLE = tensorflowSchema().lookupType('tensorflow.Example');

/** Serializes a `tf.Example`. */
export function encodeExample(features: Features): Uint8Array {
  const feature = Object.fromEntries([...features].map(([name, tensor]) => [name, toFeature(tensor)]));
  return EXAMPLE.encode({ features: { feature } }).finish();
}

/** Reads a serialized `tf.Example`. A feature with no kind is left out. */
export function decodeExample(bytes: Uint8Array): Features {
  const features = new Map<string, Tensor>();
  const { feature = {} } = decodeMessage<ExampleMessage>(EXAMPLE, bytes).features ?? {};
  for (const [name, message] of Object.entries(feature)) {
    const tensor = fromFeature(message);
    if (tensor) features.set(name, tensor);
  }
  return features;
}

function fromFeature({ bytes_list, float_list, int64_list }: FeatureMessage): Tensor | undefined {
  const shape = [(bytes_list ?? float_list ?? int64_list)?.value.length ?? 0];
  if (int64_list) return { dtype: 'int64', shape, data: BigInt64Array.from(int64_list.value, toBigInt) };
  if (float_list) return { dtype: 'float32', shape, data: Float32Array.from(float_list.value) };
  return bytes_list ? { dtype: 'string', shape, data: bytes_list.value } : undefined;
}

function toFeature(tensor: Tensor): FeatureMessage {
  if (tensor.dtype === 'string') return { bytes_list: { value: tensor.data } };
  if (tensor.dtype === 'float32') return { float_list: { value: Array.from(tensor.data as Float32Array) } };
  const value = Array.from(tensor.data as BigInt64Array, (each) => fromBigInt(BigInt(each)));
  return { int64_list: { value } };
}
