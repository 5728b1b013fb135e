/** Real models behind one `dev` and its proxy. What they must answer comes from the libraries that they came from. */
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, jest, test } from '@jest/globals';
import OpenAI, { toFile } from 'openai';
import { TensorlaneClient } from '../../../../client/index.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import { firstCallSnippet, sdkSnippets } from '../../../../contracts/openapi/openai-snippets.ts';
import { startDev } from '../../../support/dev.ts';
import { hubFolder } from '../../../support/hub.ts';
import { languageModel } from '../../../support/language-model.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { pythonCases } from '../../../support/python-cases.ts';
import {
  expectSameAnswers,
  hostedRepositories,
  SMALL_REPOSITORIES,
  taskAnswers,
} from '../../../support/task-answers.ts';
import { scratchFolder, startTensorlane } from '../../../support/tensorlane.ts';

// The first call waits for a worker to start, and for four models to load.
jest.setTimeout(600_000);

const { 'text-ranking': RANKER, 'automatic-speech-recognition': WHISPER } = SMALL_REPOSITORIES;
const [ranking, speech] = [await taskAnswers(RANKER), await taskAnswers(WHISPER)];
const { gguf, answers, python } = await languageModel();
const minilm = fixtures('minilm', 'pretrained');
const { texts, embeddings } = JSON.parse(readFileSync(join(minilm, 'expected.json')));
const [chat] = answers.chats;
const question = {
  messages: [{ role: 'user', content: chat.prompt }],
  temperature: 0,
  max_tokens: answers.max_tokens,
};
const recording = join(speech.folder, 'speech.wav');
const spoken = speech.predictions[0].text.trim();

const models = hostedRepositories({ ranker: [await hubFolder(RANKER)], whisper: [await hubFolder(WHISPER)] });
cpSync(join(minilm, 'minilm'), join(models, 'minilm'), { recursive: true });
writeFileSync(
  join(models, 'minilm/model.yaml'),
  'text:\nembedding:\nsource: hf://sentence-transformers/all-MiniLM-L6-v2',
);
mkdirSync(join(models, 'smol/1'), { recursive: true });
cpSync(gguf, join(models, 'smol/1/model.gguf'));
writeFileSync(join(models, 'smol/model.yaml'), 'generation: { context_tokens: 512, max_sequences: 2 }');

const dev = await startDev(['--asleep', '--no-cpu-lane', '--models', models], {
  env: { TENSORLANE_PYTHON: python },
});
const proxy = await startTensorlane(['proxy', '--port', '0'], /Ready: (\S+) leads/, { env: dev.env });
const proxyUrl = proxy.match[1];

describe('in Python', () => {
  pythonCases('openai', packagePath('test/gpu-worker/protocols/openai/sdk-cases.py'), () => {
    const file = join(scratchFolder(), 'expected.json');
    const transcript = speech.predictions[0];
    writeFileSync(
      file,
      JSON.stringify({ ...answers, chat, texts, embeddings, speech: recording, transcript }),
    );
    return [dev.url, proxyUrl, file];
  });

  test('the first of those calls had to wait for the worker', () => {
    expect(proxy.log()).toContain('A request waits for a worker');
  });
});

describe('in Node', () => {
  const [direct, proxied] = [dev.url, proxyUrl].map(
    (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 }),
  );
  const client = new TensorlaneClient({ url: dev.url });

  test('embeddings come as base64', async () => {
    const { data } = await direct.embeddings.create({ model: 'minilm', input: texts });
    expectSameAnswers(
      data.map(({ embedding }) => [...embedding]),
      embeddings,
    );
  });

  test('a chat streams, to the SDK and to the typed client', async () => {
    const streams = [
      await proxied.chat.completions.create({ model: 'smol', ...question, stream: true }),
      client.chatStream('smol', question),
    ];
    for (const stream of streams) {
      let text = '';
      for await (const { choices } of stream) text += choices[0].delta.content ?? '';
      expect(text).toBe(chat.text);
    }
  });

  test('errors are typed', async () => {
    const ask = (model, content) =>
      direct.chat.completions.create({ model, messages: [{ role: 'user', content }] });
    await expect(ask('gpt-4o', 'Hi')).rejects.toBeInstanceOf(OpenAI.NotFoundError);
    const tooLong = await ask('smol', 'word '.repeat(2000)).catch((error) => error);
    expect([tooLong instanceof OpenAI.BadRequestError, tooLong.code]).toEqual([
      true,
      'context_length_exceeded',
    ]);
  });

  test("documents get CrossEncoder's scores", async () => {
    const { instances, predictions } = ranking;
    const results = await client.rerank(
      'ranker',
      instances[0].text,
      instances.map(({ text_pair }) => text_pair),
    );
    const wanted = predictions.map((relevance_score, index) => ({ index, relevance_score }));
    expectSameAnswers(
      results.map(({ index, relevance_score }) => ({ index, relevance_score })),
      wanted.sort((a, b) => b.relevance_score - a.relevance_score),
      0.01,
    );
  });

  test('a recording too large for the gateway goes by upload, from the proxy and from the typed client', async () => {
    // A reader of WAV passes over a chunk that it does not know.
    const [wav, junk] = [readFileSync(recording), Buffer.alloc(8 + 2 ** 22)];
    junk.write('JUNK');
    junk.writeUInt32LE(2 ** 22, 4);
    const large = Buffer.concat([wav, junk]);
    large.writeUInt32LE(large.length - 8, 4);
    const request = { model: 'whisper', file: await toFile(large, 'large.wav') };
    await expect(direct.audio.transcriptions.create(request)).rejects.toMatchObject({ status: 413 });
    expect((await proxied.audio.transcriptions.create(request)).text).toBe(spoken);
    expect((await client.transcribe('whisper', large, { language: 'en' })).text).toBe(spoken);
  });
});

describe('the code that is shown', () => {
  const run = async (...command) => {
    const env = { ...process.env, TENSORLANE_TOKEN: 'unused' };
    return (
      await promisify(execFile)(command[0], command.slice(1), { cwd: packagePath(), env })
    ).stdout.trim();
  };

  test("after a push is Python that calls the model's usual route", async () => {
    const docs = (await dev.call('/docs/models/minilm')).json;
    const [, code] = /:\n\n(.*)/s.exec(firstCallSnippet(docs, { baseUrl: dev.url, auth: 'token' }));
    expect(JSON.parse(await run(pythonProgram('openai'), '-c', code))).toHaveLength(384);
  });

  test('streams a chat in Python and TypeScript, and sends a recording with curl', async () => {
    const body = { model: 'smol', ...question, stream: true };
    const { python: code, typeScript } = sdkSnippets({ baseUrl: dev.url, route: 'chat', body });
    expect(await run(pythonProgram('openai'), '-c', code)).toBe(chat.text);
    expect(await run(process.execPath, '--input-type=module', '-e', typeScript)).toBe(chat.text);
    const { curl } = sdkSnippets({
      baseUrl: dev.url,
      route: 'transcriptions',
      body: { model: 'whisper' },
      file: recording,
    });
    expect(JSON.parse(await run('sh', '-c', curl)).text).toBe(spoken);
  });
});
