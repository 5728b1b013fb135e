import { describe, expect, test } from '@jest/globals';
import {
  isCausalLanguageModel,
  planCache,
  readShape,
  whyTooLarge,
} from '../../../../gpu-worker/backends/generation/fit.ts';
import { detectModel } from '../../../../gpu-worker/backends/load-model.ts';

const GiB = 2 ** 30;
const LLAMA_8B = {
  architectures: ['LlamaForCausalLM'],
  torch_dtype: 'bfloat16',
  ...{ num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, hidden_size: 4096 },
  max_position_embeddings: 131_072,
};
const listing = (sizes) => Object.entries(sizes).map(([path, sizeBytes]) => ({ path, sizeBytes }));

test.each([
  [LLAMA_8B, { valuesPerToken: 2 * 32 * 8 * 128, trainedTokens: 131_072, storedValueBytes: 2 }],
  [
    { n_layer: 12, n_head: 12, n_embd: 768, n_positions: 1024 },
    { valuesPerToken: 2 * 12 * 768, trainedTokens: 1024, storedValueBytes: 4 },
  ],
])('config.json gives the size of the cache', (config, shape) => {
  expect(readShape(config)).toEqual(shape);
});

test.each([
  [LLAMA_8B, true],
  [{ architectures: ['GPT2LMHeadModel'] }, true],
  [{ architectures: ['T5ForConditionalGeneration'] }, false],
  [{ architectures: 'LlamaForCausalLM' }, false],
  [null, false],
])('%j is a causal language model: %s', (config, expected) => {
  expect(isCausalLanguageModel(config)).toBe(expected);
});

describe('a cache that is split among sequences', () => {
  // A GiB holds 8,192 tokens.
  const model = { fixedBytes: 4 * GiB, tokenBytes: 2 ** 17, trainedTokens: 32_768 };
  const plan = (preferred, most, settings?) =>
    planCache(
      model,
      { preferredBytes: preferred * GiB, maxBytes: most * GiB },
      { usualSequences: 8, isSplit: true },
      settings,
    );

  test.each([
    ['takes no more than the trained context needs', [100, 200], 8, 32_768, 36],
    ['shortens the context to leave room for the next version', [12, 24], 8, 8192, 12],
    ['gives up that room before a useful context', [5, 24], 8, 4096, 8],
    ['then gives up sequences', [2, 5], 2, 4096, 5],
    ['keeps a stated context, with fewer sequences', [8, 16, { contextTokens: 16_384 }], 2, 16_384, 8],
    ['keeps stated sequences, with a shorter context', [8, 16, { maxSequences: 16 }], 16, 2048, 8],
    ['asks for more than there is when the least does not fit', [2, 4], 1, 2048, 4.25],
  ])('%s', (_rule, room, maxSequences, contextTokens, gib) => {
    expect(plan(...room)).toMatchObject({ maxSequences, contextTokens, bytes: gib * GiB });
  });

  test('but a shared one gives its whole length to any sequence', () => {
    const room = { preferredBytes: 6 * GiB, maxBytes: 6 * GiB };
    expect(planCache(model, room, { usualSequences: 128, isSplit: false })).toMatchObject({
      maxSequences: 128,
      contextTokens: 16_384,
      bytes: 6 * GiB,
    });
  });
});

describe('at push', () => {
  const safetensors = (bytes, config = LLAMA_8B) => ({
    files: listing({ 'model.safetensors': bytes }),
    config,
  });

  test.each([
    [
      safetensors(16e9),
      ['g6.xlarge', 'g4dn.xlarge'],
      /needs at least 18.4 GB of GPU memory, and g4dn.xlarge has 14.5 GB.*fit g6.xlarge/,
    ],
    [safetensors(30e9), ['g5.xlarge'], /would fit g6e.xlarge/],
    [safetensors(141e9), ['g6e.xlarge'], /fits no instance type/],
    [safetensors(16e9), ['c6i.xlarge'], /GB of memory, and c6i.xlarge has 7.7 GB.*fit r6i.xlarge/],
    [
      { files: listing({ 'a-00001-of-00002.gguf': 9e9, 'a-00002-of-00002.gguf': 9e9 }) },
      ['g4dn.xlarge'],
      /fit g6.xlarge/,
    ],
  ])('a model that is too large is told the type that would hold it', (model, types, message) => {
    expect(whyTooLarge(model, types)).toMatch(message);
  });

  test.each([
    ['that fits', safetensors(16e9), 'g6.xlarge'],
    [
      'in float32, which a GPU halves',
      safetensors(20e9, { ...LLAMA_8B, torch_dtype: 'float32' }),
      'g4dn.xlarge',
    ],
    [
      'with its weights twice',
      { ...safetensors(0), files: listing({ 'model.safetensors': 9e9, 'consolidated.safetensors': 9e9 }) },
      'g4dn.xlarge',
    ],
    ['that is no generator', safetensors(99e9, { architectures: ['BertModel'] }), 'g4dn.xlarge'],
    ['for a type of unknown size', safetensors(99e9), 'g9.xlarge'],
  ])('a model %s is let through', (_what, model, type) => {
    expect(whyTooLarge(model, [type])).toBeUndefined();
  });
});

test('a GGUF model is all its parts, and no other weights', () => {
  const parts = { 'a-00001-of-00002.gguf': 10, 'a-00002-of-00002.gguf': 20, 'chat.jinja': 1 };
  const { backend, path, files } = detectModel(listing({ ...parts, 'mmproj-a.gguf': 5 }));
  expect({ backend, path, files }).toEqual({
    backend: 'gguf',
    path: 'a-00001-of-00002.gguf',
    files: listing(parts),
  });
});
