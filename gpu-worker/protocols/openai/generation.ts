/**
 * What chats and completions share. Each choice is one sequence of the generator, and the answer is those sequences
 * joined, or their events as they come. A `Wording` says how its route spells either.
 */
import { randomUUID } from 'node:crypto';
import * as z from 'zod';
import { OpenAiRefusal } from '../../../contracts/http/openai.ts';
import type { Generated, Usage } from '../../../contracts/http/openai-bodies.ts';
import { OPENAI_LIMITS } from '../../../contracts/limits.ts';
import {
  type Generation,
  type GenerationEnd,
  type GenerationEvent,
  type GenerationRequest,
  joinEvents,
  type Sampling,
} from '../../backends/generation/request.ts';
import { type Answer, type Caller, jsonAnswer, streamedAnswer } from './answer.ts';
import { listOf, MODEL_FIELD, withoutNulls } from './fields.ts';

const MAX_STOPS = 64;
/** OpenAI's own limit. */
export const MAX_TOP_LOGPROBS = 20;

const penalty = z.number().min(-2).max(2).optional();

/** OpenAI's fields, and the three that vLLM and llama.cpp both add. */
export const SAMPLING = z.strictObject({
  max_tokens: z.int().positive().optional(),
  temperature: z.number().min(0).max(2).optional(),
  top_p: z.number().min(0).max(1).optional(),
  seed: z.int().optional(),
  stop: z
    .preprocess((stop) => (typeof stop === 'string' ? [stop] : stop), listOf(z.string().min(1), 0, MAX_STOPS))
    .optional(),
  presence_penalty: penalty,
  frequency_penalty: penalty,
  logit_bias: z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100)).optional(),
  top_k: z.int().min(-1).optional(),
  min_p: z.number().min(0).max(1).optional(),
  repetition_penalty: z.number().positive().optional(),
});

export const GENERATION = SAMPLING.extend({
  ...MODEL_FIELD,
  n: z.int().min(1).max(OPENAI_LIMITS.choices).default(1),
  stream: z.boolean().default(false),
  stream_options: z
    .preprocess(
      withoutNulls,
      z.strictObject({ include_usage: z.boolean().optional(), include_obfuscation: z.boolean().optional() }),
    )
    .optional(),
  user: z.string().optional(),
});

export function samplingOf(fields: z.infer<typeof SAMPLING>): Sampling {
  return {
    maxTokens: fields.max_tokens,
    temperature: fields.temperature,
    topP: fields.top_p,
    // Both -1 and 0 mean every token.
    topK: fields.top_k === -1 ? 0 : fields.top_k,
    minP: fields.min_p,
    seed: fields.seed,
    stop: fields.stop,
    presencePenalty: fields.presence_penalty,
    frequencyPenalty: fields.frequency_penalty,
    repetitionPenalty: fields.repetition_penalty,
    logitBias: fields.logit_bias,
  };
}

export interface Wording {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;

  choiceOf(generation: Generation, index: number): object;

  /** Makes the choices of one sequence's chunks, each of which is sent by itself. */
  chunksOf(events: AsyncIterable<GenerationEvent>, index: number): AsyncIterable<object>;
}

/** Writes `n` choices for each of `prompts`, side by side. */
export async function generate(
  caller: Caller,
  prompts: readonly GenerationRequest[],
  { n, stream, stream_options: options }: z.infer<typeof GENERATION>,
  wording: Wording,
): Promise<Answer> {
  if (prompts.length * n > OPENAI_LIMITS.choices) {
    const problem = `${prompts.length} prompts with "n" of ${n} are over ${OPENAI_LIMITS.choices} choices.`;
    throw new OpenAiRefusal('invalid_value', 'n', `${problem} Send them in several requests.`);
  }
  const counts = { prompt: 0, completion: 0 };
  const usage = (): Usage => ({
    prompt_tokens: counts.prompt,
    completion_tokens: counts.completion,
    total_tokens: counts.prompt + counts.completion,
  });
  const sequences = prompts
    .flatMap((prompt) => Array.from({ length: n }, (_, copy) => withSeedAdded(prompt, copy)))
    .map((request, index) =>
      onEnd(caller.generate({ ...request, uncounted: index > 0 }), (end) => {
        // A prompt counts once, however many choices follow it.
        if (index % n === 0) counts.prompt += end.promptTokens;
        counts.completion += end.completionTokens;
      }),
    );

  const head: Omit<Generated<object>, 'choices'> = {
    id: `${wording.idPrefix}-${randomUUID().replaceAll('-', '')}`,
    object: stream ? wording.chunkObject : wording.object,
    created: Math.floor(Date.now() / 1000),
    model: caller.servable.name,
  };
  if (!stream) {
    const generations = await Promise.all(sequences.map(joinEvents));
    return jsonAnswer({ ...head, choices: generations.map(wording.choiceOf), usage: usage() });
  }

  const choices = await started(interleave(sequences.map(wording.chunksOf)));
  async function* chunks(): AsyncGenerator<Generated<object>> {
    const soFar = options?.include_usage ? null : undefined;
    for await (const choice of choices) yield { ...head, choices: [choice], usage: soFar };
    if (options?.include_usage) yield { ...head, choices: [], usage: usage() };
  }
  return streamedAnswer(chunks());
}

/** With one seed, the choices would all be the same. */
function withSeedAdded(request: GenerationRequest, offset: number): GenerationRequest {
  return request.seed === undefined ? request : { ...request, seed: request.seed + offset };
}

async function* onEnd(
  events: AsyncIterable<GenerationEvent>,
  listener: (end: GenerationEnd) => void,
): AsyncGenerator<GenerationEvent> {
  for await (const event of events) {
    if (event.type === 'end') listener(event);
    yield event;
  }
}

/** Waits for the first value, so that an early failure still gets its own status, and a canary its second try. */
export async function started<T>(values: AsyncGenerator<T>): Promise<AsyncIterable<T>> {
  const first = await values.next();
  return (async function* (): AsyncGenerator<T> {
    if (!first.done) yield first.value;
    yield* values;
  })();
}

/** The values of all sources, in the order in which they come. Releasing the lease is what stops the sources. */
async function* interleave<T>(sources: readonly AsyncIterable<T>[]): AsyncGenerator<T> {
  const settled: (readonly [source: AsyncIterator<T>, next: Promise<IteratorResult<T>>])[] = [];
  let wake = (): void => {};
  const pull = (source: AsyncIterator<T>): void => {
    const next = source.next();
    const note = (): void => {
      settled.push([source, next]);
      wake();
    };
    next.then(note, note);
  };

  for (const source of sources) pull(source[Symbol.asyncIterator]());
  for (let open = sources.length; open > 0; ) {
    if (settled.length === 0) await new Promise<void>((resolve) => (wake = resolve));
    for (const [source, next] of settled.splice(0)) {
      const { done, value } = await next;
      if (done) open--;
      else {
        yield value;
        pull(source);
      }
    }
  }
}
