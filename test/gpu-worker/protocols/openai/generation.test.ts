/** What a generator is asked, and how its events are worded, as OpenAI's SDK for Node sends and reads them. */
import { once } from 'node:events';
import { afterAll, beforeEach, describe, expect, test } from '@jest/globals';
import OpenAI from 'openai';
import { TensorlaneClient } from '../../../../client/index.ts';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { createEngine } from '../../../../gpu-worker/app/engine.ts';
import { GenerationRefusal } from '../../../../gpu-worker/backends/generation/request.ts';
import { BACKENDS } from '../../../../gpu-worker/backends/registry.ts';
import { NO_METRICS } from '../../../../gpu-worker/platform/metrics.ts';
import { answerBatchLine } from '../../../../gpu-worker/protocols/openai/operations.ts';
import { startHttpServer } from '../../../../gpu-worker/transport/http/server.ts';
import { recordingLog } from '../../../support/loaded-models.ts';
import { lay } from '../../../support/repository.ts';
import { call, eventually } from '../../../support/tensorlane.ts';

const text = (value, logprobs?) => ({ type: 'text', text: value, logprobs });
const end = (reason = 'stop') => ({ type: 'end', reason, promptTokens: 5, completionTokens: 2 });
const HELLO = [{ role: 'user', content: 'Hi' }];

/** The requests that the generator got, and what it answers each with. */
let asked;
let script;
let expectedWaitMs;
beforeEach(() => {
  expectedWaitMs = 0;
  asked = [];
  script = () => [text('Hel'), text('lo'), end()];
});

BACKENDS.push({
  name: 'scripted',
  detect: (files) =>
    files.some(({ path }) => path.endsWith('.script'))
      ? {
          backend: 'scripted',
          path: files[0].path,
          files,
          memory: { hostBytes: 1, gpuBytes: 0 },
          devices: ['cpu'],
          runsIn: 'host',
          load: async () => ({
            kind: 'generator',
            format: 'scripted',
            device: 'CPU',
            maxSequences: 8,
            chats: files.some(({ path }) => path === 'chat.script'),
            checkWait(maxWaitMs) {
              if (expectedWaitMs > maxWaitMs) throw new TensorlaneError('busy', 'Too much is waiting.');
            },
            async *generate(request, signal) {
              // How long it may wait for its turn is the server's setting, and no part of what the caller sent.
              asked.push({ ...request, maxWaitMs: undefined });
              yield* script(request, signal);
            },
            close: async () => {},
          }),
        }
      : undefined,
});

const root = lay({
  'chat/1/chat.script': 'x',
  'chat/2/chat.script': 'x',
  'chat/model.yaml': 'source: hf://Acme/Chatty@0123\nlabels: { old: 1 }',
  'base/1/base.script': 'x',
  'at@home/1/chat.script': 'x',
  'plus1/1/': 'plus1',
});
const engine = await createEngine(
  { repository: { roots: [root], models: [] } },
  { log: recordingLog(), metrics: NO_METRICS },
);
await engine.repository.settled;
const server = await startHttpServer(engine.handle, { host: '127.0.0.1', port: 0, corsOrigins: [] });
afterAll(() => server.stop().then(engine.close));

const openai = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0 });
const client = new TensorlaneClient({ url: server.url, retries: 0 });
const chat = (fields?) => openai.chat.completions.create({ model: 'chat', messages: HELLO, ...fields });
const complete = (fields?) => openai.completions.create({ model: 'base', prompt: 'Hi', ...fields });

async function all(stream) {
  const chunks = [];
  for await (const chunk of await stream) chunks.push(chunk);
  return chunks;
}

