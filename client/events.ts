// Its stream class would need `TransformStream` as the client is imported, which not every runtime has.
import { createParser } from 'eventsource-parser';
import { REQUEST_ID_HEADER } from '../contracts/http/headers.ts';
import { END_OF_STREAM } from '../contracts/http/openai.ts';
import { ConnectionError, RequestError } from './connection.ts';

/**
 * The chunks of one of OpenAI's streams, as they come. It throws on an error event, and if the stream ends before it
 * is whole. Leaving the loop, or `signal`, closes the connection, which stops the work.
 */
export async function* readEvents<Chunk>(response: Response, signal?: AbortSignal): AsyncGenerator<Chunk> {
  const reader = (response.body ?? new Blob().stream())
    .pipeThrough(new TextDecoderStream(), { signal })
    .getReader();
  const events: string[] = [];
  const parser = createParser({ onEvent: ({ data }) => events.push(data) });
  const brokeOff = (cause?: unknown): never => {
    signal?.throwIfAborted();
    throw new ConnectionError('The stream broke off before its end.', { cause });
  };
  try {
    for (;;) {
      signal?.throwIfAborted();
      while (events.length === 0) parser.feed((await reader.read().catch(brokeOff)).value ?? brokeOff());
      const data = events.shift() as string;
      if (data === END_OF_STREAM) return;
      const chunk = JSON.parse(data);
      if (chunk.error) {
        const requestId = response.headers.get(REQUEST_ID_HEADER) ?? undefined;
        throw new RequestError(
          chunk.error.message,
          response.status,
          requestId,
          chunk.error.code ?? undefined,
        );
      }
      yield chunk;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
