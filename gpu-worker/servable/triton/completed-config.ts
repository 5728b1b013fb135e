import { type Backend, isOnGpu } from '../../backends/backend.ts';
import { backendOf } from '../../backends/load-model.ts';
import type { VersionPolicy } from '../../config/model-config.ts';
import { toConfigType } from '../../config/triton/data-types.ts';
import type {
  ConfigMessage,
  InstanceGroupMessage,
  TensorMessage,
} from '../../config/triton/triton-config.ts';
import type { Servable } from '../servable.ts';
import { contractOf, type TensorContract } from './contract.ts';

/** What Triton fills in. Clients read it to learn that there is a batch dimension; it is no limit here. */
const COMPLETED_MAX_BATCH_SIZE = 4;

/** What Triton calls the model's format. */
export function identityOf({ model }: Servable): NonNullable<Backend['triton']> {
  return backendOf(model)?.triton ?? { platform: model.format };
}

/** The model's config with all that was left out filled in, as Triton reports it. */
export function completedConfig(servable: Servable): ConfigMessage {
  const { name, config, model } = servable;
  const { signature, batched, maxRows, inputs, outputs } = contractOf(servable);
  const message = config.triton?.message ?? {};
  const identity = identityOf(servable);
  const maxBatchSize = batched ? (maxRows ?? config.batching?.maxBatchSize ?? COMPLETED_MAX_BATCH_SIZE) : 0;
  const completed = {
    ...message,
    ...identity,
    name,
    default_model_filename: message.default_model_filename || identity.default_model_filename,
    version_policy: versionPolicy(config.versions ?? { kind: 'latest', count: 1 }),
    max_batch_size: maxBatchSize,
    input: inputs.map((each) => ({ ...describe(each, batched, message.input), optional: each.optional })),
    output: outputs.map((tensor) => describe(tensor, batched, message.output)),
  };
  if (model.kind === 'tensor' && model.isEnsemble) return completed;

  const dynamic =
    message.dynamic_batching ?? (maxBatchSize > 1 && servable.batched.has(signature.name) ? {} : undefined);
  const preferred = dynamic?.preferred_batch_size?.length ? dynamic.preferred_batch_size : [maxBatchSize];
  return {
    ...completed,
    dynamic_batching: dynamic && { ...dynamic, preferred_batch_size: preferred },
    instance_group:
      model.kind === 'tensor' && model.tritonConfig ? message.instance_group : [instanceGroup(servable)],
  };
}

function describe(
  tensor: TensorContract,
  batched: boolean,
  entries: readonly TensorMessage[] = [],
): TensorMessage {
  const { name, dtype, shape, modelShape } = tensor;
  const first = batched ? 1 : 0;
  const reshaped = modelShape !== undefined && (tensor.otherShape === undefined || shape !== modelShape);
  return {
    ...entries.find((entry) => entry.name === name),
    name,
    data_type: toConfigType(dtype),
    dims: shape?.slice(first) ?? [-1],
    reshape: reshaped ? { shape: modelShape.slice(first) } : undefined,
  };
}

function versionPolicy(policy: VersionPolicy): ConfigMessage['version_policy'] {
  if (policy.kind === 'latest') return { latest: { num_versions: policy.count } };
  return policy.kind === 'all' ? { all: {} } : { specific: { versions: policy.versions } };
}

/** There is one copy of the model, and `count` is how many runs share it at once. */
function instanceGroup({ name, config, model }: Servable): InstanceGroupMessage {
  const count =
    config.batching?.concurrency ?? (model.kind === 'tensor' ? model.concurrency : model.maxSequences);
  return isOnGpu(model) ? { name, count, kind: 'KIND_GPU', gpus: [0] } : { name, count, kind: 'KIND_CPU' };
}
