/**
 * Hugging Face language models on a CPU, which `transformers serve` runs. While it batches, it takes most of a request's
 * settings and follows few of them. So each is followed here, or refused. The Python side is `serve_transformers.py`.
 */
import { readFileSync } from 'node:fs';
import { delimiter } from 'node:path';
import { packagePath } from '../../../contracts/installation.ts';
import type { PythonEnvironment } from '../../platform/python/environment.ts';
import type { LoadOptions } from '../backend.ts';
import { EngineError, promptOf } from './completions.ts';
import { cannotHonor, type Engine, type Exchange, templateFactsOf } from './engine-generator.ts';
import { BLOCK_TOKENS, type CachePlan, footprintInTransformers, leastBytesOf, planCache } from './fit.ts';
import {
  ENGINE_ENVIRONMENT,
  type LanguageModel,
  measurePrompt,
  readContextTokens,
  type Tokenized,
} from './language-model.ts';
import type { GenerationEvent, GenerationRequest } from './request.ts';
import { roomFor } from './room.ts';

const USUAL_SEQUENCES = 8;
/** A `top_k` that keeps every token. */
const ALL_TOKENS = 2 ** 30;
/** A lower temperature counts as 0, since scores that were divided by it could overflow. */
const LEAST_TEMPERATURE = 1e-5;
/** The model types in whose answers it finds tool calls, though their tokenizers do not say how. */
const CALLS_TOOLS = /^(qwen[23]|gemma4)/;
const ELSEWHERE = 'Serve the model as GGUF, or on a GPU.';

/** The one argument of vLLM's that is followed here too. */
const FLOAT32_ARG = /--dtype[ =]float32/;

/** A CPU with these instructions writes 1.5 times as many tokens in bfloat16 as in float32. Any other is far slower. */
export function computesBfloat16(): boolean {
  return (
    process.platform === 'linux' && /\b(avx512|amx)_bf16\b/.test(readFileSync('/proc/cpuinfo', 'latin1'))
  );
}

/** Otherwise the weights are computed as they are stored. */
function usesFloat32({ files, config }: LanguageModel, options: LoadOptions): boolean {
  if (FLOAT32_ARG.test(options.generation?.engineArgs?.join(' ') ?? '')) return true;
  if ((config.dtype ?? config.torch_dtype) === 'bfloat16' && computesBfloat16()) return false;
  const fits = leastBytesOf(footprintInTransformers(files, config, 4)) <= roomFor(options).maxBytes;
  return fits && config.quantization_config === undefined;
}

export function planEngine(model: LanguageModel, options: LoadOptions): CachePlan {
  const footprint = footprintInTransformers(
    model.files,
    model.config,
    usesFloat32(model, options) ? 4 : undefined,
  );
  const policy = { usualSequences: USUAL_SEQUENCES, isSplit: false };
  return planCache(footprint, roomFor(options), policy, options.generation);
}

export async function createEngine(
  model: LanguageModel,
  plan: CachePlan,
  { python, env, release }: PythonEnvironment,
  options: LoadOptions,
): Promise<Engine> {
  const { threads, runCode, generation } = options;
  const settings = {
    directory: model.directory,
    dtype: usesFloat32(model, options) ? 'float32' : 'auto',
    trustRemoteCode: runCode === true,
    contextTokens: plan.contextTokens,
    blockTokens: BLOCK_TOKENS,
    // Each sequence may leave its last block nearly empty.
    blocks: Math.ceil(plan.cacheTokens / BLOCK_TOKENS) + plan.maxSequences,
  };
  const hasOtherArgs = Boolean(generation?.engineArgs?.join(' ').replace(FLOAT32_ARG, ''));
  const hasPenalty = (model.generationConfig.repetition_penalty ?? 1) !== 1;
  return {
    name: 'transformers serve',
    format: 'huggingface',
    plan,
    template: templateFactsOf(model.chatTemplate),
    ignored: [
      ...(hasOtherArgs
        ? ['generation.engine_args is for vLLM. On a CPU, all but --dtype float32 is ignored.']
        : []),
      ...(hasPenalty
        ? [`The repetition_penalty in generation_config.json is ignored on a CPU. ${ELSEWHERE}`]
        : []),
    ],
    command: (socket) => ({
      command: python,
      directory: model.directory,
      args: ['-B', '-m', 'tensorlane_host.serve_transformers', JSON.stringify({ ...settings, socket })],
      env: {
        ...env,
        ...ENGINE_ENVIRONMENT,
        PYTHONPATH: [packagePath('dist/python'), env.PYTHONPATH ?? process.env.PYTHONPATH]
          .filter(Boolean)
          .join(delimiter),
        CUDA_VISIBLE_DEVICES: '',
        ...(threads && { OMP_NUM_THREADS: String(threads) }),
      },
    }),
    readContextTokens,
    check: (request) => check(request, model),
    write: (request, exchange) => write(request, exchange, model),
    release,
  };
}

