import { expect, test } from '@jest/globals';
import { languageModel } from '../../../support/language-model.ts';
import { answersAsTheLibraryDoes } from './engine-contract.ts';
import { serveGenerator, user } from './served-generator.ts';

const { repository, answers, python } = await languageModel();
const server = await serveGenerator(repository, { env: { TENSORLANE_PYTHON: python } });

answersAsTheLibraryDoes(server, answers);

test.each([
  ['response_format', { type: 'json_object' }],
  ['logprobs', true],
  ['frequency_penalty', 0.5],
  ['logit_bias', { 5: 1 }],
  ['tools', [{ type: 'function', function: { name: 'weather' } }]],
])('%s, which the engine would ignore, is refused', async (param, value) => {
  await expect(server.chat({ messages: user('Hi'), [param]: value })).rejects.toMatchObject({
    status: 400,
    code: 'unsupported_parameter',
    param,
  });
});

test('settings that change nothing are taken, and an answer with no limit ends where the model stops', async () => {
  const { prompt, text, completion_tokens } = answers.whole;
  const neutral = { frequency_penalty: 0, presence_penalty: 0, logit_bias: {}, top_p: 1 };
  const { choices, usage } = await server.chat({ messages: user(prompt), ...neutral });
  expect(choices).toMatchObject([{ message: { content: text }, finish_reason: 'stop' }]);
  expect(usage).toMatchObject({ completion_tokens });
});

test('a temperature so low that the scores would overflow is greedy', async () => {
  const { completion, max_tokens } = answers;
  const { choices } = await server.complete({ prompt: completion.prompt, max_tokens, temperature: 1e-40 });
  expect(choices[0].text).toBe(completion.text);
});
