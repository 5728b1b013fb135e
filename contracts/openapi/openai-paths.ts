/** The part of the OpenAPI document that is OpenAI's API, and Triton's routes for generation. */
import { MODELS_PATH, OPENAI_PATHS, type OpenAiRoute } from '../http/openai.ts';
import { OPENAI_LIMITS } from '../limits.ts';
import type { ModelDocs } from './model-docs.ts';
import { EXAMPLE_BODIES } from './openai-snippets.ts';
import { json, listOf, objectOf, ref, responses, type Schema, STRING } from './schema.ts';

const NUMBER = { type: 'number' };
const INTEGER = { type: 'integer' };
const BOOLEAN = { type: 'boolean' };
const OBJECT = { type: 'object' };
const COUNT = { type: 'integer', minimum: 1 };
const OPTIONAL_TEXT = { type: ['string', 'null'] };
const TEXTS = { anyOf: [STRING, listOf(STRING, { minItems: 1 })] };
const EVENTS = { 'text/event-stream': { schema: STRING } };

function between(minimum: number, maximum: number, type = 'number'): Schema {
  return { type, minimum, maximum };
}

export const OPENAI_SCHEMAS = {
  OpenAiError: objectOf({
    error: objectOf({ message: STRING, type: STRING, param: OPTIONAL_TEXT, code: OPTIONAL_TEXT }),
  }),
  ChatMessage: objectOf(
    {
      role: { enum: ['system', 'developer', 'user', 'assistant', 'tool'] },
      content: { anyOf: [OPTIONAL_TEXT, listOf(objectOf({ type: { const: 'text' }, text: STRING }))] },
      tool_calls: listOf(
        objectOf({
          id: STRING,
          type: { const: 'function' },
          function: objectOf({ name: STRING, arguments: STRING }),
        }),
      ),
      tool_call_id: STRING,
    },
    ['role'],
  ),
};

const SAMPLING = {
  max_tokens: COUNT,
  temperature: between(0, 2),
  top_p: between(0, 1),
  top_k: { type: 'integer', minimum: -1 },
  min_p: between(0, 1),
  seed: INTEGER,
  stop: TEXTS,
  presence_penalty: between(-2, 2),
  frequency_penalty: between(-2, 2),
  repetition_penalty: { type: 'number', exclusiveMinimum: 0 },
  logit_bias: { type: 'object', additionalProperties: between(-100, 100) },
};

const GENERATION = {
  ...SAMPLING,
  n: between(1, OPENAI_LIMITS.choices, 'integer'),
  stream: BOOLEAN,
  stream_options: objectOf({ include_usage: BOOLEAN }, []),
};

function generated(choice: Schema): Schema {
  const choices = listOf(objectOf({ index: INTEGER, ...choice, finish_reason: STRING }));
  const usage = objectOf({ prompt_tokens: INTEGER, completion_tokens: INTEGER, total_tokens: INTEGER });
  return { ...json(objectOf({ id: STRING, created: INTEGER, model: STRING, choices, usage })), ...EVENTS };
}

interface RouteDocs {
  readonly summary: string;
  /** The fields of a request beside `model`. */
  readonly required: Schema;
  readonly optional: Schema;
  readonly answers: Schema;
}

