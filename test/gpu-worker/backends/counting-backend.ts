/**
 * A text generator for tests. Its model is a file `counter.txt` that holds a word, and it writes "WORD1 WORD2 ...".
 * The prompt is a folder. Each token waits there for a file with its number, so that a test decides when it is made,
 * and the generator leaves files there to show what became of it.
 */
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

function load(directory) {
  const word = readFileSync(join(directory, 'counter.txt'), 'utf8');
  const folders = new Set();

  async function* generate({ prompt: folder, maxTokens }, signal) {
    // The worker tries an example of its own, to describe the model.
    if (!existsSync(folder))
      return yield { type: 'end', reason: 'stop', promptTokens: 1, completionTokens: 0 };
    folders.add(folder);
    let made = 0;
    try {
      while (made < maxTokens) {
        while (!existsSync(join(folder, String(made + 1)))) await sleep(10, undefined, { signal });
        const order = readFileSync(join(folder, String(made + 1)), 'utf8');
        if (order === `fail ${word}`) throw new Error('The engine fell over.');
        if (order === 'break off') return;
        yield { type: 'text', text: `${word}${++made} ` };
      }
      yield { type: 'end', reason: 'length', promptTokens: 1, completionTokens: made };
    } finally {
      writeFileSync(join(folder, 'stopped'), String(made));
    }
  }

  async function close() {
    for (const folder of folders) if (existsSync(folder)) writeFileSync(join(folder, 'freed'), word);
  }
  return { kind: 'generator', format: 'counter', device: 'CPU', maxSequences: 1, generate, close };
}

export const countingBackend = {
  name: 'counter',
  detect: (files) =>
    files.some(({ path }) => path === 'counter.txt')
      ? {
          backend: 'counter',
          path: 'counter.txt',
          files,
          memory: { hostBytes: 1, gpuBytes: 0 },
          devices: ['cpu'],
          runsIn: 'host',
          load: async (directory) => load(directory),
        }
      : undefined,
};
