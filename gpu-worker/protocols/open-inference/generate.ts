/** Triton's `generate` and `generate_stream`. The whole text is the stream, joined. */
import * as z from 'zod';
import { invalid, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import type { GenerationEvent, GenerationRequest } from '../../backends/backend.ts';
import { decodeText } from '../../platform/decode-text.ts';
import type { Lease } from '../../servable/lease.ts';
import { type HttpReply, type HttpRequest, modelReply } from '../../transport/http/exchange.ts';

/** A prompt of a million tokens takes about a quarter of this. */
const MAX_BODY_BYTES = 16 * 2 ** 20;
const EXAMPLE = '{"text_input": "Hello", "parameters": {"max_tokens": 16, "temperature": 0, "stop": ["."]}}';

const PARAMETERS = z.strictObject({
  max_tokens: z.int().positive().optional(),
  temperature: z.number().nonnegative().optional(),
  stop: z.union([z.string(), z.array(z.string())]).optional(),
  /** Triton's clients send it, but the route decides. */
  stream: z.boolean().optional(),
});
/** Triton takes parameters at the top level too. */
const BODY = PARAMETERS.extend({
  id: z.string().optional(),
  text_input: z.string(),
  parameters: PARAMETERS.optional(),
});

export async function wholeText(lease: Lease, { body }: HttpRequest): Promise<HttpReply> {
  const { id, request } = readRequest(body);
  let text = '';
  for await (const event of lease.generate(request)) if (event.type === 'text') text += event.text;
  return modelReply(lease.servable.version, [Buffer.from(answerOf(lease, id, text))]);
}

/** Waits for the first event, so that an early failure still gets its own status, and a canary its second try. */
export async function streamedText(lease: Lease, { body }: HttpRequest): Promise<HttpReply> {
  const { id, request } = readRequest(body);
  const events = lease.generate(request);

  async function* frames(first: IteratorResult<GenerationEvent>): AsyncGenerator<Uint8Array> {
    try {
      for (let next = first; !next.done; next = await events.next())
        if (next.value.type === 'text')
          yield Buffer.from(`data: ${answerOf(lease, id, next.value.text)}\n\n`);
    } catch (error) {
      yield Buffer.from(`data: ${JSON.stringify({ error: messageOf(error) })}\n\n`);
    }
  }
  return modelReply(lease.servable.version, frames(await events.next()), 'text/event-stream; charset=utf-8');
}

function readRequest(body: Buffer): { id: string | undefined; request: GenerationRequest } {
  if (body.length > MAX_BODY_BYTES)
    throw new TensorlaneError(
      'too-large',
      `The body is over ${MAX_BODY_BYTES / 2 ** 20} MiB. Send a shorter prompt.`,
    );
  let json: unknown;
  try {
    json = JSON.parse(decodeText(body, 'The body'));
  } catch (error) {
    throw invalid(`The body is not JSON (${messageOf(error)}). Send ${EXAMPLE}.`);
  }
  const { data, error } = BODY.safeParse(json);
  if (error !== undefined) {
    const [{ path, message }] = error.issues as [z.core.$ZodIssue];
    throw invalid(`${path.join('.') || 'The body'}: ${message.slice(0, 200)}. Send ${EXAMPLE}.`);
  }
  const given = { ...data, ...data.parameters };
  const { id, text_input: prompt, max_tokens: maxTokens, temperature, stop } = given;
  return { id, request: { prompt, maxTokens, temperature, stop: typeof stop === 'string' ? [stop] : stop } };
}

function answerOf({ servable: { name, version } }: Lease, id: string | undefined, text: string): string {
  return JSON.stringify({ id, model_name: name, model_version: String(version), text_output: text });
}
