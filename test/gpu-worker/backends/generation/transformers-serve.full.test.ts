import { expect, test } from '@jest/globals';
import { languageModel } from '../../../support/language-model.ts';
import { survives } from './engine-contract.ts';
import { serveGenerator } from './served-generator.ts';

const { repository, answers, python } = await languageModel();
const settings = 'load: { threads: 1 }\ngeneration: { context_tokens: 80 }';
const server = await serveGenerator(repository, { settings, env: { TENSORLANE_PYTHON: python } });

test('an answer ends where the context does', async () => {
  const { choices, usage } = await server.complete({ prompt: '1, '.repeat(25), max_tokens: 100 });
  expect([choices[0].finish_reason, usage.total_tokens]).toEqual(['length', 80]);
});

survives(server, repository, answers);
