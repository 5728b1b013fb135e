/** The texts on which an export is compared with its original. */
import type { TextStep } from '../../config/processing-config.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';

const MAX_PROMPTS_TRIED = 4;

const TEXTS = [
  'Angela Merkel met Satya Nadella of Microsoft in Rio de Janeiro on Tuesday.',
  '',
  'Hi',
  'The film was dull, far too long, and I would not see it again!',
  "Naïve café owners in Zürich don't sell 12,345 crêpes — or ÅNGSTRÖMS.",
  '東京は日本の首都です。 Владимир живёт в Москве. 한국어 مرحبا بالعالم',
  '🙂👍🏽 Loved 𝐢𝐭! Thanks, Maria Gonzalez 🎉 from New York',
  '  tabs\tand\nnew lines\r\n, a zero\u200bwidth space and a\u00a0hard one ',
  '[CLS] special [MASK] tokens </s> typed <unk> by a user',
  'def f(x): return x**2  # see example.com/a?b=c',
];

const STORY = [
  'The parcel left Hamburg in March, and Ingrid Olsen signed for it at the offices of Siemens a week later.',
  'Nobody knew why a telescope had been ordered.',
  'Most deliveries arrive within three days, although storms over the Atlantic can delay a ship for much longer.',
  'A cook from Lisbon made soup for the whole crew.',
  'Prices rose by four percent.',
];

/** Calls of several sizes, with texts that are padded, and one that is longer than the model reads. */
export function textTrials({ max_length = 512, pair, prompts = {} }: TextStep): NamedTensors[] {
  const long = storyOf(max_length + 40);
  const calls = [TEXTS, [TEXTS[0] as string], [storyOf(70), storyOf(45), storyOf(66)], [long]];
  const paired = (text: readonly string[]): Record<string, readonly string[]> => ({
    text,
    text_pair: text.map((own, at) => (own === long ? storyOf(max_length / 2) : TEXTS.at(-at) || '')),
  });
  const named = Object.keys(prompts).slice(0, MAX_PROMPTS_TRIED);
  const trials = [
    ...calls.map((text) => (pair === true ? paired(text) : { text })),
    ...(pair === 'optional' ? [paired(TEXTS.slice(0, 4))] : []),
    ...(named.length > 0
      ? [{ ...(pair === true ? paired(named) : { text: named }), prompt_name: named }]
      : []),
  ];
  return trials.map(
    (columns) => new Map(Object.entries(columns).map(([name, texts]) => [name, strings(texts)])),
  );
}

/** The sentences come in an order that does not soon repeat, so that a cut in another place shows. */
function storyOf(words: number): string {
  const sentences = Array.from(
    { length: words / 4 },
    (_, at) => STORY[(at + Math.floor(at / 7)) % STORY.length],
  );
  return sentences.join(' ').split(' ').slice(0, words).join(' ');
}

function strings(texts: readonly string[]): Tensor {
  return { dtype: 'string', shape: [texts.length], data: texts.map((text) => Buffer.from(text)) };
}