describe('a chat', () => {
  test("is answered in OpenAI's form", async () => {
    expect(await chat()).toEqual({
      id: expect.stringMatching(/^chatcmpl-\w+$/),
      object: 'chat.completion',
      created: expect.closeTo(Date.now() / 1000, -4),
      model: 'chat',
      choices: [
        {
          index: 0,
          message: { role: 'assistant', content: 'Hello', refusal: null },
          logprobs: null,
          finish_reason: 'stop',
        },
      ],
      usage: { prompt_tokens: 5, completion_tokens: 2, total_tokens: 7 },
    });
  });

  test('passes on every setting, and invents none', async () => {
    const schema = { type: 'object', properties: { city: { type: 'string' } } };
    await chat({ temperature: null, user: 'me', store: false, modalities: ['text'], tools: [] });
    await chat({
      max_completion_tokens: 9,
      temperature: 0,
      top_p: 0.5,
      top_k: 4,
      min_p: 0.1,
      seed: 7,
      stop: '.',
      presence_penalty: 1,
      frequency_penalty: -1,
      repetition_penalty: 1.2,
      logit_bias: { 42: -100 },
      logprobs: true,
      top_logprobs: 2,
      tools: [{ type: 'function', function: { name: 'weather', parameters: schema } }],
      tool_choice: { type: 'function', function: { name: 'weather' } },
      parallel_tool_calls: false,
      response_format: { type: 'json_schema', json_schema: { name: 'place', schema, strict: true } },
      chat_template_kwargs: { enable_thinking: false },
    });
    expect(asked).toEqual([
      { messages: HELLO, uncounted: false },
      {
        messages: HELLO,
        uncounted: false,
        maxTokens: 9,
        temperature: 0,
        topP: 0.5,
        topK: 4,
        minP: 0.1,
        seed: 7,
        stop: ['.'],
        presencePenalty: 1,
        frequencyPenalty: -1,
        repetitionPenalty: 1.2,
        logitBias: { 42: -100 },
        logprobs: 2,
        tools: [{ name: 'weather', parameters: schema }],
        toolChoice: { name: 'weather' },
        parallelToolCalls: false,
        jsonSchema: schema,
        templateArguments: { enable_thinking: false },
      },
    ]);
  });

  test('streams what the SDK joins into the whole answer, and takes that answer back', async () => {
    const token = { token: 'Ok', logprob: -0.5, bytes: [79, 107] };
    script = () => [
      { type: 'reasoning', text: 'Hm' },
      text('Ok', [{ ...token, top: [token] }]),
      { type: 'tool-call', index: 0, id: 'call_1', name: 'weather', arguments: '{"city":' },
      { type: 'tool-call', index: 0, arguments: '"Oslo"}' },
      end('tool_calls'),
    ];
    const request = { model: 'chat', messages: HELLO, logprobs: true };
    const calls = [
      { id: 'call_1', type: 'function', function: { name: 'weather', arguments: '{"city":"Oslo"}' } },
    ];
    const choice = {
      message: { role: 'assistant', content: 'Ok', reasoning_content: 'Hm', tool_calls: calls },
      logprobs: { content: [{ ...token, top_logprobs: [token] }] },
      finish_reason: 'tool_calls',
    };
    const joined = await openai.chat.completions.stream(request).finalChatCompletion();
    expect([joined.choices, (await chat(request)).choices]).toMatchObject([[choice], [choice]]);

    const parts = ['Be', 'brief'].map((value) => ({ type: 'text', text: value }));
    const result = { role: 'tool', tool_call_id: 'call_1', content: 'Rain' };
    await chat({ messages: [{ role: 'developer', content: parts }, joined.choices[0].message, result] });
    expect(asked.at(-1).messages).toEqual([
      { role: 'system', content: 'Be\nbrief' },
      { role: 'assistant', content: 'Ok', tool_calls: calls },
      result,
    ]);
  });

  test('has usage in its stream only if asked, as a last chunk with no choice', async () => {
    expect((await all(chat({ stream: true }))).filter((chunk) => 'usage' in chunk)).toEqual([]);
    const chunks = await all(chat({ stream: true, stream_options: { include_usage: true } }));
    expect(chunks.map(({ choices, usage }) => [choices.length, usage])).toEqual([
      ...Array(4).fill([1, null]),
      [0, { prompt_tokens: 5, completion_tokens: 2, total_tokens: 7 }],
    ]);
  });

  test('streams its choices side by side, each with a seed of its own', async () => {
    const second = new AbortController();
    script = async function* ({ seed }) {
      if (seed === 1) await once(second.signal, 'abort');
      yield* [text(`seed ${seed}`), end()];
    };
    const seen = [];
    for await (const { choices } of await chat({ n: 2, seed: 1, stream: true })) {
      if (choices[0].delta.content) seen.push([choices[0].index, choices[0].delta.content]);
      if (choices[0].finish_reason) second.abort();
    }
    expect(seen).toEqual([
      [1, 'seed 2'],
      [0, 'seed 1'],
    ]);
  });
});

