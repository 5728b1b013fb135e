/** Expected values are arithmetic on the ids of `wordTokenizer`. */
import { beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { configuredModels } from '../../../support/configured-models.ts';
import { serve } from '../../../support/tensorlane.ts';
import { textModel } from '../../../support/text-models.ts';

const mean = (ids) => ids.reduce((sum, id) => sum + id) / ids.length;
const LEFT = 'text: { padding_side: left }';
/** For each, its graph, its settings, and its answer to one text. */
const MODELS = {
  'a row for each token': ['vectors', 'text:', (ids) => ids.map((id) => [id, 1])],
  'a row for each token, padded on the left': ['echo', LEFT, (ids) => ids],
  'a row for each token, in batches of four': ['fours', 'text:', (ids) => ids],
  'two token axes': [
    'products',
    'text:',
    (ids) => ({ products: ids.map((row) => ids.map((column) => row * column)), count: ids.length }),
  ],
  'an embedding': [
    'vectors',
    `${LEFT}\nembedding: { normalize: false }`,
    (ids) => [expect.closeTo(mean(ids), 5), 1],
  ],
  'a mean that ignores the mask': ['careless', 'text:', (ids) => expect.closeTo(mean(ids), 5)],
  'the last position, padded on the right': ['last', 'text:', (ids) => ids.at(-1)],
  'the last position, padded on the left': ['last', LEFT, (ids) => ids.at(-1)],
};
const nameOf = (model, buckets) => `${model.replace(/\W+/g, '-')}-${buckets}`;
const repository = configuredModels({
  ...Object.fromEntries(
    Object.entries(MODELS).flatMap(([model, [graph, yaml]]) =>
      [false, true].map((buckets) => [
        nameOf(model, buckets),
        textModel(graph, `${yaml}\nbatching: { buckets: ${buckets}, max_batch_size: 4 }`),
      ]),
    ),
  ),
  short: textModel('echo', 'text: { max_length: 4 }'),
});

let server;
beforeAll(async () => {
  server = await serve([repository]);
});
const predict = async (name, body) => (await server.call(`/v1/models/${name}:predict`, body)).json;
const textOf = (ids) => ids.map((id) => 'abc'[id - 1]).join(' ');

describe.each([false, true])('with buckets: %s, padding never changes an answer that is', (buckets) => {
  const text = fc.array(fc.integer({ min: 1, max: 3 }), { minLength: 1, maxLength: 40, size: 'max' });
  const calls = fc.array(fc.array(text, { minLength: 1, maxLength: 6 }), { minLength: 1, maxLength: 3 });

  test.each(Object.keys(MODELS))('%s', async (model) => {
    const check = async (texts) => {
      const answer = await predict(nameOf(model, buckets), { instances: texts.map(textOf) });
      expect(answer).toEqual({ predictions: texts.map(MODELS[model][2]) });
    };
    const together = async (each) => void (await Promise.all(each.map(check)));
    await fc.assert(fc.asyncProperty(calls, together), { seed: 1, numRuns: 8 });
  });
});

test('only a model whose answer padding would change goes without, and the log says so', () => {
  const log = server.output.stdout + server.output.stderr;
  const unpadded = [...log.matchAll(/([\w-]+)-true version 1: only texts of equal length/g)].map(
    ([, name]) => name,
  );
  expect(unpadded.sort()).toEqual(['a-mean-that-ignores-the-mask', 'the-last-position-padded-on-the-right']);
});

test('a text with no tokens has no rows, alone or beside another', async () => {
  expect(await predict('short', { instances: [''] })).toEqual({ predictions: [[]] });
  expect(await predict('short', { instances: ['', 'b'] })).toEqual({ predictions: [[], [2]] });
});

test('an answer by columns has each text at its own length', async () => {
  expect(await predict('short', { inputs: ['a', 'b c a'] })).toEqual({ outputs: [[1], [2, 3, 1]] });
});

test('a protocol of whole tensors gets zeros after each text, up to the longest', async () => {
  const inputs = [{ name: 'text', datatype: 'BYTES', shape: [2], data: ['a', 'b c a'] }];
  const { json } = await server.call('/v2/models/short/infer', { inputs });
  expect(json.outputs).toMatchObject([{ shape: [2, 3], data: [1, 0, 0, 2, 3, 1] }]);
});

test('each text that is cut is counted, and neither one that just fits nor a sample of the load', async () => {
  await predict('short', { instances: ['a a a a a', 'b b b b', 'c '.repeat(9999)] });
  const metrics = await (await fetch(`${server.url}/metrics`)).text();
  expect(metrics).toMatch(/^tensorlane_truncated_texts_total\{model="short"\} 2$/m);
});
