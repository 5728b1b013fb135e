import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { readTokenizer } from '../../../gpu-worker/processing/tokenizer.ts';
import { fixtures } from '../../support/python.ts';

const trained = fixtures('trained-tokenizers', 'pretrained');
const expected = JSON.parse(readFileSync(join(trained, 'expected.json')));

describe.each(['wordpiece', 'bpe', 'unigram'])('a %s tokenizer', (kind) => {
  const open = (settings) =>
    readTokenizer(
      async (path) => (path === 'tokenizer.json' ? readFileSync(join(trained, `${kind}.json`)) : undefined),
      settings,
    );

  test("gives Python's ids, truncation included", async () => {
    const { encode } = await open({});
    expect(expected.texts.map((text) => encode(text).ids)).toEqual(expected[kind].texts);
  });

  test("gives Python's ids and types for pairs", async () => {
    const { encode } = await open({ pair: true });
    expect(expected.pairs.map(([first, second]) => encode(first, second))).toEqual(expected[kind].pairs);
  });
});
