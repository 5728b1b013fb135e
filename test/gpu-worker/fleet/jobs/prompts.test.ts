/** Files of prompts and files in OpenAI's batch format, in the drop folder and in `predict`, on a real engine. */
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { parquetReadObjects } from 'hyparquet';
import { parquetWriteBuffer } from 'hyparquet-writer';
import { pino } from 'pino';
import { joinEvents } from '../../../../gpu-worker/backends/generation/request.ts';
import { openModel } from '../../../../gpu-worker/repository/open-model.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { dropFolder, jsonLines, parseLines, upTo } from '../../../support/jobs.ts';
import { languageModel } from '../../../support/language-model.ts';
import { eventually, scratchFolder, tensorlane } from '../../../support/tensorlane.ts';
import { textModel } from '../../../support/text-models.ts';

const { gguf, answers } = await languageModel();
const SETTINGS = `
load: { threads: 1 }
generation: { context_tokens: 1024, max_sequences: 3 }
defaults: { raw: true, temperature: 0, max_tokens: 2 }`;
const smol = scratchFolder();
symlinkSync(gguf, join(smol, 'model.gguf'));
writeFileSync(join(smol, 'model.yaml'), SETTINGS);

// A token's vector is [id, 1]. "a" is 1, "b" 2 and "c" 3.
const encoders = configuredModels({
  vectors: textModel('vectors', 'text:\nembedding: { normalize: false }'),
});
const dev = await startDev(['--models', encoders]);
await dev.upload(smol, 'models/smol/1');
await eventually(async () => (await dev.call('/v2/models/smol/ready')).status === 200, 400_000);
const folder = dropFolder(dev.bucket);

/** The model goes on with the next number. */
const countTo = (last) => `${last - 2}, ${last - 1}, ${last},`;

test('JSON Lines are answered in order, each with its own settings, and a bad row fails alone', async () => {
  const job = await folder.run(
    'smol/a.jsonl',
    jsonLines([
      { id: 'long', prompt: countTo(3), max_tokens: 9 },
      { id: 'too long', prompt: '7'.repeat(1024) },
      { id: 'short', prompt: countTo(5), topic: 'numbers' },
      { id: 'hot', prompt: countTo(5), temperature: 9 },
      countTo(7),
    ]),
  );
  expect(job).toMatchObject({
    state: 'succeeded',
    firstError: expect.stringContaining('maximum context length'),
  });
  expect(parseLines(await folder.results('smol/a.jsonl'))).toMatchObject([
    {
      record: 0,
      id: 'long',
      prediction: { text: ' 4, 5, 6,', finish_reason: 'length', completion_tokens: 9 },
    },
    { record: 2, id: 'short', extra: { topic: 'numbers' }, prediction: { text: ' 6' } },
    { record: 4, prediction: { text: ' 8', prompt_tokens: 8 } },
  ]);
  expect(parseLines(await folder.errors('smol/a.jsonl'))).toMatchObject([
    { id: 'too long' },
    { id: 'hot', error: 'temperature is 9, but must be from 0 to 2.' },
  ]);
});

test('a table gives a table, and an empty cell takes the default', async () => {
  await folder.run('smol/a.csv', `id,question,max_tokens\nx,"${countTo(3)}",3\ny,"${countTo(4)}",\n`);
  expect(await folder.results('smol/a.csv')).toBe(
    'id,text,finish_reason,prompt_tokens,completion_tokens\nx," 4,",length,8,3\ny, 5,length,8,2\n',
  );
});

test('Parquet gives Parquet', async () => {
  const columnData = [{ name: 'prompt', data: [countTo(3), countTo(4)], type: 'STRING' }];
  await folder.run('smol/a.parquet', Buffer.from(parquetWriteBuffer({ columnData })));
  const bytes = await (await dev.bucket.get('batch/out/smol/a.parquet.out')).Body.transformToByteArray();
  const rows = await parquetReadObjects({ file: new Uint8Array(bytes).buffer });
  expect(rows.map(({ text }) => text)).toEqual([' 4', ' 5']);
});

const line = (custom_id, url, body) => ({ custom_id, method: 'POST', url, body });

