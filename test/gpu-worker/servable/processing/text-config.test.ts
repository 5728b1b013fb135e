import { describe, expect, test } from '@jest/globals';
import { readSentenceSettings } from '../../../../gpu-worker/servable/processing/sentence-transformers.ts';
import { readTextConfig } from '../../../../gpu-worker/servable/processing/text-config.ts';
import { modulesFile, wordTokenizer } from '../../../support/text-models.ts';

async function configOf(files, settings = {}, fixedLength = undefined, warnings = []) {
  const all = { 'tokenizer.json': wordTokenizer(), ...files };
  const read = async (path) =>
    all[path] && Buffer.from(typeof all[path] === 'string' ? all[path] : JSON.stringify(all[path]));
  const log = { warn: (message) => warnings.push(message) };
  return readTextConfig(settings, await readSentenceSettings(read), fixedLength, { read, log });
}

describe('the length comes from', () => {
  const saved = {
    'tokenizer.json': wordTokenizer({ truncation: { max_length: 128, strategy: 'LongestFirst' } }),
  };
  const stated = (model_max_length) => ({ ...saved, 'tokenizer_config.json': { model_max_length } });
  const sentence = { ...stated(512), 'sentence_bert_config.json': { max_seq_length: 256 } };
  const positions = (model_type, max_position_embeddings) => ({
    'config.json': { model_type, max_position_embeddings },
  });
  const nested = {
    'modules.json': [{ ...modulesFile()[0], path: '0_Transformer' }],
    '0_Transformer/sentence_bert_config.json': { max_seq_length: 75 },
  };

  test.each([
    ['model.yaml, before any file', sentence, 300, { max_length: 300 }, undefined],
    ['sentence_bert_config.json, before the tokenizer', sentence, 256, {}, undefined],
    ["sentence_bert_config.json in the transformer's own folder", nested, 75, {}, undefined],
    ["the model's fixed length, where that is less", sentence, 64, {}, 64],
    ['tokenizer_config.json, before tokenizer.json', stated(384), 384, {}, undefined],
    [
      'config.json, where the tokenizer has no limit',
      { ...stated(1e30), ...positions('bert', 64) },
      64,
      {},
      undefined,
    ],
    [
      "config.json, where the tokenizer's limit is more",
      { ...stated(512), ...positions('bert', 64) },
      64,
      {},
      undefined,
    ],
    ["config.json, less RoBERTa's two unused positions", positions('xlm-roberta', 514), 512, {}, undefined],
    [
      "tokenizer.json, where XLNet's -1 is no limit",
      { ...stated(1e30), ...positions('xlnet', -1) },
      128,
      {},
      undefined,
    ],
    ['the default, where no file has one', {}, 512, {}, undefined],
  ])('%s', async (_, files, length, settings, fixedLength) => {
    expect((await configOf(files, settings, fixedLength)).truncation.maxLength).toBe(length);
  });
});

test.each([
  ['tokenizer_config.json', { 'tokenizer_config.json': { pad_token: '<end>' } }, 8],
  ['special_tokens_map.json', { 'special_tokens_map.json': { pad_token: { content: '<end>' } } }, 8],
  ['config.json', { 'config.json': { pad_token_id: 3 } }, 3],
  ['its usual name', { 'config.json': { pad_token_id: -1 } }, 7],
])('the padding token is found through %s', async (_, files, id) => {
  expect((await configOf(files)).filler.id).toBe(id);
});

test('the sides come from tokenizer_config.json, and model.yaml overrides them', async () => {
  const files = { 'tokenizer_config.json': { padding_side: 'left', truncation_side: 'left' } };
  const sides = (side) => ({ filler: { side }, truncation: { side } });
  expect(await configOf(files)).toMatchObject(sides('left'));
  expect(await configOf(files, { padding_side: 'right', truncation_side: 'right' })).toMatchObject(
    sides('right'),
  );
});

test("a wrong value in one of the model's files is refused by its name", async () => {
  await expect(configOf({ 'sentence_bert_config.json': { max_seq_length: 'long' } })).rejects.toThrow(
    /"sentence_bert_config.json" has "long" as max_seq_length .*expected number/,
  );
});

test("another program's config.json is passed over with a warning, since release 0.1.0 served its model", async () => {
  const warnings = [];
  expect((await configOf({ 'config.json': '// ours' }, {}, undefined, warnings)).truncation.maxLength).toBe(
    512,
  );
  expect(warnings).toEqual([expect.stringContaining('"config.json" is not JSON')]);
});
