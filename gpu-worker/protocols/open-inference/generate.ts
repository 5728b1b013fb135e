/** Triton's `generate` and `generate_stream`. The whole text is the stream, joined. */
import * as z from 'zod';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { eventOf } from '../../../contracts/http/openai.ts';
import { parseJsonBody } from '../../../contracts/http/openai-model.ts';
import { type GenerationEvent, joinEvents } from '../../backends/generation/request.ts';
import type { Lease } from '../../servable/lease.ts';
import { type HttpReply, type HttpRequest, modelReply } from '../../transport/http/exchange.ts';
import { whereToCall } from '../openai/abilities.ts';
import { readFields, withoutNulls } from '../openai/fields.ts';
import { SAMPLING, samplingOf, started } from '../openai/generation.ts';

const PARAMETERS = SAMPLING.extend({
  /** Triton's clients send it, but the route decides. */
  stream: z.boolean().optional(),
  /** As in Triton's vLLM backend, `false` puts the prompt before the text. */
  exclude_input_in_output: z.boolean().optional(),
});

/** Triton takes parameters at the top level too. */
const BODY = PARAMETERS.extend({
  id: z.string().optional(),
  text_input: z.string(),
  parameters: z.preprocess(withoutNulls, PARAMETERS).optional(),
});

export async function wholeText(lease: Lease, { body }: HttpRequest): Promise<HttpReply> {
  const { events, echoed, answerOf } = begin(lease, body);
  const { text } = await joinEvents(events);
  return modelReply(lease.servable.version, [Buffer.from(JSON.stringify(answerOf(echoed + text)))]);
}

export async function streamedText(lease: Lease, { body }: HttpRequest): Promise<HttpReply> {
  const { events, echoed, answerOf } = begin(lease, body);
  async function* frames(begun: AsyncIterable<GenerationEvent>): AsyncGenerator<Uint8Array> {
    try {
      if (echoed !== '') yield Buffer.from(eventOf(answerOf(echoed)));
      for await (const event of begun)
        if (event.type === 'text') yield Buffer.from(eventOf(answerOf(event.text)));
    } catch (error) {
      yield Buffer.from(eventOf({ error: messageOf(error) }));
    }
  }
  return modelReply(
    lease.servable.version,
    frames(await started(events)),
    'text/event-stream; charset=utf-8',
  );
}

interface Begun {
  readonly events: AsyncGenerator<GenerationEvent>;
  /** What the answer starts with. */
  readonly echoed: string;
  answerOf(text: string): object;
}

function begin(lease: Lease, body: Buffer): Begun {
  const { name, version, model } = lease.servable;
  if (model.kind !== 'generator') {
    const problem = `${name} version ${version} does not generate text.`;
    throw new TensorlaneError('unsupported', `${problem} ${whereToCall(lease.servable)}`);
  }
  const { id, text_input: prompt, ...fields } = readFields(BODY, parseJsonBody(body));
  const parameters = { ...fields, ...fields.parameters };
  return {
    events: lease.generate({ ...samplingOf(parameters), prompt }),
    echoed: parameters.exclude_input_in_output === false ? prompt : '',
    answerOf: (text) => ({ id, model_name: name, model_version: String(version), text_output: text }),
  };
}
