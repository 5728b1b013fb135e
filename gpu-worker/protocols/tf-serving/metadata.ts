import type { TensorFlowModel } from '../../backends/tensorflow/load-graph.ts';
import type { Catalog, ModelRef } from '../../repository/catalog.ts';
import type { Servable } from '../../servable/servable.ts';
import { DATA_TYPE_NUMBERS } from '../../tensor/proto/data-types.ts';
import type { Signature, TensorSpec } from '../../tensor/signature.ts';
import { servingSchema, servingType } from './schema.ts';

const SIGNATURE_DEF = servingSchema.lookupType('tensorflow.SignatureDef');
const SIGNATURE_DEF_MAP = servingType('SignatureDefMap');

/** Names the default version outright, so that a question about a model never goes to its canary. */
export function settledRef(catalog: Catalog, ref: ModelRef): ModelRef {
  if (ref.version !== undefined || ref.label !== undefined) return ref;
  return { name: ref.name, version: catalog.status(ref.name)?.defaultVersion };
}

/** The answer of the REST route. The key really is doubled. */
export function metadataJson(servable: Servable): object {
  const options = { longs: String, enums: String, bytes: String, defaults: true };
  const signatures = SIGNATURE_DEF_MAP.toObject(
    SIGNATURE_DEF_MAP.fromObject(signatureDefMap(servable)),
    options,
  );
  return {
    model_spec: { name: servable.name, signature_name: '', version: String(servable.version) },
    // A message that is absent is left out.
    metadata: { signature_def: JSON.parse(JSON.stringify(signatures, (_, value) => value ?? undefined)) },
  };
}

/** The `metadata` map of the gRPC answer. */
export function metadataMessage(servable: Servable): object {
  return {
    signature_def: {
      type_url: 'type.googleapis.com/tensorflow.serving.SignatureDefMap',
      value: SIGNATURE_DEF_MAP.encode(signatureDefMap(servable)).finish(),
    },
  };
}

/** A SavedModel's own definitions where they are what callers get, and else ones made to match. */
function signatureDefMap({ model, signatures }: Servable): { signature_def: object } {
  const definitions = new Map<string, object>();
  for (const [name, bytes] of (model as Partial<TensorFlowModel>).signatureDefs ?? []) {
    definitions.set(name, SIGNATURE_DEF.decode(bytes));
  }
  for (const [name, signature] of signatures) {
    if (!definitions.has(name) || signature !== model.signatures.get(name))
      definitions.set(name, define(signature));
  }
  return { signature_def: Object.fromEntries(definitions) };
}

function define({ inputs, outputs, methodName }: Signature): object {
  const infos = (specs: readonly TensorSpec[]): object =>
    Object.fromEntries(
      specs.map(({ name, graphName, dtype, shape }) => [
        name,
        {
          name: graphName ?? name,
          dtype: DATA_TYPE_NUMBERS[dtype],
          tensor_shape: { dim: shape?.map((size) => ({ size })), unknown_rank: shape === undefined },
        },
      ]),
    );
  return {
    inputs: infos(inputs),
    outputs: infos(outputs),
    method_name: methodName ?? 'tensorflow/serving/predict',
  };
}
