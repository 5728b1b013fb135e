/** The backend contract for text generators, as callers meet it: through `dev`'s gateway, and through the proxy. */
import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { buildSync } from 'esbuild';
import { packagePath } from '../../../contracts/installation.ts';
import { forPrograms } from '../../../scripts/build/options.ts';
import { startDev } from '../../support/dev.ts';
import { call, eventually, scratchFolder, startTensorlane } from '../../support/tensorlane.ts';

/** A copy of the package, whose serving process has the counting backend too. */
function packageWithGenerator() {
  const root = scratchFolder();
  for (const name of ['package.json', 'dist'])
    cpSync(packagePath(name), join(root, name), { recursive: true });
  symlinkSync(packagePath('node_modules'), join(root, 'node_modules'));
  const contents = `
    import { BACKENDS } from './gpu-worker/backends/registry.ts';
    import { countingBackend } from './test/gpu-worker/backends/counting-backend.ts';
    BACKENDS.push(countingBackend);
    await import('./gpu-worker/app/serving.main.ts');`;
  const stdin = { contents, resolveDir: packagePath() };
  const [{ contents: bundle }] = buildSync({
    ...forPrograms,
    plugins: [],
    splitting: false,
    stdin,
  }).outputFiles;
  writeFileSync(join(root, 'dist/serving.js'), bundle);
  return join(root, 'dist/tensorlane.js');
}

const dev = await startDev([], { program: packageWithGenerator() });
const proxy = await startTensorlane(['proxy', '--port', '0'], /Ready: (\S+) leads/, { env: dev.env });

async function publish(name, version, word, settings?) {
  if (settings) await dev.bucket.put(`models/${name}/model.yaml`, settings);
  await dev.bucket.put(`models/${name}/${version}/counter.txt`, word);
  await eventually(
    async () => (await dev.call(`/v2/models/${name}/versions/${version}/ready`)).status === 200,
  );
}

/** A prompt, with the means to let its tokens be made and to read what the generator noted. */
function promptFor(tokens, ...orders) {
  const folder = scratchFolder();
  const allow = (token, order = '') => writeFileSync(join(folder, String(token)), order);
  for (const [index, order] of orders.entries()) allow(index + 1, order);
  const noted = (name) =>
    existsSync(join(folder, name)) ? readFileSync(join(folder, name), 'utf8') : undefined;
  return { allow, noted, body: { text_input: folder, parameters: { max_tokens: tokens } } };
}

/** Starts a stream. `next` gives its next event, or nothing at its end. */
async function open(url, name, { body }) {
  const leaving = new AbortController();
  const response = await fetch(`${url}/v2/models/${name}/generate_stream`, {
    method: 'POST',
    body: JSON.stringify(body),
    signal: leaving.signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = '';
  async function next() {
    while (!text.includes('\n\n')) {
      const { value, done } = await reader.read();
      if (done) return undefined;
      text += value;
    }
    const end = text.indexOf('\n\n');
    const event = JSON.parse(text.slice('data: '.length, end));
    text = text.slice(end + 2);
    return event;
  }
  return { response, next, leave: () => leaving.abort() };
}

await publish('count', 1, 'a');

describe.each([
  ['dev', dev.url],
  ['proxy', proxy.match[1]],
])('through %s', (way, url) => {
  const generate = (name, { body }) => call(`${url}/v2/models/${name}/generate`, body);

  test('each token arrives before the next is made', async () => {
    const prompt = promptFor(3, '');
    const { response, next } = await open(url, 'count', prompt);
    expect(response.headers.get('content-type')).toBe('text/event-stream; charset=utf-8');
    for (const token of [1, 2, 3]) {
      expect(await next()).toEqual({ model_name: 'count', model_version: '1', text_output: `a${token} ` });
      prompt.allow(token + 1);
    }
    expect(await next()).toBeUndefined();
  });

  test('the whole text is the stream, joined', async () => {
    expect((await generate('count', promptFor(3, '', '', ''))).json.text_output).toBe('a1 a2 a3 ');
  });

  test('the work stops when its caller leaves, even between two tokens', async () => {
    const prompt = promptFor(1000, '');
    const { next, leave } = await open(url, 'count', prompt);
    await next();
    expect(prompt.noted('stopped')).toBeUndefined();
    leave();
    expect(await eventually(() => prompt.noted('stopped'), 20_000)).toBe('1');
  });

  test('a stream outlives a swap, and its version is freed only after it', async () => {
    const name = `swap-${way}`;
    await publish(name, 1, 'old');
    const prompt = promptFor(2, '');
    const { next } = await open(url, name, prompt);
    expect((await next()).text_output).toBe('old1 ');

    await publish(name, 2, 'new');
    expect((await generate(name, promptFor(1, ''))).json).toMatchObject({
      model_version: '2',
      text_output: 'new1 ',
    });
    expect(prompt.noted('freed')).toBeUndefined();
    prompt.allow(2);
    expect(await next()).toMatchObject({ model_version: '1', text_output: 'old2 ' });
    expect(await next()).toBeUndefined();
    expect(await eventually(() => prompt.noted('freed'), 20_000)).toBe('old');
  });

  test.each([
    ['fail a', 'The engine fell over.'],
    ['break off', 'count version 1 broke off its text.'],
  ])('a generator told to %s gives a 500, or after the first token an error event', async (order, error) => {
    expect((await open(url, 'count', promptFor(2, order))).response.status).toBe(500);
    expect((await generate('count', promptFor(2, '', order))).json).toEqual({ error });
    const { next } = await open(url, 'count', promptFor(2, '', order));
    expect([(await next()).text_output, await next(), await next()]).toEqual(['a1 ', { error }, undefined]);
  });
});

test('a stream keeps its place in the queue until it ends', async () => {
  await publish('narrow', 1, 'n', 'batching: { max_queued_calls: 1 }');
  const prompts = [promptFor(2, ''), promptFor(2, '')];
  const streams = await Promise.all(prompts.map((prompt) => open(dev.url, 'narrow', prompt)));
  const another = async () => (await dev.call('/v2/models/narrow/generate', promptFor(1, '').body)).status;
  expect(await another()).toBe(429);
  streams[0].leave();
  await eventually(() => prompts[0].noted('stopped'), 20_000);
  expect(await another()).toBe(200);
  streams[1].leave();
});

test('a canary that fails before its first token is not seen by the caller', async () => {
  await publish('trial', 1, 'stable', 'canary: { version: 2, percent: 99, min_requests: 1000 }');
  await publish('trial', 2, 'canary');
  const first = async (order) =>
    (await (await open(dev.url, 'trial', promptFor(1, order))).next()).text_output;
  expect([await first(''), await first('fail canary')]).toEqual(['canary1 ', 'stable1 ']);
});

test.each([
  [{ prompt: 'x' }, '"text_input" is missing'],
  [{ text_input: 'x', parameters: { beams: 3 } }, 'There is no parameter "parameters.beams"'],
  [{ text_input: 'x', max_tokens: 0 }, '"max_tokens" is 0'],
  ['{', 'The body is not JSON'],
])('%j is refused, with the field', async (body, message) => {
  const reply = await dev.call('/v2/models/count/generate', body);
  expect([reply.status, reply.json.error]).toEqual([400, expect.stringContaining(message)]);
});
