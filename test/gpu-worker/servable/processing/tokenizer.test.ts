import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { LIMITS } from '../../../../contracts/limits.ts';
import { createLogger } from '../../../../gpu-worker/platform/log.ts';
import { padTexts } from '../../../../gpu-worker/servable/processing/padding.ts';
import { readTextConfig } from '../../../../gpu-worker/servable/processing/text-config.ts';
import { openTokenizer } from '../../../../gpu-worker/servable/processing/tokenizer.ts';
import { fixtures } from '../../../support/python.ts';
import { wordTokenizer } from '../../../support/text-models.ts';

const folder = fixtures('token-cases', 'pretrained');
const cases = JSON.parse(readFileSync(join(folder, 'cases.json')));
const log = createLogger({ format: 'text', level: 'silent' });
const SPECS = Object.fromEntries(['ids', 'mask', 'types'].map((name) => [name, { name, dtype: 'int32' }]));

async function open(file, settings = {}) {
  const read = async (path) => (path === 'tokenizer.json' ? Buffer.from(JSON.stringify(file)) : undefined);
  const config = await readTextConfig(settings, {}, undefined, { read, log });
  return { config, ...(await openTokenizer({ ...config, format: 'onnx' }, log)) };
}

const idsOf = async (tokenizer, text) => [...(await tokenizer.encode([[Buffer.from(text)]]))[0].ids];

let words;
beforeAll(async () => {
  words = await open(wordTokenizer(), { max_length: 4 });
});
afterAll(() => words.close());

describe.each(Object.keys(cases))("a %s tokenizer gives Python's ids, types and mask", (family) => {
  const named = cases[family].map((each) => {
    const { truncation, padding } = each.settings;
    const what = each.rows[0].length === 2 ? `pairs cut by ${truncation.strategy}` : 'texts cut';
    return [`${what} on the ${truncation.direction} and padded on the ${padding.direction}`, each];
  });

  test.each(named)('for seeded %s', async (_, { settings, rows, fields }) => {
    const file = JSON.parse(readFileSync(join(folder, family, 'tokenizer.json')));
    const { config, encode, close } = await open({ ...file, ...settings }, { pair: rows[0].length === 2 });
    const encodings = await encode(rows.map((row) => row.map((text) => Buffer.from(text)))).finally(close);

    for (const [at, encoding] of encodings.entries()) {
      const { inputs } = padTexts([encoding], config.truncation.maxLength, SPECS, config.filler);
      const ours = {
        ...Object.fromEntries([...inputs].map(([name, { data }]) => [name, [...data]])),
        truncated: encoding.fate === 'truncated',
      };
      expect([rows[at], encoding.fate === 'unfit' ? null : ours]).toEqual([rows[at], fields[at]]);
    }
    expect(encodings).toHaveLength(rows.length);
  });
});

test('words that follow a gap of any length are read', async () => {
  expect(await idsOf(words, `a${' '.repeat(500_000)}b c`)).toEqual([1, 2, 3]);
});

test('texts keep their order when there are too many for one request to the host', async () => {
  const texts = Array.from({ length: 30 }, (_, at) => Buffer.from('abc'[at % 3] + ' '.repeat(20_000)));
  expect((await words.encode(texts.map((text) => [text]))).map(({ ids }) => ids[0])).toEqual(
    texts.map((_, at) => 1 + (at % 3)),
  );
});

test('a file that makes the library panic fails its own load, and other tokenizers go on', async () => {
  const normalizer = { type: 'Precompiled', precompiled_charsmap: null };
  await expect(open(wordTokenizer({ normalizer }))).rejects.toMatchObject({
    kind: 'precondition',
    message: expect.stringMatching(/"tokenizer\.json" is not a tokenizer that can be read.*Precompiled/),
  });
  expect(await idsOf(words, 'a b')).toEqual([1, 2]);
});

test('a call past the limit of those that wait is refused as busy', async () => {
  const calls = Array.from({ length: LIMITS.queuedCalls + 10 }, () =>
    idsOf(words, 'a').catch(({ kind }) => kind),
  );
  const outcomes = await Promise.all(calls);
  expect([outcomes[LIMITS.queuedCalls - 1], outcomes.at(-1)]).toEqual([[1], 'busy']);
});

test('a text that the library refuses fails alone among the calls that travel with it', async () => {
  const tokenizer = await open(wordTokenizer({ model: { ...wordTokenizer().model, unk_token: 'absent' } }));
  const texts = ['a', 'b', 'c', 'unknown', 'a b', 'c c'];
  const outcomes = await Promise.all(texts.map((text) => idsOf(tokenizer, text).catch(({ kind }) => kind)));
  await tokenizer.close();
  expect(outcomes).toEqual([[1], [2], [3], 'invalid', [1, 2], [3, 3]]);
});
