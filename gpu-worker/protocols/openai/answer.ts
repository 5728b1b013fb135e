/** What every one of OpenAI's routes is given, and what it gives. */
import { END_OF_STREAM, eventOf, openAiErrorOf } from '../../../contracts/http/openai.ts';
import type { Lease } from '../../servable/lease.ts';
import type { Fields } from './fields.ts';

/** A live request's lease, or what stands for one in a batch job. */
export type Caller = Pick<Lease, 'servable' | 'infer' | 'generate'>;

export interface Answer {
  readonly contentType: string;
  readonly body: readonly Uint8Array[] | AsyncIterable<Uint8Array>;
}

/** Answers the fields of a request, on a model that is known to have the route. */
export type Operation = (caller: Caller, fields: Fields) => Promise<Answer>;

export function jsonAnswer(value: object): Answer {
  return { contentType: 'application/json', body: [Buffer.from(JSON.stringify(value))] };
}

/** Server-sent events. The status has left by the time that `chunks` fails, so a failure is the last event. */
export function streamedAnswer(chunks: AsyncIterable<object> | Iterable<object>): Answer {
  async function* events(): AsyncGenerator<Uint8Array> {
    try {
      for await (const chunk of chunks) yield Buffer.from(eventOf(chunk));
      yield Buffer.from(`data: ${END_OF_STREAM}\n\n`);
    } catch (error) {
      yield Buffer.from(eventOf(openAiErrorOf(error)));
    }
  }
  return { contentType: 'text/event-stream; charset=utf-8', body: events() };
}
