/** Served models that follow their own files. Expected values are arithmetic on the ids of `wordTokenizer`. */
import { beforeAll, describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { serve } from '../../../support/tensorlane.ts';
import { FRAMED, modulesFile, textModel, wordTokenizer } from '../../../support/text-models.ts';

const EMBED = 'text:\nembedding:';
const pooled = (pooling, files = {}, yaml = EMBED) =>
  textModel('vectors', yaml, {
    'modules.json': modulesFile('Pooling'),
    '1_Pooling/config.json': pooling,
    ...files,
  });
const prompts = { prompts: { query: 'c c ', passage: 'b ' }, default_prompt_name: 'query' };
const prompted = { 'config_sentence_transformers.json': prompts };
const cased = { type: 'BertNormalizer', clean_text: true, handle_chinese_chars: true, lowercase: false };
const CLS = { pooling_mode_cls_token: true, pooling_mode_mean_tokens: false };

const repository = configuredModels({
  sentenceLength: [packagePath('test/fixtures/text/sentence-length')],
  decomposed: [packagePath('test/fixtures/text/decomposed-text')],
  lowered: textModel('echo', 'text:', { 'sentence_bert_config.json': { do_lower_case: true } }),
  loweredByBert: textModel('echo', 'text:', {
    'tokenizer.json': wordTokenizer({ normalizer: cased }),
    'tokenizer_config.json': { do_lower_case: true },
  }),
  prompted: textModel('echo', 'text:', prompted),
  unprompted: textModel('echo', 'text: { prompt: "" }', prompted),
  noDefaultPrompt: textModel('echo', 'text:', {
    'config_sentence_transformers.json': { ...prompts, default_prompt_name: null },
  }),
  leftPadded: textModel('fixed', 'text:', {
    'tokenizer_config.json': { padding_side: 'left', pad_token: '<end>' },
  }),
  reranker: textModel('echo', 'text: { pair: true, max_length: 8, truncation: only_second }', {
    'tokenizer.json': wordTokenizer(FRAMED),
  }),
  cls: pooled(CLS),
  last: pooled({ pooling_mode: 'lasttoken' }),
  weighted: pooled({ pooling_mode_weightedmean_tokens: true }),
  root: pooled({ pooling_mode: ['mean_sqrt_len_tokens'] }),
  normalized: pooled({ pooling_mode: 'max' }, { 'modules.json': modulesFile('Pooling', 'Normalize') }),
  overridden: pooled(CLS, {}, 'text:\nembedding: { pooling: [max, cls], dimensions: 3 }'),
  promptless: pooled({ include_prompt: false }, { ...prompted, 'tokenizer.json': wordTokenizer(FRAMED) }),
  resized: pooled(
    { pooling_mode: ['cls', 'max'] },
    {
      'modules.json': modulesFile('Pooling', 'Dense'),
      'config_sentence_transformers.json': { truncate_dim: 1 },
    },
  ),
});

let server;
beforeAll(async () => {
  server = await serve([repository]);
});
const predict = async (name, instances) =>
  (await server.call(`/v1/models/${name}:predict`, { instances })).json;
const predictions = async (name, instances) => {
  const { predictions, error } = await predict(name, instances);
  return predictions ?? error;
};

test("sentence_bert_config.json's length goes before tokenizer.json's", async () => {
  expect(await predictions('sentenceLength', ['a a a a b b b b b b'])).toEqual([[1, 1, 1, 1, 2, 2, 2, 2]]);
});

test("decomposed text and a leading U+FEFF get Python's ids", async () => {
  expect(await predictions('decomposed', ['\u1100\u1161', '\uff76\uff9e', '\ufeffa'])).toEqual([
    [1, 3, 4],
    [1, 6, 7],
    [1, 0, 8],
  ]);
});

test('the byte order mark of a text file that is sent as the body is no part of its text', async () => {
  const { json } = await server.call('/v1/models/decomposed:predict', '\ufeffa', {
    'content-type': 'text/plain',
  });
  expect(json.predictions).toEqual([[1, 8]]);
});

test.each([
  ["sentence_bert_config.json's do_lower_case lowers a text", 'lowered', [1, 2]],
  ["tokenizer_config.json's do_lower_case lowers a text", 'loweredByBert', [1, 2]],
  ['the default prompt goes before a text', 'prompted', [3, 3, 1, 4]],
  ["model.yaml's prompt replaces the default one", 'unprompted', [1, 4]],
  ['a prompt that is not the default is not used', 'noDefaultPrompt', [1, 4]],
])('%s', async (_, name, ids) => {
  expect(await predictions(name, ['a B'])).toEqual([ids]);
});

test("a model of one length is padded on the tokenizer's side, with its token", async () => {
  expect(await predictions('leftPadded', ['a b'])).toEqual([
    { ids: [8, 8, 8, 8, 1, 2], mask: [0, 0, 0, 0, 1, 1] },
  ]);
});

describe('a model that takes pairs', () => {
  test('cuts the text that its strategy names', async () => {
    expect(await predictions('reranker', [{ text: 'a a a a', text_pair: 'b c c' }])).toEqual([
      [5, 1, 1, 1, 1, 6, 2, 6],
    ]);
  });

  test('refuses a pair that its strategy cannot cut to fit, and says which', async () => {
    const pairs = ['a', 'a a a a a a'].map((text) => ({ text, text_pair: 'b' }));
    expect(await predictions('reranker', pairs)).toMatch(
      /^Instance 1 cannot be cut .* 8 tokens by only_second/,
    );
  });

  test('tells a caller who sends lists of two about text and text_pair', async () => {
    const error = await predictions('reranker', [['q', 'p']]);
    expect(error).toMatch(/"text".*"text_pair"/);
    expect(error).not.toContain('input_ids');
  });
});

describe('an embedding', () => {
  const near = (vector) => vector.map((value) => expect.closeTo(value, 5));

  test.each([
    ["is its first token's, by the older flags", 'cls', [2, 1]],
    ["is its last token's, by pooling_mode", 'last', [1, 1]],
    ['is a mean weighted by position', 'weighted', [(2 * 1 + 3 * 2 + 1 * 3) / 6, 1]],
    ['is a sum over the root of the length', 'root', [6 / Math.sqrt(3), 3 / Math.sqrt(3)]],
    ['has length 1 where modules.json has Normalize', 'normalized', [3 / Math.sqrt(10), 1 / Math.sqrt(10)]],
    ['is pooled and shortened as model.yaml says, before any file', 'overridden', [3, 1, 2]],
    [
      'leaves out the prompt and what precedes it, if the pooling does',
      'promptless',
      [(2 + 3 + 1 + 6) / 4, 1],
    ],
  ])('%s', async (_, name, vector) => {
    expect((await predictions(name, ['b c a', 'a a a a a']))[0]).toEqual(near(vector));
  });

  test('keeps the size that release 0.1.0 gave it, and the log says what is ignored', async () => {
    expect(await predictions('resized', ['b c a'])).toEqual([[2, 1]]);
    const lines = (server.output.stdout + server.output.stderr).split('\n');
    expect(lines.filter((line) => line.includes('resized version 1: '))).toEqual([
      expect.stringContaining('set embedding.dimensions to 1'),
      expect.stringContaining('modules.json lists Dense'),
      expect.stringContaining('set embedding.pooling to [cls, max]'),
    ]);
    const [{ status }] = (await server.call('/v1/models/resized')).json.model_version_status;
    expect(status.error_message).toMatch(/truncate_dim is ignored.*lists Dense.*poolings are ignored/);
  });
});
