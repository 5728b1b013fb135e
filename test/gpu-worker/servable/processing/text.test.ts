import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { configuredModels } from '../../../support/configured-models.ts';
import { fixtures } from '../../../support/python.ts';
import { scratchFolder, serve, tensorlane } from '../../../support/tensorlane.ts';

const model = (name) => join(fixtures('processing'), 'models', name);
const trained = fixtures('trained-tokenizers', 'pretrained');
const minilm = fixtures('minilm', 'pretrained');
const expected = JSON.parse(readFileSync(join(trained, 'expected.json')));
const files = { '1/tokenizer.json': readFileSync(join(trained, 'wordpiece.json')) };
const pooled = (pooling) => [
  model('vectors'),
  `text:\nembedding: { pooling: ${pooling}, normalize: false }`,
  files,
];

const repository = configuredModels({
  tokens: [model('tokens'), 'text:', files],
  pairs: [model('tokens'), 'text: { pair: true }', files],
  unmasked: [model('length'), 'text:', files],
  mean: pooled('mean'),
  cls: pooled('cls'),
  max: pooled('max'),
  last: pooled('last'),
  states: [join(minilm, 'minilm'), 'text:'],
  noTokenizer: [model('tokens'), 'text:'],
});

let server;
beforeAll(async () => {
  server = await serve([repository, join(minilm, 'minilm')]);
});
const predict = (name, body, headers) => server.call(`/v1/models/${name}:predict`, body, headers);
const predictions = async (name, instances) => (await predict(name, { instances })).json.predictions;

describe('text', () => {
  const { texts, pairs, wordpiece } = expected;

  test('gets the ids, mask and types that it gets alone, whatever stands beside it', async () => {
    expect(await predictions('tokens', texts)).toEqual(
      wordpiece.texts.map((ids) => ({ ids, mask: ids.map(() => 1), types: ids.map(() => 0) })),
    );
  });

  test('comes in pairs where the settings say so', async () => {
    const [[text, text_pair]] = pairs;
    expect(await predictions('pairs', [{ text, text_pair }])).toMatchObject([wordpiece.pairs[0]]);
  });

  test('is never padded for a model that has no mask', async () => {
    expect(await predictions('unmasked', texts)).toEqual(wordpiece.texts.map((ids) => [ids.length]));
  });

  test.each([
    ['mean', (ids) => ids.reduce((a, b) => a + b) / ids.length],
    ['cls', (ids) => ids[0]],
    ['max', (ids) => Math.max(...ids)],
    ['last', (ids) => ids.at(-1)],
  ])('is pooled by %s, leaving out the padding', async (name, pool) => {
    expect(await predictions(name, texts)).toEqual(
      wordpiece.texts.map((ids) => [expect.closeTo(pool(ids), 4), 1]),
    );
  });

  test.each([
    ['too long', 'a '.repeat(2 ** 19 + 1), /instance 1.*over the limit of 1048576/],
    ['not UTF-8', { b64: '/w==' }, /instance 1.*not UTF-8/],
  ])('that is %s gets a 400', async (_, text, reason) => {
    const { status, json } = await predict('mean', { instances: ['fine', text] });
    expect([status, json.error]).toEqual([400, expect.stringMatching(reason)]);
  });

  test('with no tokenizer fails the load, which names the file', async () => {
    expect((await predict('noTokenizer', { instances: ['a'] })).json.error).toMatch(
      /text\.tokenizer is "tokenizer\.json"/,
    );
  });
});

describe("MiniLM, from raw text, is within 1e-4 of Python's tokenizer and runtime", () => {
  const { texts, embeddings } = JSON.parse(readFileSync(join(minilm, 'expected.json')));
  const furthest = (vectors, wanted) =>
    Math.max(
      ...wanted.flatMap((vector, row) => vector.map((value, at) => Math.abs(value - vectors[row][at]))),
    );

  test('in one call', async () => {
    expect(furthest(await predictions('minilm', texts), embeddings)).toBeLessThan(1e-4);
  });

  test('and "Hi Bob" gets the 4 rows of its tokens beside a longer text', async () => {
    const [[alone], [beside]] = [
      await predictions('states', ['Hi Bob']),
      await predictions('states', ['Hi Bob', texts[1]]),
    ];
    expect([alone.length, beside.length]).toEqual([4, 4]);
    expect(furthest(beside, alone)).toBeLessThan(1e-4);
  });

  test('as plain text bodies from many callers at once', async () => {
    const replies = await Promise.all(
      // A body cannot be empty, and a space is no token.
      texts.map((text) => predict('minilm', text || ' ', { 'content-type': 'text/plain; charset=utf-8' })),
    );
    expect(
      furthest(
        replies.map(({ json }) => json.predictions[0]),
        embeddings,
      ),
    ).toBeLessThan(1e-4);
  });

  test('in tensorlane predict', async () => {
    const file = join(scratchFolder(), 'texts.jsonl');
    writeFileSync(file, texts.map((text) => JSON.stringify({ text })).join('\n'));
    const { stdout } = await tensorlane(['predict', join(minilm, 'minilm'), file]);
    expect(
      furthest(
        stdout
          .trim()
          .split('\n')
          .map((line) => JSON.parse(line).prediction),
        embeddings,
      ),
    ).toBeLessThan(1e-4);
  });
});
