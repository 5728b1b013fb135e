/** `/v1/completions`, which continues a prompt as it is, with no chat template. */
import * as z from 'zod';
import { OpenAiRefusal } from '../../../contracts/http/openai.ts';
import type { CompletionChoice } from '../../../contracts/http/openai-bodies.ts';
import { OPENAI_LIMITS } from '../../../contracts/limits.ts';
import type { ChosenToken } from '../../backends/generation/request.ts';
import type { Answer, Caller } from './answer.ts';
import { type Fields, readFields, textsOf, unsupported } from './fields.ts';
import { GENERATION, generate, MAX_TOP_LOGPROBS, samplingOf, type Wording } from './generation.ts';

/** OpenAI's default. A base model seldom stops by itself. */
const DEFAULT_MAX_TOKENS = 16;

const COMPLETION = GENERATION.extend({
  prompt: textsOf(OPENAI_LIMITS.choices, 'It holds token ids. Send the text itself.'),
  max_tokens: z.int().positive().default(DEFAULT_MAX_TOKENS),
  echo: z.boolean().default(false),
  logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).optional(),
  best_of: unsupported('Ask for "n" choices with "logprobs", and choose one.', (count) => count === 1),
  suffix: unsupported(
    "Write the model's own fill-in-the-middle tokens in the prompt.",
    (text) => text === '',
  ),
});

export function complete(caller: Caller, given: Fields): Promise<Answer> {
  const fields = readFields(COMPLETION, given);
  const { prompt: prompts, logprobs } = fields;
  if (fields.echo && logprobs !== undefined) {
    const message = '"echo" cannot be used with "logprobs": those of the prompt are not computed.';
    throw new OpenAiRefusal('unsupported_parameter', 'echo', message);
  }
  const requests = prompts.map((prompt) => ({ ...samplingOf(fields), prompt, logprobs }));
  return generate(caller, requests, fields, wordingOf(fields));
}

function wordingOf({ prompt: prompts, n, echo, logprobs }: z.infer<typeof COMPLETION>): Wording {
  const promptOf = (index: number): string => prompts[Math.floor(index / n)] ?? '';
  const logprobsAt = (offset: number, tokens: readonly ChosenToken[] = []): CompletionChoice['logprobs'] =>
    logprobs === undefined ? null : logprobsOf(tokens, offset);
  return {
    idPrefix: 'cmpl',
    object: 'text_completion',
    chunkObject: 'text_completion',

    choiceOf: ({ text, logprobs: tokens, reason }, index): CompletionChoice => ({
      index,
      text: echo ? promptOf(index) + text : text,
      logprobs: logprobsAt(characterCount(promptOf(index)), tokens),
      finish_reason: reason,
    }),

    async *chunksOf(events, index): AsyncGenerator<CompletionChoice> {
      let echoed = echo ? promptOf(index) : '';
      let offset = characterCount(promptOf(index));
      for await (const event of events) {
        if (event.type === 'end') yield { index, text: echoed, logprobs: null, finish_reason: event.reason };
        if (event.type !== 'text') continue;
        const { text, logprobs: tokens } = event;
        yield { index, text: echoed + text, logprobs: logprobsAt(offset, tokens), finish_reason: null };
        echoed = '';
        offset += characterCount(text);
      }
    },
  };
}

/** `start` is how many characters stand before the first token, the prompt's included. */
function logprobsOf(tokens: readonly ChosenToken[], start: number): CompletionChoice['logprobs'] {
  const offsets = [start];
  for (const { token } of tokens) offsets.push((offsets.at(-1) ?? 0) + characterCount(token));
  return {
    tokens: tokens.map(({ token }) => token),
    token_logprobs: tokens.map(({ logprob }) => logprob),
    top_logprobs: tokens.map((chosen) =>
      Object.fromEntries([...chosen.top, chosen].map(({ token, logprob }) => [token, logprob])),
    ),
    text_offset: offsets.slice(0, -1),
  };
}

/** In code points, as Python counts. */
function characterCount(text: string): number {
  return text.replace(/[\u{10000}-\u{10ffff}]/gu, ' ').length;
}
