import type { ConfigMessage } from './triton-config.ts';

/** Settings that take effect, with all that is under them. Anything else that is set gets reported. */
const HONOURED: ReadonlySet<string> = new Set([
  ...['name', 'platform', 'backend', 'default_model_filename', 'version_policy', 'max_batch_size'],
  ...['name', 'data_type', 'dims', 'reshape', 'format', 'optional'].map((field) => `input.${field}`),
  ...['name', 'data_type', 'dims', 'reshape', 'label_filename'].map((field) => `output.${field}`),
  ...['name', 'kind', 'count', 'gpus'].map((field) => `instance_group.${field}`),
  ...['model_name', 'model_version', 'input_map', 'output_map'].map(
    (field) => `ensemble_scheduling.step.${field}`,
  ),
  ...['preferred_batch_size', 'max_queue_delay_microseconds'].map((field) => `dynamic_batching.${field}`),
  ...['default_timeout_microseconds', 'allow_timeout_override', 'max_queue_size'].map(
    (field) => `dynamic_batching.default_queue_policy.${field}`,
  ),
  ...['TF_SIGNATURE_DEF', 'TF_GRAPH_TAG', 'TF_NUM_INTRA_THREADS', 'intra_op_thread_count'].map(
    (key) => `parameters.${key}`,
  ),
  ...['model_warmup', 'model_operations'],
]);

/** Named as a whole, and not by their fields. */
const WHOLE = /^(?:parameters\..+|cc_model_filenames|metric_tags|dynamic_batching\.priority_queue_policy)$/s;

/** Values that mean "not set". A config that Triton has printed spells them all out. */
const UNSET: ReadonlySet<unknown> = new Set([0, '', false, 'PRIORITY_DEFAULT', 'REJECT']);

/** One sentence for each setting in the file that has no effect. */
export function ignoredSettings(message: ConfigMessage, model: string): string[] {
  const ignored = [...new Set(settingsUnder(message, ''))].map((path) => `${path} has no effect here`);
  if (message.name && message.name !== model) {
    ignored.push(
      `name is ${JSON.stringify(message.name)}, but the model is served as ${JSON.stringify(model)}`,
    );
  }
  if (message.instance_group?.some(({ gpus = [] }) => gpus.some((gpu) => gpu !== 0))) {
    ignored.push('instance_group.gpus has no effect here: choose the GPU with CUDA_VISIBLE_DEVICES');
  }
  return ignored;
}

function settingsUnder(value: unknown, path: string): string[] {
  if (HONOURED.has(path) || UNSET.has(value)) return [];
  if (Array.isArray(value)) return value.flatMap((item) => settingsUnder(item, path));
  if (typeof value !== 'object' || value === null) return [path];
  if (WHOLE.test(path)) return Object.keys(value).length > 0 ? [path] : [];
  return Object.entries(value).flatMap(([key, inner]) =>
    key === '$unknown'
      ? inner.map((name: string) => `${path}.${name}`)
      : settingsUnder(inner, path ? `${path}.${key}` : key),
  );
}
