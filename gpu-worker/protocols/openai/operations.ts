/** The one way from a route to its answer, for a live request and for a line of a batch file. */
import { httpStatusOf, kindOf, quote, quoteAll } from '../../../contracts/errors.ts';
import {
  OPENAI_PATHS,
  OpenAiRefusal,
  type OpenAiRoute,
  openAiErrorOf,
  openAiRouteAt,
} from '../../../contracts/http/openai.ts';
import { fieldsOf } from '../../../contracts/http/openai-model.ts';
import { readReply } from '../../transport/http/exchange.ts';
import { requireRoute } from './abilities.ts';
import type { Answer, Caller, Operation } from './answer.ts';
import { chat } from './chat.ts';
import { complete } from './completions.ts';
import { embed, rerank } from './encoders.ts';
import type { Fields } from './fields.ts';
import { transcribe } from './transcriptions.ts';

const OPERATIONS: Readonly<Record<OpenAiRoute, Operation>> = {
  chat,
  completions: complete,
  embeddings: embed,
  rerank,
  transcriptions: transcribe,
};

export async function answerRoute(caller: Caller, route: OpenAiRoute, fields: Fields): Promise<Answer> {
  requireRoute(caller.servable, route);
  return OPERATIONS[route](caller, fields);
}

/**
 * Answers the `url` and `body` of a line in OpenAI's batch format, whatever `model` the body names. What is wrong with
 * the line resolves to OpenAI's error. Any other failure rejects, since another try may succeed.
 */
export async function answerBatchLine(
  caller: Caller,
  url: string,
  body: unknown,
): Promise<{ status: number; body: object }> {
  try {
    const route = openAiRouteAt(url);
    if (route === undefined || route === 'transcriptions') {
      const { transcriptions, ...paths } = OPENAI_PATHS;
      const message = `"url" is ${quote(url)}, but must be one of ${quoteAll(Object.values(paths))}.`;
      throw new OpenAiRefusal('unknown_url', 'url', message);
    }
    const fields = fieldsOf(body);
    if (fields.stream === true)
      throw new OpenAiRefusal('unsupported_parameter', 'stream', '"stream" cannot be used in a batch file.');
    const answer = await answerRoute(caller, route, fields);
    return { status: 200, body: JSON.parse(String(await readReply(answer))) };
  } catch (error) {
    if (!['invalid', 'precondition', 'not-found', 'too-large'].includes(kindOf(error))) throw error;
    return { status: httpStatusOf(error), body: openAiErrorOf(error) };
  }
}
