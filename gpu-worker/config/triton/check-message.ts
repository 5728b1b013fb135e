import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { elementCount, type Shape, sameShape } from '../../tensor/tensor.ts';
import { fromConfigType } from './data-types.ts';
import type { ConfigMessage, TensorMessage } from './triton-config.ts';

const PLATFORMS: readonly string[] = [
  'tensorflow_savedmodel',
  'tensorflow_graphdef',
  'onnxruntime_onnx',
  'ensemble',
];
const BACKENDS: readonly string[] = ['tensorflow', 'onnxruntime'];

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

/** Refuses a model that would give wrong answers, or none, if the setting were passed over. */
export function checkSupported(message: ConfigMessage): void {
  const { platform, backend } = message;
  const runs = 'Tensorlane runs TensorFlow and ONNX models, and ensembles of them. Export the model to ONNX';
  if (platform && !PLATFORMS.includes(platform)) throw unsupported(`platform ${quote(platform)}`, runs);
  if (backend && !BACKENDS.includes(backend)) throw unsupported(`backend ${quote(backend)}`, runs);
  if (message.sequence_batching) {
    throw unsupported(
      'sequence_batching',
      'Make the state an input and an output, and let the client carry it',
    );
  }
  if (message.model_transaction_policy?.decoupled) {
    throw unsupported('model_transaction_policy.decoupled', 'Each request gets exactly one response');
  }
  for (const name of ['batch_input', 'batch_output'] as const) {
    if (message[name]?.length) throw unsupported(name, 'Make it an ordinary input or output');
  }
}

function problemWith(
  { data_type, dims = [], reshape }: TensorMessage,
  mustBeWhole: boolean,
): string | undefined {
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
