import { expect, test } from '@jest/globals';
import { languageModel } from '../../../support/language-model.ts';
import { eventually } from '../../../support/tensorlane.ts';
import { addVersion, ENDLESS, groupOf, serveGenerator } from './served-generator.ts';

const { gguf } = await languageModel();
const settings = (more = '') =>
  `load: { threads: 1, max_run_seconds: 20 }\ngeneration: { context_tokens: 8192, max_sequences: 1 }\n${more}`;
// The weights take 138 MiB, the engine 384, and the cache 180. Two models fit only if the cache is not counted.
const env = { TENSORLANE_MODEL_MEMORY_MB: '1300' };
const server = await serveGenerator(gguf, { settings: settings('batching: { max_queue_ms: 200 }'), env });
const answer = async (model = 'smol') =>
  (await server.complete({ ...ENDLESS, model, max_tokens: 2 })).choices[0].text;

test('a hung engine costs the request in hand an error, and is started again', async () => {
  const [engine] = server.enginesOf();
  process.kill(engine, 'SIGSTOP');
  await expect(answer()).rejects.toMatchObject({
    status: 500,
    message: expect.stringContaining('wrote nothing for 20 s'),
  });
  expect(await answer()).toBe(' 5');
  expect(groupOf(engine)).toEqual([]);
});

test('a request that finds no free sequence in max_queue_ms gets a 429', async () => {
  const stream = await server.complete({ ...ENDLESS, stream: true });
  await expect(answer()).rejects.toMatchObject({ status: 429 });
  stream.controller.abort();
});

test('a generator is charged its cache, so another evicts it, and it comes back when called', async () => {
  const engine = server.enginesOf().at(-1);
  addVersion(server.root, 'other', 1, gguf, settings());
  expect(await eventually(() => answer('other'), 100_000)).toBe(' 5');
  expect(groupOf(engine)).toEqual([]);
  expect(await eventually(answer, 100_000)).toBe(' 5');
});
