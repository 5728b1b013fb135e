/** What is done to an engine's stream, for the cases that a real engine cannot be made to give at will. */
import { expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { readEvents } from '../../../../gpu-worker/backends/generation/completions.ts';
import { HangWatch } from '../../../../gpu-worker/backends/generation/engine-process.ts';
import { unenforcedKeyword } from '../../../../gpu-worker/backends/generation/llama-server.ts';
import { joinEvents } from '../../../../gpu-worker/backends/generation/request.ts';
import { untilStop } from '../../../../gpu-worker/backends/generation/transformers-serve.ts';

const USAGE = { choices: [], usage: { prompt_tokens: 3, completion_tokens: 2 } };
const choice = (fields) => ({ choices: [fields] });

/** The chunks as server-sent events, a character at a time. */
function answerOf(chunks, alternatives?) {
  const body = [...chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join('')];
  return joinEvents(readEvents({ status: 200, body }, alternatives));
}

test("reasoning and a named tool's call are read as vLLM spells them", async () => {
  const call = (piece) => choice({ delta: { tool_calls: [{ index: 0, ...piece }] } });
  const answer = await answerOf([
    choice({ delta: { role: 'assistant', content: '' }, logprobs: null }),
    choice({ delta: { reasoning: 'Hm.' } }),
    call({ id: 'c1', function: { name: 'f', arguments: '{"a"' } }),
    call({ function: { name: null, arguments: ':1}' } }),
    choice({ delta: {}, finish_reason: 'stop' }),
    USAGE,
  ]);
  expect(answer).toMatchObject({
    reasoning: 'Hm.',
    toolCalls: [{ id: 'c1', function: { name: 'f', arguments: '{"a":1}' } }],
    reason: 'tool_calls',
  });
});

test("a completion's log-probabilities are read in OpenAI's older form", async () => {
  const logprobs = { tokens: ['b'], token_logprobs: [-2], top_logprobs: [{ b: -2, a: -1 }] };
  const answer = await answerOf([choice({ text: 'b', logprobs, finish_reason: 'length' }), USAGE], 1);
  expect(answer.logprobs).toMatchObject([{ token: 'b', logprob: -2, top: [{ token: 'a', logprob: -1 }] }]);
});

test.each([
  ['has no end', [choice({ text: 'a' })], 'broke off'],
  ['has no usage', [choice({ text: 'a', finish_reason: 'stop' })], 'broke off'],
  ['was aborted', [choice({ text: 'a', finish_reason: 'abort' }), USAGE], 'broke off (abort)'],
  ['has an error', [choice({ text: 'a' }), { error: 'The worker died.' }], 'The worker died.'],
])('a stream that %s fails', async (_what, chunks, message) => {
  await expect(answerOf(chunks)).rejects.toMatchObject({
    kind: 'internal',
    message: expect.stringContaining(message),
  });
});

test('a text is cut before the first stop to be completed, however it arrives', async () => {
  const word = (minLength) => fc.string({ unit: fc.constantFrom('a', 'b', 'c'), minLength, maxLength: 4 });
  const property = fc.asyncProperty(
    fc.array(word(1)),
    fc.array(word(1), { maxLength: 3 }),
    async (pieces, stops) => {
      const whole = pieces.join('');
      let [expected, written] = [whole, undefined];
      for (let end = whole.length; end > 0; end--) {
        const lengths = stops.filter((stop) => whole.endsWith(stop, end)).map((stop) => stop.length);
        if (lengths.length > 0)
          [expected, written] = [whole.slice(0, end - Math.max(...lengths)), whole.slice(0, end)];
      }
      const events = untilStop([...pieces.map((text) => ({ type: 'text', text })), { type: 'end' }], stops);
      let text = '';
      let next = await events.next();
      for (; !next.done; next = await events.next()) text += next.value.text ?? '';
      expect([text, next.value]).toEqual([expected, written]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

test.each([
  [{ properties: { not: { type: 'string' }, n: { type: 'integer', minimum: 1 } } }, undefined],
  [{ type: 'array', uniqueItems: false }, undefined],
  [{ $defs: { A: { anyOf: [{ type: 'array', items: { multipleOf: 2 } }] } } }, '"multipleOf"'],
])('in the schema %j, llama.cpp would pass over %s', (schema, keyword) => {
  expect(unenforcedKeyword(schema)).toBe(keyword);
});

test('a hang is noticed though no caller waits for all of it, and neither idle time nor a slow answer is one', async () => {
  jest.useFakeTimers();
  try {
    const onHang = jest.fn();
    const watch = new HangWatch(100, onHang);
    const waitFor = (ms) => watch.waitFor(jest.advanceTimersByTimeAsync(ms));
    await waitFor(60);
    watch.noteProgress();
    await waitFor(60);
    await jest.advanceTimersByTimeAsync(1000);
    expect(onHang).not.toHaveBeenCalled();
    await waitFor(60);
    expect(onHang).toHaveBeenCalledTimes(1);
  } finally {
    jest.useRealTimers();
  }
});
