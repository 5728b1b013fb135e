import { join } from 'node:path';
import { fixtures } from './python.ts';

const VOCABULARY = ['[UNK]', 'a', 'b', 'c', 'B', '[CLS]', '[SEP]', '[PAD]', '<end>'];

/** The `tokenizer.json` of a tokenizer of whole words: `a` is 1, `b` 2, `c` 3 and `B` 4. `[PAD]` is 7. */
export function wordTokenizer(changes = {}) {
  return {
    version: '1.0',
    added_tokens: [],
    pre_tokenizer: { type: 'Whitespace' },
    model: {
      type: 'WordLevel',
      unk_token: '[UNK]',
      vocab: Object.fromEntries(VOCABULARY.map((word, id) => [word, id])),
    },
    ...changes,
  };
}

/** A change that makes `wordTokenizer` put 5 before a text, and 6 after each. */
export const FRAMED = { post_processor: { type: 'BertProcessing', cls: ['[CLS]', 5], sep: ['[SEP]', 6] } };

/** A model of `fixtures/text-models.py`, for `configuredModels`, with `wordTokenizer` and other JSON files. */
export function textModel(graph, yaml, files = {}) {
  const all = Object.entries({ 'tokenizer.json': wordTokenizer(), ...files });
  return [
    join(fixtures('text-models', 'pretrained'), graph),
    yaml,
    Object.fromEntries(
      all.map(([path, content]) => [
        `1/${path}`,
        typeof content === 'string' ? content : JSON.stringify(content),
      ]),
    ),
  ];
}

/** The `modules.json` of a sentence-transformers model with these modules after its transformer. */
export function modulesFile(...names) {
  return ['Transformer', ...names].map((name, idx) => ({
    idx,
    name: String(idx),
    path: idx === 0 ? '' : `${idx}_${name}`,
    type: `sentence_transformers.models.${name}`,
  }));
}
