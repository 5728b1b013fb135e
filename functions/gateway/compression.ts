import { pipeline, Readable } from 'node:stream';
import { constants, createGzip } from 'node:zlib';
import { GATEWAY_LIMITS } from '../../contracts/limits.ts';
import type { Middleware } from './event.ts';

/** Below this, text arrives in a round trip or two anyway. */
const MIN_TEXT_BYTES = 32_768;

/** API Gateway does not compress a streamed reply, so the function does. */
export const compression: Middleware = {
  after({ event, response }): void {
    if (!response) return;
    const { headers, body } = response;
    const size = body instanceof Readable ? Number(headers['content-length'] ?? Infinity) : body.length;
    if (size < MIN_TEXT_BYTES || 'content-encoding' in headers) return;
    // Binary tensors shrink little, which pays only where the stream is slow.
    const type = headers['content-type'] ?? '';
    const worthIt =
      /json|^text\//.test(type) || (size > GATEWAY_LIMITS.fullSpeedReplyBytes && !type.startsWith('image/'));
    if (
      !worthIt ||
      !/(^|,)\s*gzip\s*(?:$|,|;\s*q=(1|0\.\d*[1-9]))/i.test(event.headers?.['accept-encoding'] ?? '')
    )
      return;

    const gzip = createGzip({ level: constants.Z_BEST_SPEED, chunkSize: 2 ** 16 });
    // A failure destroys `gzip`, and whoever reads it hears of that.
    response.body = body instanceof Readable ? pipeline(body, gzip, () => {}) : gzip.end(body);
    delete headers['content-length'];
    headers['content-encoding'] = 'gzip';
    headers.vary = 'accept-encoding';
  },
};
