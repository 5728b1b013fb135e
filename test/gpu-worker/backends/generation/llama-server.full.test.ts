import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { languageModel } from '../../../support/language-model.ts';
import { standInGpu } from '../../../support/stand-in-gpu.ts';
import { eventually, scratchFolder, tensorlane } from '../../../support/tensorlane.ts';
import { addVersion, ENDLESS, groupOf, serveGenerator } from './served-generator.ts';

const { gguf, llamaServer } = await languageModel();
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

describe('on a stand-in GPU of 2 GiB', () => {
  function predict(program) {
    const input = JSON.stringify({ prompt: ENDLESS.prompt, raw: true, temperature: 0, max_tokens: 2 });
    const env = { ...standInGpu({ memoryMiB: 2048 }).env, TENSORLANE_LLAMA_SERVER: program };
    return tensorlane(['predict', gguf, '-'], { env, input });
  }

  test('the cache is sized for the card, and every layer is sent to it', async () => {
    // This lists a card as a CUDA build does, and then runs the CPU build.
    const program = join(scratchFolder(), 'llama-server');
    const script = `#!/bin/bash
      [ "$1" = --list-devices ] && exec echo '  CUDA0: Tesla T4'
      echo "$@" > "$0.args"
      exec '${llamaServer}' "\${@/CUDA0/none}" --threads 1`;
    writeFileSync(program, script, { mode: 0o755 });
    expect((await predict(program)).stdout).toContain('"text":" 5"');
    // Nine tenths of the card, less the weights and the engine, hold 31,000 tokens of 23,040 bytes.
    expect(readFileSync(`${program}.args`, 'utf8')).toMatch(
      /--parallel 7 --ctx-size 30464 .* --device CUDA0 --n-gpu-layers 999/,
    );
  });

  test('a build that finds no GPU runs on the CPU, with a warning', async () => {
    const { stdout, stderr } = await predict(llamaServer);
    expect(stderr).toContain('runs on the CPU, which is far slower. llama-server finds no GPU.');
    expect(stdout).toContain('"text":" 5"');
  });
});
