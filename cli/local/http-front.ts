import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { httpStatusOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { isOpenAiRequest, openAiErrorOf } from '../../contracts/http/openai.ts';
import { isEndpointPath, type SageMakerError, sageMakerError } from '../../contracts/http/sagemaker.ts';
import { splitTarget } from '../../contracts/http/target.ts';

/** Past `maxBytes` it rejects at once, and the rest is read and dropped so that the sender sees the reply. */
export function readBody(
  request: IncomingMessage,
  maxBytes: number,
  tooLarge: () => TensorlaneError,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] | undefined = [];
    let size = 0;
    request.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) return void chunks?.push(chunk);
      if (chunks !== undefined) reject(tooLarge());
      chunks = undefined;
    });
    request.on('end', () =>
      resolve(chunks?.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks ?? [])),
    );
    request.on('error', (cause) =>
      reject(new TensorlaneError('cancelled', 'The caller has gone.', { cause })),
    );
  });
}

/** Aborts if the caller leaves before it has the whole response. */
export function callerSignal(response: ServerResponse): AbortSignal {
  const gone = new AbortController();
  response.once('close', () => response.writableFinished || gone.abort());
  return gone.signal;
}

/** Sends the head at once, and each chunk as it comes. If either side breaks off, the other is closed too. */
export function sendStream(response: ServerResponse, body: Readable): Promise<void> {
  response.flushHeaders();
  return pipeline(body, response);
}

export function sendError(response: ServerResponse, error: unknown, headers: OutgoingHttpHeaders = {}): void {
  if (response.headersSent) return void response.destroy();
  if (isEndpointPath(response.req.url ?? '')) {
    sendSageMakerError(response, sageMakerError(httpStatusOf(error), messageOf(error)));
    return;
  }
  response.writeHead(httpStatusOf(error), { 'content-type': 'application/json', ...headers });
  const { method, url = '', headers: given } = response.req;
  const forOpenAi = isOpenAiRequest({ method, path: splitTarget(url).path, headers: given });
  response.end(JSON.stringify(forOpenAi ? openAiErrorOf(error) : { error: messageOf(error) }));
}

export function sendSageMakerError(
  response: ServerResponse,
  { status, headers, body }: SageMakerError,
): void {
  response.writeHead(status, headers).end(body);
}
