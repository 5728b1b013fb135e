import type { IncomingMessage, ServerResponse } from 'node:http';
import { httpStatusOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';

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

export function sendError(
  response: ServerResponse,
  error: unknown,
  headers: Record<string, string> = {},
): void {
  if (response.headersSent) return void response.destroy();
  response.writeHead(httpStatusOf(error), { 'content-type': 'application/json', ...headers });
  response.end(JSON.stringify({ error: messageOf(error) }));
}
