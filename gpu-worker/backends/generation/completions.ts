/** OpenAI's API as engines speak it: a request as a body, and a stream of chunks as events. */
import { createParser } from 'eventsource-parser';
import { TensorlaneError } from '../../../contracts/errors.ts';
import type { EngineReply } from './engine-process.ts';
import type {
  ChosenToken,
  GenerationEnd,
  GenerationEvent,
  GenerationRequest,
  TokenLogprob,
} from './request.ts';

export type Body = Readonly<Record<string, unknown>>;

const MAX_MESSAGE_CHARACTERS = 1000;

/** The fields that decide the prompt's tokens. */
export function promptOf({ prompt, messages, tools, templateArguments }: GenerationRequest): Body {
  if (messages === undefined) return { prompt };
  return {
    messages,
    tools: tools?.map((tool) => ({ type: 'function', function: tool })),
    chat_template_kwargs: templateArguments,
  };
}

/** The request for a stream, with vLLM's names for what OpenAI's API lacks. */
export function bodyOf(request: GenerationRequest): Body {
  const { toolChoice, jsonSchema: schema, logprobs } = request;
  const wantsChatLogprobs = request.messages !== undefined && logprobs !== undefined;
  return {
    ...promptOf(request),
    stream: true,
    stream_options: { include_usage: true },
    tool_choice: typeof toolChoice === 'object' ? { type: 'function', function: toolChoice } : toolChoice,
    parallel_tool_calls: request.parallelToolCalls,
    response_format: schema && { type: 'json_schema', json_schema: { name: 'answer', schema } },
    ...(wantsChatLogprobs ? { logprobs: true, top_logprobs: logprobs } : { logprobs }),
    max_tokens: request.maxTokens,
    temperature: request.temperature,
    top_p: request.topP,
    top_k: request.topK,
    min_p: request.minP,
    seed: request.seed,
    stop: request.stop,
    presence_penalty: request.presencePenalty,
    frequency_penalty: request.frequencyPenalty,
    repetition_penalty: request.repetitionPenalty,
    logit_bias: request.logitBias,
  };
}

/** What an engine said of a failure. The three put it under `error` or `detail`, as a text or as an object. */
export interface EngineFault {
  readonly message?: string;
  readonly code?: number;
  readonly type?: string;
  readonly n_prompt_tokens?: number;
}

/** An engine's own report of a failure. A status of 400 or 422 puts the fault with the request. */
export class EngineError extends TensorlaneError {
  readonly fault: EngineFault;

  constructor(status: number, said: string | EngineFault) {
    const fault = typeof said === 'string' ? { message: said } : said;
    const message = (fault.message ?? JSON.stringify(fault)).slice(0, MAX_MESSAGE_CHARACTERS);
    const isRefusal = [400, 422].includes(fault.code ?? status);
    super(
      isRefusal ? 'invalid' : 'internal',
      `The model's engine ${isRefusal ? 'refused the request' : 'failed'}: ${message}`,
    );
    this.fault = fault;
  }
}

export async function readJson<T>({ status, body }: EngineReply): Promise<T> {
  let text = '';
  for await (const chunk of body) text += chunk;
  if (status === 200) return JSON.parse(text);
  const { error, detail } = text.startsWith('{') ? JSON.parse(text) : { error: text, detail: undefined };
  throw new EngineError(status, error ?? detail ?? text);
}

interface Logprobs {
  /** A chat's form, which llama-server also gives for a completion. */
  readonly content?: readonly (TokenLogprob & { readonly top_logprobs: readonly TokenLogprob[] })[];
  readonly tokens?: readonly string[];
  readonly token_logprobs?: readonly number[];
  readonly top_logprobs?: readonly (Readonly<Record<string, number>> | null)[];
}

interface Choice {
  readonly text?: string;
  readonly delta?: {
    readonly content?: string | null;
    readonly reasoning_content?: string | null;
    readonly reasoning?: string | null;
    readonly tool_calls?: readonly {
      readonly index: number;
      readonly id?: string | null;
      readonly function?: { readonly name?: string | null; readonly arguments?: string | null };
    }[];
  };
  readonly logprobs?: Logprobs | null;
  readonly finish_reason?: string | null;
}

interface Chunk {
  readonly choices?: readonly Choice[];
  readonly usage?: { readonly prompt_tokens: number; readonly completion_tokens: number } | null;
  readonly error?: string | EngineFault;
}

/** Reads an engine's stream. One that ends with no reason or no usage is an error, and so is any other reason. */
export async function* readEvents(reply: EngineReply, alternatives = 0): AsyncGenerator<GenerationEvent> {
  if (reply.status !== 200) await readJson(reply);
  const chunks: Chunk[] = [];
  const parser = createParser({ onEvent: ({ data }) => data === '[DONE]' || chunks.push(JSON.parse(data)) });
  let reason: Choice['finish_reason'];
  let usage: Chunk['usage'];
  let callsTools = false;
  for await (const text of reply.body) {
    parser.feed(text);
    for (const chunk of chunks.splice(0)) {
      if (chunk.error !== undefined) throw new EngineError(500, chunk.error);
      const [choice = {}] = chunk.choices ?? [];
      reason = choice.finish_reason ?? reason;
      usage = chunk.usage ?? usage;
      callsTools ||= Boolean(choice.delta?.tool_calls?.length);
      yield* eventsOf(choice, alternatives);
    }
  }
  if (!usage || !['stop', 'length', 'tool_calls'].includes(reason ?? ''))
    throw new EngineError(500, `its answer broke off${reason ? ` (${reason})` : ''}.`);
  yield {
    type: 'end',
    reason: callsTools && reason === 'stop' ? 'tool_calls' : (reason as GenerationEnd['reason']),
    promptTokens: usage.prompt_tokens,
    completionTokens: usage.completion_tokens,
  };
}

function* eventsOf({ text, delta = {}, logprobs }: Choice, alternatives: number): Generator<GenerationEvent> {
  const reasoning = delta.reasoning_content ?? delta.reasoning;
  if (reasoning) yield { type: 'reasoning', text: reasoning };
  const written = text ?? delta.content ?? '';
  if (logprobs && !reasoning)
    yield { type: 'text', text: written, logprobs: tokensOf(logprobs, alternatives) };
  else if (written) yield { type: 'text', text: written };
  for (const { index, id, function: called } of delta.tool_calls ?? []) {
    const name = called?.name ?? undefined;
    yield { type: 'tool-call', index, id: id ?? undefined, name, arguments: called?.arguments ?? '' };
  }
}

function tokensOf(logprobs: Logprobs, alternatives: number): ChosenToken[] {
  const plain = ({ token, logprob, bytes }: TokenLogprob): TokenLogprob => ({ token, logprob, bytes });
  const likeliest = (tokens: readonly TokenLogprob[]): TokenLogprob[] =>
    tokens.toSorted((a, b) => b.logprob - a.logprob).slice(0, alternatives);
  if (logprobs.content !== undefined)
    return logprobs.content.map((each) => ({ ...plain(each), top: likeliest(each.top_logprobs.map(plain)) }));
  return (logprobs.tokens ?? []).map((token, at) => {
    const others = Object.entries(logprobs.top_logprobs?.[at] ?? {});
    const top = likeliest(others.map(([other, logprob]) => ({ token: other, logprob, bytes: null })));
    return { token, logprob: logprobs.token_logprobs?.[at] as number, bytes: null, top };
  });
}
