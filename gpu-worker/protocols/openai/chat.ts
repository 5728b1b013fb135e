/** `/v1/chat/completions`. */
import * as z from 'zod';
import { quote, quoteAll } from '../../../contracts/errors.ts';
import { OpenAiRefusal } from '../../../contracts/http/openai.ts';
import type {
  ChatChoice,
  ChatChunkChoice,
  ChatDelta,
  ChatLogprobs,
} from '../../../contracts/http/openai-bodies.ts';
import { OPENAI_LIMITS } from '../../../contracts/limits.ts';
import type {
  ChatMessage,
  ChosenToken,
  GenerationEvent,
  GenerationRequest,
} from '../../backends/generation/request.ts';
import type { Answer, Caller } from './answer.ts';
import { type Fields, listOf, readFields, unsupported, withoutNulls } from './fields.ts';
import { GENERATION, generate, MAX_TOP_LOGPROBS, samplingOf, type Wording } from './generation.ts';

/** Parts of one message, tools of one request, or calls in one message. */
const MAX_ITEMS = 1024;

const JSON_OBJECT = z.record(z.string(), z.unknown());
const USE_TOOLS = 'Use "tools", which replaced it.';
const TEXT_ONLY = 'This server reads and writes text only.';

const TEXT_PART = z.object({
  type: z.custom((type) => type === 'text', { error: TEXT_ONLY, params: { unsupported: true } }),
  text: z.string(),
});

/** Callers send an answer back as they got it, so a message may have further fields, which no template reads. */
const MESSAGE = z
  .object({
    role: z.enum(['system', 'developer', 'user', 'assistant', 'tool']),
    content: z
      .preprocess(
        (text) => (typeof text === 'string' ? [{ type: 'text', text }] : text),
        listOf(TEXT_PART, 0, MAX_ITEMS),
      )
      .optional(),
    name: z.string().optional(),
    tool_call_id: z.string().optional(),
    tool_calls: listOf(
      z.object({
        id: z.string(),
        type: z.literal('function').default('function'),
        function: z.object({ name: z.string(), arguments: z.string() }),
      }),
      0,
      MAX_ITEMS,
    ).optional(),
    function_call: unsupported(USE_TOOLS),
    audio: unsupported(TEXT_ONLY),
  })
  .refine(({ role, content }) => role === 'assistant' || content !== undefined, 'It needs a "content"')
  .transform(
    ({ role, content, name, tool_call_id, tool_calls }): ChatMessage => ({
      role: role === 'developer' ? 'system' : role,
      content: content?.map(({ text }) => text).join('\n') ?? (tool_calls?.length ? null : ''),
      name,
      tool_call_id,
      tool_calls: tool_calls?.length ? tool_calls : undefined,
    }),
  );

const TOOL = z.object({
  type: z.literal('function'),
  function: z.preprocess(
    withoutNulls,
    z.object({
      name: z.string().min(1),
      description: z.string().optional(),
      parameters: JSON_OBJECT.optional(),
      strict: z.boolean().optional(),
    }),
  ),
});

const TOOL_CHOICE = z.union(
  [
    z.enum(['auto', 'none', 'required']),
    z
      .object({ type: z.literal('function'), function: z.object({ name: z.string() }) })
      .transform((choice) => choice.function),
  ],
  { error: 'It must be "auto", "none", "required" or {"type": "function", "function": {"name": "..."}}' },
);

/** It gives the JSON Schema that the answer must fit, if any. */
const RESPONSE_FORMAT = z
  .discriminatedUnion('type', [
    z.strictObject({ type: z.literal('text') }),
    z.strictObject({ type: z.literal('json_object') }),
    z.strictObject({ type: z.literal('json_schema'), json_schema: z.object({ schema: JSON_OBJECT }) }),
  ])
  .transform((format) => {
    if (format.type === 'json_schema') return format.json_schema.schema;
    return format.type === 'json_object' ? { type: 'object' } : undefined;
  });

const changesNoAnswer = z.unknown().optional();