test("OpenAI's batch format is answered in OpenAI's, with its failures in the errors file", async () => {
  const [{ prompt }] = answers.chats;
  const greedy = { model: 'gpt-4o', temperature: 0, max_tokens: 2 };
  const lines = jsonLines([
    line('chat', '/v1/chat/completions', { ...greedy, messages: [{ role: 'user', content: prompt }] }),
    line('long', '/v1/completions', { ...greedy, prompt: '7'.repeat(1024) }),
    line('text', '/v1/completions', { ...greedy, prompt: countTo(3) }),
  ]);
  const job = await folder.run('smol/openai.jsonl', `{"custom_id": "cut\n${lines}`);
  expect(job).toMatchObject({
    state: 'succeeded',
    firstError: expect.stringContaining('The line is not JSON'),
    notes: [expect.stringContaining('whatever "model"')],
  });
  const answered = (custom_id, choice) => ({
    id: expect.stringMatching(/^batch_req_/),
    custom_id,
    response: {
      status_code: 200,
      request_id: expect.any(String),
      body: expect.objectContaining({ model: 'smol', choices: [expect.objectContaining(choice)] }),
    },
    error: null,
  });
  expect(parseLines(await folder.results('smol/openai.jsonl'))).toEqual([
    answered('chat', { message: expect.objectContaining({ content: 'The capital' }) }),
    answered('text', { text: ' 4' }),
  ]);
  expect(parseLines(await folder.errors('smol/openai.jsonl'))).toMatchObject([
    { line: 1, custom_id: null, response: null, error: { code: 'invalid_request' } },
    {
      line: 3,
      custom_id: 'long',
      response: { status_code: 400, body: { error: { code: 'context_length_exceeded' } } },
    },
  ]);
});

test("an encoder answers that format's lines for embeddings, and refuses those for a chat", async () => {
  const lines = [
    line('1', '/v1/embeddings', { input: ['a b', 'c'] }),
    line('2', '/v1/chat/completions', { messages: [] }),
  ];
  await folder.run('vectors/a.jsonl', jsonLines(lines));
  expect(parseLines(await folder.results('vectors/a.jsonl'))).toMatchObject([
    { custom_id: '1', response: { body: { data: [{ embedding: [1.5, 1] }, { embedding: [3, 1] }] } } },
  ]);
  expect(parseLines(await folder.errors('vectors/a.jsonl'))).toMatchObject([
    { custom_id: '2', response: { status_code: 400 } },
  ]);
});

test('a queued request is answered', async () => {
  const body = { model: 'smol', prompt: countTo(3), temperature: 0, max_tokens: 2 };
  const queued = await dev.call('/v1/completions', body, { prefer: 'respond-async' });
  expect(queued.status).toBe(202);
  const result = await eventually(async () => {
    const reply = await dev.call(new URL(queued.headers.get('location'), dev.url).pathname);
    return reply.status !== 202 && reply;
  });
  expect(result.json.choices[0].text).toBe(' 4');
});

test('predict scores lines of text, and lines that are chats', async () => {
  const data = scratchFolder();
  const messages = [{ role: 'user', content: answers.chats[0].prompt }];
  writeFileSync(join(data, 'chats.jsonl'), jsonLines([{ id: 7, messages, temperature: 0, max_tokens: 2 }]));
  writeFileSync(join(data, 'lines.txt'), `${countTo(3)}\n${countTo(6)}\n`);
  const { code, stdout } = await tensorlane(['predict', smol, data]);
  expect(parseLines(stdout)).toMatchObject([
    { custom_id: 7, response: { body: { choices: [{ message: { content: 'The capital' } }] } } },
    { prediction: { text: ' 4' } },
    { prediction: { text: ' 7' } },
  ]);
  expect(code).toBe(0);
});

test("a job's answers give way to a live request, and survive that and a crash of the engine", async () => {
  const lines = [];
  const servable = await openModel(smol, { log: pino({}, { write: (text) => lines.push(text) }) });
  try {
    const ended = [];
    async function write(priority, maxTokens) {
      const request = { prompt: countTo(3), temperature: 0, maxTokens, priority };
      const { text } = await joinEvents(servable.generate(request, new AbortController().signal));
      ended.push(priority);
      return text;
    }
    // They take all three sequences. The live request has far less to write, and would otherwise still end after one.
    const job = Promise.all(upTo(3).map(() => write('background', 44)));
    await setImmediate();
    expect(await write('live', 2)).toBe(' 4');
    process.kill(Number(/\(process (\d+)\)/.exec(lines.join(''))[1]), 'SIGKILL');
    expect(await job).toEqual(upTo(3).map(() => ` ${upTo(13, 4).join(', ')}`.slice(0, 44)));
    expect(ended[0]).toBe('live');
  } finally {
    await servable.close();
  }
}, 400_000);
