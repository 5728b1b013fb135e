import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { fixtures } from '../../../support/python.ts';
import { eventually } from '../../../support/tensorlane.ts';
import { textModel } from '../../../support/text-models.ts';

const model = (name) => join(fixtures('processing'), 'models', name);
const picture = (name) => readFileSync(join(fixtures('processing'), 'pictures', name));
const tokenizer = readFileSync(join(fixtures('trained-tokenizers', 'pretrained'), 'wordpiece.json'));
const repository = configuredModels({
  colors: [model('colors'), 'image:\nclasses: { names: labels.txt }', { 'labels.txt': 'red\ngreen\nblue' }],
  segment: [model('segment'), 'image:\nmask:'],
  embed: [model('vectors'), 'text:\nembedding:', { '1/tokenizer.json': tokenizer }],
  ids: textModel('echo', 'text: { max_length: 4 }'),
  unbatched: textModel('echo', 'text:\nbatching: { enabled: false }'),
});

let dev;
beforeAll(async () => {
  dev = await startDev(['--models', repository]);
});

const live = async (name, instances) =>
  (await dev.call(`/v1/models/${name}:predict`, { instances })).json.predictions;
const base64 = (name) => ({ b64: picture(name).toString('base64') });
const read = async (key) => (await dev.bucket.get(key)).Body.transformToString();
const linesOf = (text) =>
  text
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

/** Drops a file, and gives the text of its results. */
async function score(path, content) {
  await dev.bucket.put(`batch/in/${path}`, content);
  await eventually(async () => (await dev.bucket.getJson(`batch/out/${path}.job.json`)).state !== 'running');
  return read(`batch/out/${path}.out`);
}

test.each(['colors', 'segment'])('a picture dropped for %s gets the answer of a live call', async (name) => {
  const [{ prediction }] = linesOf(await score(`${name}/flag.png`, picture('flag.png')));
  expect([prediction]).toEqual(await live(name, [base64('flag.png')]));
});

test('a record that is no picture fails alone', async () => {
  const records = [base64('blue.png'), { b64: 'AAAA' }, base64('green.png')];
  const results = linesOf(
    await score('colors/some.jsonl', records.map((image) => JSON.stringify({ image })).join('\n')),
  );
  expect(results.map(({ record, prediction }) => [record, prediction.classes[0]])).toEqual([
    [0, 'blue'],
    [2, 'green'],
  ]);
  expect(linesOf(await read('batch/out/colors/some.jsonl.errors.jsonl'))).toMatchObject([
    { record: 1, error: expect.stringContaining('not a JPEG') },
  ]);
});

const TEXTS = ['Most orders arrive within three days, and returns are free.', '12345', 'Naïve café 東京'];

test.each([
  ['texts.jsonl', TEXTS.map((text) => JSON.stringify({ text })).join('\n')],
  ['texts.txt', TEXTS.join('\n')],
])('the texts of %s get the embeddings of a live call', async (file, content) => {
  const results = linesOf(await score(`embed/${file}`, content));
  expect(results.map(({ prediction }) => prediction)).toEqual(await live('embed', TEXTS));
});

test('the texts of a CSV file get the embeddings of a live call', async () => {
  const results = await score(
    'embed/texts.csv',
    `id,text\n${TEXTS.map((text, at) => `t${at},"${text}"\n`).join('')}`,
  );
  const numbers = results
    .trim()
    .split(/\r?\n/)
    .slice(1)
    .map((row) =>
      row
        .replace(/^t\d,/, '')
        .match(/[\d.e-]+/g)
        .map(Number),
    );
  expect(numbers).toEqual(await live('embed', TEXTS));
});

const UNEVEN = ['a', 'b c a', 'c', 'a b c a b', 'b b'];
const UNEVEN_IDS = [[1], [2, 3, 1], [3], [1, 2, 3, 1], [2, 2]];

test.each([
  ['uneven.jsonl', UNEVEN.map((text) => JSON.stringify(text)).join('\n')],
  ['uneven.txt', UNEVEN.join('\r\n')],
])(
  'each text of %s, saved with a byte order mark, gets the rows that it gets alone',
  async (file, content) => {
    const results = linesOf(await score(`ids/${file}`, `\ufeff${content}`));
    expect(results.map(({ prediction }) => prediction)).toEqual(UNEVEN_IDS);
  },
);

test('each text of a CSV file gets the rows that it gets alone', async () => {
  const results = await score('ids/uneven.csv', `\ufefftext\n${UNEVEN.join('\n')}`);
  expect(results.match(/\[.*\]/g).map((cell) => JSON.parse(cell))).toEqual(UNEVEN_IDS);
});

test('a request that is scored as one record keeps every text, filled with zeros as a whole tensor is', async () => {
  const results = linesOf(await score('unbatched/request.json', '{"inputs": ["a b", "c"]}'));
  expect(results.map(({ prediction }) => prediction)).toEqual([
    [
      [1, 2],
      [3, 0],
    ],
  ]);
});