describe('a completion', () => {
  test('has n choices for each prompt, and counts each prompt once', async () => {
    script = ({ prompt }) => [text(prompt.toUpperCase()), end('length')];
    const { choices, usage } = await complete({ prompt: ['a', 'b'], n: 2, echo: true });
    expect(choices.map((choice) => `${choice.index} ${choice.text}`)).toEqual([
      '0 aA',
      '1 aA',
      '2 bB',
      '3 bB',
    ]);
    expect(usage).toEqual({ prompt_tokens: 10, completion_tokens: 8, total_tokens: 18 });
    expect(asked.map(({ maxTokens, uncounted }) => [maxTokens, uncounted])).toEqual([
      [16, false],
      ...Array(3).fill([16, true]),
    ]);
  });

  test('gives log-probabilities with offsets in characters, streamed or not', async () => {
    const piece = (token) =>
      text(token, [{ token, logprob: -1, bytes: null, top: [{ token: 'x', logprob: -0.5 }] }]);
    script = () => [piece('é🙂'), piece('!'), end()];
    const request = { prompt: '🙂 a', logprobs: 1 };
    expect((await complete(request)).choices[0].logprobs).toEqual({
      tokens: ['é🙂', '!'],
      token_logprobs: [-1, -1],
      top_logprobs: [
        { x: -0.5, 'é🙂': -1 },
        { x: -0.5, '!': -1 },
      ],
      text_offset: [3, 5],
    });
    const chunks = await all(complete({ ...request, stream: true }));
    expect(chunks.flatMap(({ choices }) => choices[0].logprobs?.text_offset ?? [])).toEqual([3, 5]);
  });

  test("has the same sampling fields on Triton's route", async () => {
    const body = { text_input: 'Hi', top_k: 3, parameters: { seed: 2, exclude_input_in_output: false } };
    expect((await call(`${server.url}/v2/models/base/generate`, body)).json.text_output).toBe('HiHello');
    expect(asked).toEqual([{ prompt: 'Hi', topK: 3, seed: 2 }]);
  });
});

describe.each([
  [
    "OpenAI's SDK",
    (signal?) =>
      openai.chat.completions.create({ model: 'chat', messages: HELLO, n: 2, stream: true }, { signal }),
  ],
  ['the typed client', (signal?) => client.chatStream('chat', { messages: HELLO, n: 2 }, { signal })],
])('a stream in %s', (_, open) => {
  test('gets a refusal as its status', async () => {
    script = () => {
      throw new GenerationRefusal('context_length_exceeded', 'messages', 'Too long.');
    };
    await expect(all(open())).rejects.toMatchObject({ status: 400, code: 'context_length_exceeded' });
  });

  test('throws what goes wrong after its first token', async () => {
    script = function* () {
      yield text('Hel');
      throw new TensorlaneError('unavailable', 'The engine died.');
    };
    const failure = { message: 'The engine died.', code: 'service_unavailable' };
    await expect(all(open())).rejects.toMatchObject(failure);
  });

  test.each(['leaves the loop', 'aborts'])('stops every choice when its caller %s', async (how) => {
    const signals = [];
    script = async function* (_request, signal) {
      signals.push(signal);
      yield text('Hel');
      await once(signal, 'abort');
    };
    const leaving = new AbortController();
    async function read() {
      for await (const _chunk of await open(leaving.signal)) {
        expect(signals.map(({ aborted }) => aborted)).not.toContain(true);
        if (how === 'aborts') return leaving.abort();
        break;
      }
    }
    await read();
    await eventually(() => signals.length === 2 && signals.every(({ aborted }) => aborted));
  });
});

