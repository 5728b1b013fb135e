/** Embeddings and ranking by models that were set up by hand, whose answers can be worked out from the token ids. */
import { describe, expect, test } from '@jest/globals';
import OpenAI from 'openai';
import { TensorlaneClient } from '../../../../client/index.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { serve } from '../../../support/tensorlane.ts';
import { textModel } from '../../../support/text-models.ts';

// A token's vector is [id, 1], and `careless` gives the mean of the ids. "a" is 1, "b" 2 and "c" 3.
const server = await serve([
  configuredModels({
    plain: textModel('vectors', 'text: { max_length: 4 }\nembedding: { normalize: false }'),
    unit: textModel('vectors', 'text:\nembedding:'),
    ranker: textModel('careless', 'text: { pair: true, max_length: 4 }'),
    sigmoid: textModel('careless', 'text: { pair: true }\nscore: { activation: sigmoid }'),
    states: textModel('vectors', 'text: { pair: true }'),
  }),
]);
const openai = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0 });
const client = new TensorlaneClient({ url: server.url });
const close = (values) => values.map((value) => expect.closeTo(value, 6));

describe('embeddings', () => {
  test('come in order, with the tokens that were read and a mark on each text that was cut', async () => {
    const request = { model: 'plain', input: ['a b', 'c c c c a', 'b'], encoding_format: 'float' };
    expect(await openai.embeddings.create(request)).toEqual({
      object: 'list',
      data: [
        { object: 'embedding', index: 0, embedding: [1.5, 1] },
        { object: 'embedding', index: 1, embedding: [3, 1], truncated: true },
        { object: 'embedding', index: 2, embedding: [2, 1] },
      ],
      model: 'plain',
      usage: { prompt_tokens: 7, total_tokens: 7 },
    });
  });

  test('in base64 are little-endian float32', async () => {
    const { json } = await server.call('/v1/embeddings', {
      model: 'plain',
      input: 'b',
      encoding_format: 'base64',
    });
    expect(Buffer.from(json.data[0].embedding, 'base64').toString('hex')).toBe('000000400000803f');
    expect(await client.embed('plain', ['b', 'c'])).toEqual([Float32Array.of(2, 1), Float32Array.of(3, 1)]);
  });

  test.each([
    ['plain', 1, [3]],
    ['unit', 1, [1]],
    ['unit', 2, [3 / Math.sqrt(10), 1 / Math.sqrt(10)]],
  ])('of %s with %i dimensions are cut, and keep a length of 1', async (model, dimensions, vector) => {
    const { data } = await openai.embeddings.create({ model, input: 'c', dimensions });
    expect([...data[0].embedding]).toEqual(close(vector));
  });

  test.each([
    [{ input: [[1, 2]] }, 'input', 'check_embedding_ctx_length=False'],
    [{ input: [1, 2] }, 'input', 'check_embedding_ctx_length=False'],
    [{ input: [] }, 'input', 'a list of 0'],
    [{ input: Array(16_385).fill('a') }, 'input', '16384'],
    [{ input: ['a', null] }, 'input[1]', 'is null'],
    [{ dimensions: 3 }, 'dimensions', 'have only 2'],
    [{ encoding_format: 'int8' }, 'encoding_format', 'base64'],
    [{ model: 'ranker' }, 'model', 'Call it at /v1/rerank.'],
  ])('refusal %# names the field and the remedy', async (fields, param, words) => {
    const asking = openai.embeddings.create({ model: 'unit', input: 'a', ...fields });
    await expect(asking).rejects.toMatchObject({
      status: 400,
      param,
      message: expect.stringContaining(words),
    });
  });
});

describe('ranking', () => {
  test('puts the best first, and of equals the earlier', async () => {
    const documents = ['a', { text: 'c' }, 'b b b b', 'c'];
    const request = { model: 'ranker', query: 'b', documents, top_n: 3, return_documents: true };
    expect((await server.call('/v1/rerank', request)).json).toEqual({
      model: 'ranker',
      results: [
        { index: 1, relevance_score: 2.5, document: { text: 'c' } },
        { index: 3, relevance_score: 2.5, document: { text: 'c' } },
        { index: 2, relevance_score: 2, document: { text: 'b b b b' }, truncated: true },
      ],
      usage: { total_tokens: 10 },
    });
  });

  test("follows the model's activation", async () => {
    expect(await client.rerank('sigmoid', 'a', ['a', 'c'], { topN: 1 })).toEqual([
      { index: 1, relevance_score: expect.closeTo(1 / (1 + Math.exp(-2)), 6) },
    ]);
  });

  test('of no documents is empty', async () => {
    expect(await client.rerank('ranker', 'a', [])).toEqual([]);
  });

  test.each([
    ['unit', '/v1/embeddings'],
    ['states', '/v1/models/states:predict'],
  ])('by %s, which gives no one score, is refused with its own route', async (model, route) => {
    const refusal = {
      status: 400,
      code: 'model_not_supported',
      message: expect.stringContaining(`at ${route}.`),
    };
    await expect(client.rerank(model, 'a', ['b'])).rejects.toMatchObject(refusal);
  });
});

test('the OpenAPI document offers each route to the models that answer it, with examples that work', async () => {
  const { paths } = (await server.call('/openapi.json')).json;
  const offered = [];
  for (const path of ['/v1/embeddings', '/v1/rerank', '/v1/chat/completions']) {
    const { examples = {} } = paths[path]?.post.requestBody.content['application/json'] ?? {};
    for (const { value } of Object.values(examples))
      offered.push(`${path} ${value.model} ${(await server.call(path, value)).status}`);
  }
  expect(offered).toEqual([
    '/v1/embeddings plain 200',
    '/v1/embeddings unit 200',
    '/v1/rerank ranker 200',
    '/v1/rerank sigmoid 200',
  ]);
});
