/**
 * A text generator's one signature, which maps prompts to whole answers. It is how `predict`, `infer`, SageMaker's
 * routes and batch jobs reach a generator.
 */
import pLimit from 'p-limit';
import { invalid, quote } from '../../contracts/errors.ts';
import type { TextGenerator } from '../backends/backend.ts';
import {
  type Generation,
  type GenerationEvent,
  type GenerationRequest,
  joinEvents,
} from '../backends/generation/request.ts';
import type { ModelConfig } from '../config/model-config.ts';
import { decodeText } from '../platform/decode-text.ts';
import { defaultOf } from '../tensor/defaults.ts';
import type { DType } from '../tensor/dtype.ts';
import { DEFAULT_SIGNATURE, type Signature, type TensorSpec } from '../tensor/signature.ts';
import { formatShape, type NamedTensors, type Tensor } from '../tensor/tensor.ts';
import type { ModelInterface, Task } from './call.ts';

const column = (name: string, dtype: DType): TensorSpec => ({ name, dtype, shape: [-1] });

const SETTINGS: readonly TensorSpec[] = [
  column('system', 'string'),
  column('raw', 'bool'),
  column('max_tokens', 'int32'),
  column('temperature', 'float64'),
  column('top_p', 'float64'),
  column('seed', 'int32'),
  column('stop', 'string'),
];

const PROMPT_SIGNATURE: Signature = {
  name: DEFAULT_SIGNATURE,
  task: 'text-generation',
  takes: 'text',
  inputs: [column('prompt', 'string')],
  optionalInputs: SETTINGS,
  outputs: [
    column('text', 'string'),
    column('finish_reason', 'string'),
    column('prompt_tokens', 'int32'),
    column('completion_tokens', 'int32'),
  ],
  optionalOutputs: [column('reasoning', 'string')],
};

export function isGenerator({ task }: Signature): boolean {
  return task === PROMPT_SIGNATURE.task;
}

/** The docs run their example, so it must end soon. */
const EXAMPLE = '{"prompt":"What is the capital of France?","max_tokens":16}';

export function promptInterface(name: string, version: number, config: ModelConfig): ModelInterface {
  return {
    name,
    version,
    config: { example: [EXAMPLE], ...config },
    signatures: new Map([[DEFAULT_SIGNATURE, PROMPT_SIGNATURE]]),
    // The engine joins the sequences. A job that sends each row alone loses nothing when one row fails.
    batched: new Set(),
  };
}

/** Answers each row. A call takes at most the engine's sequences at once, so that other callers get their turns. */
export async function answerPrompts(
  task: Task,
  { chats, maxSequences }: TextGenerator,
  config: ModelConfig,
  generate: (request: GenerationRequest, signal: AbortSignal) => AsyncIterable<GenerationEvent>,
): Promise<NamedTensors> {
  const priority = task.live ? 'live' : 'background';
  const requests = Array.from({ length: countRows(task.inputs) }, (_, row) =>
    requestOf(valuesAt(task.inputs, row, config), chats),
  );
  const ended = new AbortController();
  const signal = task.signal ? AbortSignal.any([task.signal, ended.signal]) : ended.signal;
  const answers = await pLimit(maxSequences)
    .map(requests, (request, row) =>
      joinEvents(generate({ ...request, priority, uncounted: row > 0 }, signal)),
    )
    .finally(() => ended.abort());
  const outputs = outputsOf(answers);
  return new Map(task.outputs.map((name) => [name, outputs[name] as Tensor]));
}

function countRows(inputs: NamedTensors): number {
  const rows = (inputs.get('prompt') as Tensor).data.length;
  for (const [name, { shape, data }] of inputs) {
    const isColumn = data.length === rows && (shape[0] ?? 1) === rows;
    if (isColumn || (name !== 'prompt' && shape.length === 0)) continue;
    throw invalid(
      `input ${quote(name)} has shape ${formatShape(shape)}, but takes one value for each instance.`,
    );
  }
  return rows;
}

interface Row {
  readonly prompt?: string;
  readonly system?: string;
  readonly raw?: number;
  readonly max_tokens?: number;
  readonly temperature?: number;
  readonly top_p?: number;
  readonly seed?: number;
  readonly stop?: string;
}

/** One row's values. An empty text or NaN, as a table's empty cell gives, takes the default in model.yaml, if any. */
function valuesAt(inputs: NamedTensors, row: number, { defaults }: ModelConfig): Row {
  const read = (name: string, tensor: Tensor | undefined): unknown => {
    const value = tensor?.data[tensor.shape.length === 0 ? 0 : row];
    if (value instanceof Uint8Array) return decodeText(value, `input ${quote(name)}`) || undefined;
    return Number.isNaN(value) ? undefined : value;
  };
  const given = (spec: TensorSpec): unknown =>
    read(spec.name, inputs.get(spec.name)) ?? read(spec.name, defaultOf(defaults, spec)?.instance());
  return Object.fromEntries(
    [...PROMPT_SIGNATURE.inputs, ...SETTINGS].map((spec) => [spec.name, given(spec)]),
  );
}

/** A prompt is the user's message to a model that has a chat template, unless it is `raw`. */
function requestOf(row: Row, chats: boolean | undefined): GenerationRequest {
  const { prompt, system, raw, max_tokens: maxTokens, temperature, top_p: topP, seed, stop } = row;
  if (prompt === undefined) throw invalid('The prompt is empty.');
  if (maxTokens !== undefined && maxTokens < 1)
    throw invalid(`max_tokens is ${maxTokens}, but must be 1 or more.`);
  if (temperature !== undefined && !(temperature >= 0 && temperature <= 2))
    throw invalid(`temperature is ${temperature}, but must be from 0 to 2.`);
  if (topP !== undefined && !(topP > 0 && topP <= 1))
    throw invalid(`top_p is ${topP}, but must be over 0 and at most 1.`);
  if (raw && system !== undefined)
    throw invalid('A raw prompt has no place for "system". Put that text in the prompt.');

  const sampling = { maxTokens, temperature, topP, seed, stop: stop === undefined ? undefined : [stop] };
  if (raw || (!chats && system === undefined)) return { prompt, ...sampling };
  const opening = system === undefined ? [] : [{ role: 'system', content: system } as const];
  return { messages: [...opening, { role: 'user', content: prompt }], ...sampling };
}

function outputsOf(answers: readonly Generation[]): Readonly<Record<string, Tensor>> {
  const shape = [answers.length];
  const texts = (key: 'text' | 'reason' | 'reasoning'): Tensor => ({
    dtype: 'string',
    shape,
    data: answers.map((answer) => Buffer.from(answer[key])),
  });
  const counts = (key: 'promptTokens' | 'completionTokens'): Tensor => ({
    dtype: 'int32',
    shape,
    data: Int32Array.from(answers, (answer) => answer[key]),
  });
  return {
    text: texts('text'),
    finish_reason: texts('reason'),
    prompt_tokens: counts('promptTokens'),
    completion_tokens: counts('completionTokens'),
    reasoning: texts('reasoning'),
  };
}