const ROUTES: Readonly<Record<OpenAiRoute, RouteDocs>> = {
  chat: {
    summary: 'The next message of a conversation',
    required: { messages: listOf(ref('ChatMessage'), { minItems: 1 }) },
    optional: {
      ...GENERATION,
      max_completion_tokens: COUNT,
      tools: listOf(
        objectOf({
          type: { const: 'function' },
          function: objectOf({ name: STRING, description: STRING, parameters: OBJECT }, ['name']),
        }),
      ),
      tool_choice: { anyOf: [{ enum: ['auto', 'none', 'required'] }, OBJECT] },
      parallel_tool_calls: BOOLEAN,
      response_format: objectOf(
        { type: { enum: ['text', 'json_object', 'json_schema'] }, json_schema: objectOf({ schema: OBJECT }) },
        ['type'],
      ),
      logprobs: BOOLEAN,
      top_logprobs: between(0, 20, 'integer'),
      chat_template_kwargs: OBJECT,
    },
    answers: generated({ message: ref('ChatMessage') }),
  },
  completions: {
    summary: 'Continue a prompt',
    required: { prompt: TEXTS },
    optional: { ...GENERATION, echo: BOOLEAN, logprobs: between(0, 20, 'integer') },
    answers: generated({ text: STRING }),
  },
  embeddings: {
    summary: 'A vector for each text',
    required: { input: TEXTS },
    optional: { encoding_format: { enum: ['float', 'base64'] }, dimensions: COUNT },
    answers: json(
      objectOf({
        data: listOf(objectOf({ index: INTEGER, embedding: { anyOf: [listOf(NUMBER), STRING] } })),
        model: STRING,
        usage: objectOf({ prompt_tokens: INTEGER, total_tokens: INTEGER }),
      }),
    ),
  },
  rerank: {
    summary: 'Rank documents by how well each answers a query',
    required: { query: STRING, documents: listOf({ anyOf: [STRING, objectOf({ text: STRING })] }) },
    optional: { top_n: COUNT, return_documents: BOOLEAN },
    answers: json(objectOf({ results: listOf(objectOf({ index: INTEGER, relevance_score: NUMBER })) })),
  },
  transcriptions: {
    summary: 'The words that are spoken in an audio file',
    required: { file: { type: 'string', format: 'binary' } },
    optional: {
      language: STRING,
      prompt: STRING,
      response_format: { enum: ['json', 'text', 'verbose_json', 'srt', 'vtt'] },
      'timestamp_granularities[]': listOf({ enum: ['segment', 'word'] }),
    },
    answers: { ...json(objectOf({ text: STRING })), 'text/plain': { schema: STRING } },
  },
};

/** The list of models, and each route that one of these models answers. */
export function openAiPaths(models: readonly ModelDocs[]): Schema {
  const operation = (operationId: string, summary: string, answers: Schema): Schema => ({
    operationId,
    tags: ['OpenAI'],
    summary,
    responses: responses(answers, 'OpenAiError'),
  });
  const list = json(objectOf({ data: listOf(objectOf({ id: STRING })) }));
  const paths: Record<string, Schema> = {
    [MODELS_PATH]: { get: operation('listModels', 'Every model', list) },
  };

  for (const [route, docs] of Object.entries(ROUTES) as [OpenAiRoute, RouteDocs][]) {
    const names = models.filter(({ openAi }) => openAi?.includes(route)).map(({ name }) => name);
    if (names.length === 0) continue;
    const model = {
      ...STRING,
      examples: names,
      description: 'NAME or ORG/NAME, and perhaps @VERSION or @LABEL.',
    };
    const schema = objectOf({ model, ...docs.required, ...docs.optional }, [
      'model',
      ...Object.keys(docs.required),
    ]);
    const examples = names.map((name) => [name, { value: { model: name, ...EXAMPLE_BODIES[route] } }]);
    const content =
      route === 'transcriptions'
        ? { 'multipart/form-data': { schema } }
        : { 'application/json': { schema, examples: Object.fromEntries(examples) } };
    const post = {
      ...operation(route, docs.summary, docs.answers),
      requestBody: { required: true, content },
    };
    paths[OPENAI_PATHS[route]] = { post };
  }
  return paths;
}

/** The body and the answers of Triton's `generate`, or with `streams` of its `generate_stream`. */
export function generateOperation(streams: boolean): Schema {
  const schema = objectOf({ id: STRING, text_input: STRING, parameters: objectOf(SAMPLING, []) }, [
    'text_input',
  ]);
  const examples = { prompt: { value: { text_input: 'Once upon a time', parameters: { max_tokens: 16 } } } };
  const whole = json(objectOf({ model_name: STRING, model_version: STRING, text_output: STRING }));
  return {
    requestBody: { required: true, content: { 'application/json': { schema, examples } } },
    responses: responses(streams ? EVENTS : whole),
  };
}
