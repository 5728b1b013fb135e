import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { openModel } from '../../../../gpu-worker/repository/open-model.ts';
import { chooseSignature } from '../../../../gpu-worker/servable/call.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { expectClose, recordingLog, toLists, toTensor } from '../../../support/loaded-models.ts';
import { fixtures } from '../../../support/python.ts';
import { FRAMED, textModel, wordTokenizer } from '../../../support/text-models.ts';
import { torchPython } from '../../../support/torch-python.ts';

const tiny = fixtures('export-models', await torchPython());
const expected = JSON.parse(readFileSync(join(tiny, 'expected.json'), 'utf8'));
const framed = { 'tokenizer.json': wordTokenizer(FRAMED) };

const opened = [];
afterAll(() => Promise.all(opened.map((servable) => servable.close())));

/** Gives a function from columns of texts to the outputs as lists. */
async function open(model) {
  const servable = await openModel(join(configuredModels({ m: model }), 'm'), { log: recordingLog() });
  opened.push(servable);
  return async (columns, outputs) => {
    const inputs = new Map(Object.entries(columns).map(([name, texts]) => [name, toTensor('string', texts)]));
    const answer = await servable.infer({ signature: chooseSignature(servable), inputs, outputs });
    return Object.fromEntries([...answer].map(([name, tensor]) => [name, toLists(tensor)]));
  };
}

describe('entities', () => {
  test.each(Object.keys(expected.tagger))(
    "with aggregation %s they are the pipeline's, in every window",
    async (aggregation) => {
      const call = await open([join(tiny, 'tagger'), `text:\nentities: {aggregation: ${aggregation}}`]);
      const wanted = expected.tagger[aggregation];
      const { entities } = await call({ text: expected.texts.slice(0, wanted.length) });
      expect(wanted.flat().length).toBeGreaterThan(5);
      expectClose(
        entities.map((json) => JSON.parse(json)),
        wanted,
      );
    },
  );

  test.each([
    ['entities:', 'needs the text'],
    ['text: {prompt: "a "}\nentities:', 'Remove text.pair, text.prompt'],
    ['text:\nentities: {names: [O, PER]}', 'for its 2 names'],
    ['text:\nscore:', 'score needs one number a row'],
  ])('%j fails the load', async (yaml, problem) => {
    await expect(open([join(tiny, 'tagger'), yaml])).rejects.toThrow(problem);
  });
});

test('a score is one number for a pair, after its activation', async () => {
  const call = await open(textModel('careless', 'text: {pair: true}\nscore: {activation: sigmoid}'));
  // The model gives the mean of the ids.
  expectClose(await call({ text: ['a'], text_pair: ['c'] }), { score: [1 / (1 + Math.exp(-2))] });
});

test('an optional pair may be missing, or empty for some instances', async () => {
  const call = await open(textModel('echo', 'text: {pair: optional}', framed));
  expect(await call({ text: ['a'] })).toEqual({ ids: [[5, 1, 6].map(BigInt)] });
  const { token_count } = await call({ text: ['a', 'a'], text_pair: ['', 'b c'] }, ['ids', 'token_count']);
  expect(token_count).toEqual([3, 6]);
});

test('each instance may name its prompt, and an unknown name is refused', async () => {
  const call = await open(textModel('echo', 'text: {prompt: "b ", prompts: {query: "c "}}'));
  const { ids } = await call({ text: ['a', 'a'], prompt_name: ['query', ''] });
  expect(ids).toEqual([
    [3n, 1n],
    [2n, 1n],
  ]);
  await expect(call({ text: ['a'], prompt_name: ['passage'] })).rejects.toThrow('prompts are "query"');
});

test('token counts have the special tokens, and neither padding nor what was cut, and come only when named', async () => {
  const call = await open(textModel('vectors', 'text: {max_length: 6}\nembedding:', framed));
  const text = ['a', 'a b c a b c a b c', ''];
  expect(Object.keys(await call({ text }))).toEqual(['embedding']);
  expect((await call({ text }, ['embedding', 'token_count'])).token_count).toEqual([3, 6, 2]);
});