test("the typed client's signal ends a wait for the next token", async () => {
  script = async function* (_request, signal) {
    yield text('Hel');
    await once(signal, 'abort');
  };
  const leaving = new AbortController();
  const chunks = client.completeStream('base', { prompt: 'Hi' }, { signal: leaving.signal });
  expect((await chunks.next()).value.choices[0].text).toBe('Hel');
  const next = chunks.next();
  leaving.abort();
  await expect(next).rejects.toMatchObject({ name: 'AbortError' });
});

test.each([
  [chat, { messages: undefined }, 'missing_required_parameter', 'messages'],
  [chat, { messages: [] }, 'invalid_value', 'messages'],
  [chat, { messages: [{ role: 'robot', content: '' }] }, 'invalid_value', 'messages[0].role'],
  [chat, { messages: [{ role: 'user' }] }, 'invalid_value', 'messages[0]'],
  [
    chat,
    { messages: [{ role: 'user', content: [{ type: 'image_url' }] }] },
    'unsupported_parameter',
    'messages[0].content[0].type',
  ],
  [chat, { temperature: 3 }, 'invalid_value', 'temperature'],
  [chat, { temprature: 1 }, 'unknown_parameter', 'temprature'],
  [chat, { stream_options: { usage: true } }, 'unknown_parameter', 'stream_options.usage'],
  [chat, { reasoning_effort: 'low' }, 'unsupported_parameter', 'reasoning_effort'],
  [chat, { functions: [] }, 'unsupported_parameter', 'functions'],
  [chat, { store: true }, 'unsupported_parameter', 'store'],
  [chat, { top_logprobs: 2 }, 'invalid_value', 'top_logprobs'],
  [chat, { tool_choice: 'required' }, 'invalid_value', 'tool_choice'],
  [chat, { response_format: { type: 'xml' } }, 'invalid_value', 'response_format.type'],
  [chat, { model: undefined }, 'missing_required_parameter', 'model'],
  [complete, { prompt: undefined }, 'missing_required_parameter', 'prompt'],
  [complete, { prompt: [1, 2] }, 'unsupported_parameter', 'prompt'],
  [complete, { suffix: 'end' }, 'unsupported_parameter', 'suffix'],
  [complete, { best_of: 2 }, 'unsupported_parameter', 'best_of'],
  [complete, { echo: true, logprobs: 0 }, 'unsupported_parameter', 'echo'],
  [complete, { prompt: ['a', 'b'], n: 65 }, 'invalid_value', 'n'],
])('%p with %j is refused as %s of %s, and nothing runs', async (send, fields, code, param) => {
  const error = await send(fields).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(OpenAI.BadRequestError);
  expect([error.code, error.param, error.message, asked]).toEqual([
    code,
    param,
    expect.stringContaining(param),
    [],
  ]);
});

