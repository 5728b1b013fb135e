/** What is wrong with a `config.pbtxt`, what is not supported, and what has no effect here. */
import { invalid, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { elementCount, type Shape, sameShape } from '../../tensor/tensor.ts';
import { fromConfigType } from './data-types.ts';
import type { ConfigMessage, EnsembleStep, StepMessage, TensorMessage } from './triton-config.ts';

const PLATFORMS = [
  'tensorflow_savedmodel',
  'tensorflow_graphdef',
  'onnxruntime_onnx',
  'pytorch_libtorch',
  'ensemble',
];
const BACKENDS = ['tensorflow', 'onnxruntime', 'pytorch', 'fil', 'python'];

/** The backend that a config names, or an empty string. PyTorch's has a platform's name too. */
export function backendIn({ backend = '', platform }: ConfigMessage): string {
  return platform === 'pytorch_libtorch' ? 'pytorch' : backend;
}

/** Refuses a config that is wrong whatever the model. Where Triton refuses the same, the words are Triton's. */
export function checkMessage(message: ConfigMessage, model: string): void {
  const { max_batch_size: maxBatchSize = 0, dynamic_batching: batching } = message;
  if (maxBatchSize < 0) throw invalid(`'max_batch_size' must be non-negative value for ${model}`);
  if (message.platform === 'ensemble' && !message.ensemble_scheduling) {
    throw invalid(`ensemble scheduling must be set for ensemble ${model} whose platform is ensemble`);
  }

  // The other formats name their own inputs and outputs, so their config may leave anything out.
  const mustBeWhole = message.platform === 'tensorflow_graphdef' || message.ensemble_scheduling !== undefined;
  for (const side of ['input', 'output'] as const) {
    const tensors = message[side] ?? [];
    if (mustBeWhole && tensors.length === 0) throw invalid(`must specify '${side}' for ${model}`);
    const names = new Set<string>();
    for (const tensor of tensors) {
      if (!tensor.name) throw invalid(`model ${side} must specify 'name' for ${model}`);
      const problem = names.has(tensor.name) ? 'is listed twice' : problemWith(tensor, mustBeWhole);
      if (problem !== undefined) throw invalid(`model ${side} '${tensor.name}' ${problem} for ${model}`);
      names.add(tensor.name);
    }
  }

  for (const size of batching?.preferred_batch_size ?? []) {
    if (size <= 0) throw invalid(`dynamic batching preferred size must be positive for ${model}`);
    if (size > maxBatchSize && maxBatchSize > 0) {
      throw invalid(`dynamic batching preferred size must be <= max batch size for ${model}`);
    }
  }

  checkPath('default_model_filename', message.default_model_filename);
  for (const output of message.output ?? []) checkPath('label_filename', output.label_filename);
  for (const { inputs = {} } of message.model_warmup ?? []) {
    for (const input of Object.values(inputs)) checkPath('input_data_file', input.input_data_file);
  }
}

/** Refuses the settings without which the model would give wrong answers, or none. */
export function checkSupported(message: ConfigMessage): void {
  const { platform, backend } = message;
  const runs = `Tensorlane runs the backends ${quoteAll(BACKENDS)}, and ensembles. Export the model to ONNX`;
  if (platform && !PLATFORMS.includes(platform)) throw unsupported(`platform ${quote(platform)}`, runs);
  if (backend && !BACKENDS.includes(backend)) throw unsupported(`backend ${quote(backend)}`, runs);
  if (message.runtime?.endsWith('.py')) {
    throw unsupported(
      `runtime ${quote(message.runtime)}`,
      'Save the model with torch.export, or call it from a TritonPythonModel',
    );
  }
  if (message.parameters?.EXECUTION_ENV_PATH) {
    throw unsupported(
      'the parameter EXECUTION_ENV_PATH',
      'Remove it, and list the packages in a requirements.txt beside model.py',
    );
  }
  if (backend === 'fil' && message.parameters?.model_type?.string_value === 'treelite_checkpoint') {
    throw unsupported(
      'model_type "treelite_checkpoint"',
      'Save the scikit-learn model with joblib, and serve it without config.pbtxt',
    );
  }
  const carryState = 'Make the state an input and an output, and let the client carry it';
  if (message.sequence_batching) throw unsupported('sequence_batching', carryState);
  if (message.model_transaction_policy?.decoupled) {
    throw unsupported('model_transaction_policy.decoupled', 'Each request gets exactly one response');
  }
  for (const name of ['batch_input', 'batch_output'] as const) {
    if (message[name]?.length) throw unsupported(name, 'Make it an ordinary input or output');
  }
}

function problemWith(tensor: TensorMessage, mustBeWhole: boolean): string | undefined {
  const { data_type, dims = [], reshape } = tensor;
  if (mustBeWhole && fromConfigType(data_type) === undefined) return "must specify 'data_type'";
  if ((mustBeWhole || reshape) && dims.length === 0) return "must specify 'dims'";
  const allowed = 'must be integer >= 1, or -1 to indicate a variable-size dimension';
  const isBad = (size: number): boolean => size < 1 && size !== -1;
  if (dims.some(isBad)) return `dimension ${allowed}`;
  if (!reshape) return undefined;
  const { shape = [] } = reshape;
  if (shape.some(isBad)) return `reshape dimensions ${allowed}`;
  if (!sameShape(fixedRuns(dims), fixedRuns(shape))) return 'has different size for dims and reshape';
  return undefined;
}

/** The elements between one -1 and the next: [2,4,-1,3] gives [8,3]. Shapes that agree in this hold the same data. */
function fixedRuns(shape: Shape): number[] {
  const runs: number[][] = [[]];
  for (const size of shape) {
    if (size === -1) runs.push([]);
    else runs.at(-1)?.push(size);
  }
  return runs.map(elementCount);
}

function checkPath(field: string, path: string | undefined): void {
  if (path && (/^[/\\]/.test(path) || path.split(/[/\\]/).includes('..'))) {
    throw invalid(`${field} is ${quote(path)}, but must be a path inside the model's folder`);
  }
}

function unsupported(setting: string, remedy: string): TensorlaneError {
  return new TensorlaneError('unsupported', `${setting} is not supported. ${remedy}`);
}

/** An ensemble's steps, each after those whose outputs it takes. Refuses wiring that could never finish. */
export function orderSteps(message: ConfigMessage, ensemble: string): EnsembleStep[] {
  const written = message.ensemble_scheduling?.step ?? [];
  if (written.length === 0 || written.length > MODEL_LIMITS.ensembleSteps) {
    throw invalid(
      `an ensemble has from 1 to ${MODEL_LIMITS.ensembleSteps} steps, but this one has ${written.length}`,
    );
  }
  const waiting = new Set(written.map((step) => readStep(step, ensemble)));
  const known = new Set(message.input?.map(({ name }) => name as string));
  const missing = (step: EnsembleStep): string[] =>
    Object.values(step.inputs).filter((name) => !known.has(name));

  const ordered: EnsembleStep[] = [];
  while (waiting.size > 0) {
    const step = [...waiting].find((each) => missing(each).length === 0);
    if (step === undefined) {
      const [stuck] = [...waiting] as [EnsembleStep];
      throw invalid(
        `the step for ${quote(stuck.model)} takes ${quoteAll(missing(stuck))}, which is neither an input of ` +
          'the ensemble nor the output of a step that can run before it',
      );
    }
    for (const name of Object.values(step.outputs)) {
      if (known.has(name)) throw invalid(`the ensemble's tensor ${quote(name)} has more than one source`);
      known.add(name);
    }
    waiting.delete(step);
    ordered.push(step);
  }

  for (const { name = '' } of message.output ?? []) {
    if (!known.has(name)) throw invalid(`output ${quote(name)} is in no step's output_map`);
  }
  return ordered;
}

function readStep(step: StepMessage, ensemble: string): EnsembleStep {
  const { model_name: model, model_version: version = -1, input_map = {}, output_map = {} } = step;
  if (!model) throw invalid("a step must specify 'model_name'");
  if (model === ensemble) throw invalid('an ensemble cannot be one of its own steps');
  return { model, ...(version === -1 ? {} : { version }), inputs: input_map, outputs: output_map };
}

const under = (section: string, ...fields: string[]): string[] =>
  fields.map((field) => `${section}.${field}`);

/** Settings that take effect, with all that is under them. Anything else that is set gets reported. */
const HONOURED: ReadonlySet<string> = new Set([
  ...['name', 'platform', 'backend', 'default_model_filename', 'version_policy', 'max_batch_size'],
  ...under('input', 'name', 'data_type', 'dims', 'reshape', 'format', 'optional'),
  ...under('output', 'name', 'data_type', 'dims', 'reshape', 'label_filename'),
  ...under('instance_group', 'name', 'kind', 'count', 'gpus'),
  ...under('ensemble_scheduling.step', 'model_name', 'model_version', 'input_map', 'output_map'),
  ...under('dynamic_batching', 'preferred_batch_size', 'max_queue_delay_microseconds'),
  ...under('dynamic_batching.default_queue_policy', 'default_timeout_microseconds', 'max_queue_size'),
  'dynamic_batching.default_queue_policy.allow_timeout_override',
  ...under('parameters', 'TF_SIGNATURE_DEF', 'TF_GRAPH_TAG', 'TF_NUM_INTRA_THREADS', 'intra_op_thread_count'),
  ...['model_warmup', 'model_operations'],
]);

/** What takes effect only for one backend. A model in Python reads its own parameters. */
const HONOURED_BY_BACKEND: Readonly<Record<string, readonly string[]>> = {
  python: ['parameters', 'input.allow_ragged_batch'],
  pytorch: under('parameters', 'INTRA_OP_THREAD_COUNT', 'INFERENCE_MODE', 'DISABLE_OPTIMIZED_EXECUTION'),
  fil: under('parameters', 'model_type', 'is_classifier', 'output_class', 'predict_proba', 'threshold'),
};

/** Settings that are reported as a whole, and not by their fields. */
const WHOLE = /^(?:parameters\..+|cc_model_filenames|metric_tags|dynamic_batching\.priority_queue_policy)$/s;

/** Values that mean "not set". A config that Triton has printed spells them all out. */
const UNSET: ReadonlySet<unknown> = new Set([0, '', false, 'PRIORITY_DEFAULT', 'REJECT']);

/** One sentence for each setting in the file that has no effect. */
export function ignoredSettings(message: ConfigMessage, model: string): string[] {
  const honoured = new Set([...HONOURED, ...(HONOURED_BY_BACKEND[backendIn(message)] ?? [])]);
  const ignored = [...new Set(settingsUnder(message, '', honoured))].map(
    (path) => `${path} has no effect here`,
  );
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

function settingsUnder(value: unknown, path: string, honoured: ReadonlySet<string>): string[] {
  if (honoured.has(path) || UNSET.has(value)) return [];
  if (Array.isArray(value)) return value.flatMap((item) => settingsUnder(item, path, honoured));
  if (typeof value !== 'object' || value === null) return [path];
  if (WHOLE.test(path)) return Object.keys(value).length > 0 ? [path] : [];
  return Object.entries(value).flatMap(([key, inner]) =>
    key === '$unknown'
      ? inner.map((name: string) => `${path}.${name}`)
      : settingsUnder(inner, path ? `${path}.${key}` : key, honoured),
  );
}