const CHAT = GENERATION.extend({
  messages: listOf(z.preprocess(withoutNulls, MESSAGE), 1, OPENAI_LIMITS.texts),
  max_completion_tokens: z.int().positive().optional(),
  tools: listOf(TOOL, 0, MAX_ITEMS).default([]),
  tool_choice: TOOL_CHOICE.optional(),
  parallel_tool_calls: z.boolean().optional(),
  response_format: RESPONSE_FORMAT.optional(),
  logprobs: z.boolean().default(false),
  top_logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).default(0),
  chat_template_kwargs: JSON_OBJECT.optional(),

  metadata: changesNoAnswer,
  prediction: changesNoAnswer,
  prompt_cache_key: changesNoAnswer,
  prompt_cache_options: changesNoAnswer,
  prompt_cache_retention: changesNoAnswer,
  safety_identifier: changesNoAnswer,
  service_tier: changesNoAnswer,

  audio: unsupported(TEXT_ONLY),
  function_call: unsupported(USE_TOOLS),
  functions: unsupported(USE_TOOLS),
  modalities: unsupported(TEXT_ONLY, (modalities) => String(modalities) === 'text'),
  moderation: unsupported('This server moderates nothing.'),
  reasoning_effort: unsupported('Give "chat_template_kwargs" the variable that the model\'s template reads.'),
  store: unsupported('This server keeps no answers.', (store) => store === false),
  verbosity: unsupported('Ask for a length in the messages.', (verbosity) => verbosity === 'medium'),
  web_search_options: unsupported('Offer a search of your own among "tools".'),
});

export function chat(caller: Caller, given: Fields): Promise<Answer> {
  const fields = readFields(CHAT, given);
  if (fields.top_logprobs > 0 && !fields.logprobs)
    throw new OpenAiRefusal('invalid_value', 'top_logprobs', '"top_logprobs" needs "logprobs": true.');
  const request: GenerationRequest = {
    ...samplingOf(fields),
    ...toolsOf(fields),
    maxTokens: fields.max_completion_tokens ?? fields.max_tokens,
    messages: fields.messages,
    templateArguments: fields.chat_template_kwargs,
    jsonSchema: fields.response_format,
    logprobs: fields.logprobs ? fields.top_logprobs : undefined,
  };
  return generate(caller, [request], fields, wordingOf(fields.logprobs));
}

function toolsOf(fields: z.infer<typeof CHAT>): GenerationRequest {
  const { tool_choice: toolChoice, parallel_tool_calls: parallelToolCalls } = fields;
  const tools = fields.tools.map((tool) => tool.function);
  const names = tools.map(({ name }) => name);
  if (
    typeof toolChoice === 'object' ? !names.includes(toolChoice.name) : toolChoice === 'required' && !tools[0]
  ) {
    const wanted = typeof toolChoice === 'object' ? quote(toolChoice.name) : 'a tool';
    const message = `"tool_choice" asks for ${wanted}, but "tools" has ${quoteAll(names)}.`;
    throw new OpenAiRefusal('invalid_value', 'tool_choice', message);
  }
  return tools.length === 0 ? {} : { tools, toolChoice, parallelToolCalls };
}

function wordingOf(withLogprobs: boolean): Wording {
  const logprobsOf = (tokens: readonly ChosenToken[] | undefined): ChatLogprobs | null =>
    withLogprobs && tokens
      ? { content: tokens.map(({ top, ...token }) => ({ ...token, top_logprobs: top })), refusal: null }
      : null;
  return {
    idPrefix: 'chatcmpl',
    object: 'chat.completion',
    chunkObject: 'chat.completion.chunk',

    choiceOf: ({ text, reasoning, toolCalls, logprobs, reason }, index): ChatChoice => ({
      index,
      message: {
        role: 'assistant',
        content: text === '' && toolCalls.length > 0 ? null : text,
        refusal: null,
        reasoning_content: reasoning || undefined,
        tool_calls: toolCalls.length > 0 ? toolCalls : undefined,
      },
      logprobs: logprobsOf(logprobs),
      finish_reason: reason,
    }),

    async *chunksOf(events, index): AsyncGenerator<ChatChunkChoice> {
      let hasBegun = false;
      for await (const event of events) {
        // The role waits for the first event, so that a refusal comes before any chunk.
        if (!hasBegun)
          yield { index, delta: { role: 'assistant', content: '' }, logprobs: null, finish_reason: null };
        hasBegun = true;
        const logprobs = logprobsOf(event.type === 'text' ? event.logprobs : undefined);
        yield {
          index,
          delta: deltaOf(event),
          logprobs,
          finish_reason: event.type === 'end' ? event.reason : null,
        };
      }
    },
  };
}

function deltaOf(event: GenerationEvent): ChatDelta {
  switch (event.type) {
    case 'text':
      return { content: event.text };
    case 'reasoning':
      return { reasoning_content: event.text };
    case 'tool-call': {
      const { index, id, name, arguments: text } = event;
      const type = id === undefined ? undefined : 'function';
      return { tool_calls: [{ index, id, type, function: { name, arguments: text } }] };
    }
    case 'end':
      return {};
  }
}