describe('"model"', () => {
  test.each([
    ['chat', 'chat 2'],
    ['chat@1', 'chat 1'],
    ['chat@old', 'chat 1'],
    ['acme/chatty', 'chat 2'],
    ['Acme/Chatty@1', 'chat 1'],
    ['anyone/base', 'base 1'],
    ['at@home', 'at@home 1'],
    ['at@home@1', 'at@home 1'],
  ])('%s is answered by %s', async (model, answerer) => {
    const { data, response } = await complete({ model }).withResponse();
    expect(`${data.model} ${response.headers.get('x-model-version')}`).toBe(answerer);
  });

  test.each(['nobody', 'other/chat', 'chat@3'])('%s is not found', async (model) => {
    const notFound = { status: 404, code: 'model_not_found', param: 'model' };
    await expect(chat({ model })).rejects.toMatchObject(notFound);
    await expect(openai.models.retrieve(model)).rejects.toMatchObject(notFound);
  });

  test.each([
    ['base', 'Call it at /v1/completions.'],
    ['plus1', 'Call it at /v1/models/plus1:predict.'],
  ])('%s, which cannot chat, is told its own route', async (model, remedy) => {
    const refusal = { status: 400, code: 'model_not_supported', message: expect.stringContaining(remedy) };
    await expect(chat({ model })).rejects.toMatchObject(refusal);
  });

  test.each([
    ['base', 400],
    ['other/chat', 400],
    ['acme/chatty@1', 200],
  ])('%s, in a request that the gateway accepted for "chat", gets %i', async (model, status) => {
    expect((await call(`${server.url}/v1/completions?model=chat`, { model, prompt: '' })).status).toBe(
      status,
    );
  });
});

test("a model is OpenAI's object to the SDK, and TensorFlow Serving's status to anyone else", async () => {
  const names = ['at@home', 'base', 'chat', 'plus1'];
  expect((await openai.models.list()).data.map(({ id }) => id)).toEqual(names);
  expect(await client.models()).toEqual(names);
  const object = { id: 'chat', object: 'model', created: 0, owned_by: 'tensorlane' };
  expect(await openai.models.retrieve('Acme/Chatty')).toEqual(object);
  expect(Object.keys((await call(`${server.url}/v1/models/chat`)).json)).toEqual(['model_version_status']);
  expect((await call(`${server.url}/v1/models/`)).json.error).toMatch(/^Missing model name/);
});

test('the SDK is told of a route that is not there, and of a base URL with no /v1', async () => {
  await expect(openai.responses.create({ model: 'chat', input: 'Hi' })).rejects.toThrow(
    '/v1/chat/completions',
  );
  await expect(openai.withOptions({ baseURL: server.url }).models.list()).rejects.toThrow('with /v1');
});

test.each([
  ['{', {}],
  ['[]', {}],
  [Buffer.from('{"model":"chat\xe9"}', 'latin1'), {}],
  ['{}', { 'content-encoding': 'gzip' }],
])("the body %p gets a 400 in OpenAI's form", async (body, headers) => {
  const { status, json } = await call(`${server.url}/v1/chat/completions`, body, headers);
  expect([status, json.error.type]).toEqual([400, 'invalid_request_error']);
});

test("a batch file's line resolves to its answer or its own fault, and rejects for any other", async () => {
  const answer = async (url, body) =>
    (await engine.repository.acquire({ name: 'chat' })).use((lease) => answerBatchLine(lease, url, body));
  const body = { model: 'gpt-4o', messages: HELLO };
  expect((await answer('/v1/chat/completions', body)).body.choices[0].message.content).toBe('Hello');
  expect((await answer('/v1/chat/completions', { ...body, stream: true })).body.error.param).toBe('stream');
  expect((await answer('/v1/chat/completions', null)).status).toBe(400);
  expect((await answer('/v1/responses', body)).status).toBe(404);
  script = () => [];
  await expect(answer('/v1/chat/completions', body)).rejects.toThrow('broke off');
});

test('a chat that would wait too long is refused before its fields are read', async () => {
  expectedWaitMs = 60_000;
  await expect(chat({ temperature: 9 })).rejects.toMatchObject({ status: 400 });
  expectedWaitMs = 60_001;
  await expect(chat({ temperature: 9 })).rejects.toMatchObject({ status: 429 });
});