function check(request: GenerationRequest, { config, describesToolCalls }: LanguageModel): void {
  const ignored = {
    response_format: request.jsonSchema !== undefined,
    logprobs: request.logprobs !== undefined,
    logit_bias: Object.values(request.logitBias ?? {}).some(Boolean),
    min_p: Boolean(request.minP),
    presence_penalty: Boolean(request.presencePenalty),
    frequency_penalty: Boolean(request.frequencyPenalty),
    repetition_penalty: (request.repetitionPenalty ?? 1) !== 1,
    tools: request.tools !== undefined && !describesToolCalls && !CALLS_TOOLS.test(String(config.model_type)),
    tool_choice: (request.toolChoice ?? 'auto') !== 'auto',
    parallel_tool_calls: request.parallelToolCalls === false,
  };
  const [param] = Object.entries(ignored).find(([, isSet]) => isSet) ?? [];
  if (param !== undefined)
    throw cannotHonor(
      param,
      `transformers serve, which runs this model on a CPU, would ignore it. ${ELSEWHERE}`,
    );
}

/** The request's sampling, over the model's own. Each value is stated, since the launcher has replaced the defaults. */
function samplingOf(
  { temperature, topK, topP }: GenerationRequest,
  { generationConfig: own }: LanguageModel,
): object {
  const asksToSample = [temperature, topK, topP].some((value) => value !== undefined);
  const limit = topK ?? Number(own.top_k ?? 0);
  return {
    do_sample: (temperature ?? 1) >= LEAST_TEMPERATURE && (asksToSample || own.do_sample === true),
    temperature: temperature ?? own.temperature ?? 1,
    top_k: limit > 0 ? Math.min(limit, ALL_TOKENS) : ALL_TOKENS,
    top_p: topP ?? own.top_p ?? 1,
  };
}

async function* write(
  request: GenerationRequest,
  exchange: Exchange,
  model: LanguageModel,
): AsyncGenerator<GenerationEvent> {
  const events = exchange.stream({
    ...promptOf(request),
    stream: true,
    stream_options: { include_usage: true },
    // The launcher takes the prompt's tokens off what the context allows.
    max_tokens: request.maxTokens ?? exchange.contextTokens,
    seed: request.seed,
    generation_config: JSON.stringify(samplingOf(request, model)),
  });
  let written: string | undefined;
  try {
    written = yield* untilStop(events, request.stop ?? []);
  } catch (error) {
    // The engine gives no kind to a prompt that is too long, nor to a chat that the template rejects. This finds both.
    if (error instanceof EngineError) await measurePrompt(request, exchange);
    throw error;
  }
  if (written === undefined) return;
  // The engine counts tokens only for an answer that it ends itself.
  const { promptTokens, maxTokens } = await measurePrompt(request, exchange);
  const { count } = await exchange.json<Tokenized>('/tokenize', {
    prompt: written,
    add_special_tokens: false,
  });
  yield { type: 'end', reason: 'stop', promptTokens, completionTokens: Math.min(count, maxTokens) };
}

/**
 * Passes events on until the text holds one of `stops`, and then gives all that was written, the stop included. Text that
 * may be the start of a stop is held back. If the events end first, it gives nothing.
 */
export async function* untilStop(
  events: AsyncIterable<GenerationEvent>,
  stops: readonly string[],
): AsyncGenerator<GenerationEvent, string | undefined> {
  let written = '';
  let held = '';
  for await (const event of events) {
    if (event.type !== 'text') {
      if (held) yield { type: 'text', text: held };
      written += held + (event.type === 'reasoning' ? event.text : '');
      held = '';
      yield event;
      continue;
    }
    held += event.text;
    const [first] = stops
      .map((stop) => ({ start: held.indexOf(stop), end: held.indexOf(stop) + stop.length }))
      .filter(({ start }) => start >= 0)
      .sort((a, b) => a.end - b.end || a.start - b.start);
    let safe = first?.start ?? 0;
    while (!first && safe < held.length && !stops.some((stop) => stop.startsWith(held.slice(safe)))) safe++;
    if (safe > 0) yield { type: 'text', text: held.slice(0, safe) };
    if (first) return written + held.slice(0, first.end);
    written += held.slice(0, safe);
    held = held.slice(safe);
  }
  return undefined;
}
