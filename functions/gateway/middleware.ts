/** What happens to every event before its route, and to every reply after it. */
import { isUtf8 } from 'node:buffer';
import { randomUUID } from 'node:crypto';
import { pipeline, Readable } from 'node:stream';
import { constants, createGzip } from 'node:zlib';
import type { MiddlewareObj } from '@middy/core';
import { allowsOrigin, corsHeaders } from '../../contracts/http/cors.ts';
import { isEventStream, REQUEST_ID_HEADER } from '../../contracts/http/headers.ts';
import { GATEWAY_LIMITS } from '../../contracts/limits.ts';
import type { GatewayEvent, GatewayResult } from './event.ts';

type Middleware = MiddlewareObj<GatewayEvent, GatewayResult>;

/** Gives the event lower-case header names and a request id, and returns that id with the result. */
export const normalizeHeaders: Middleware = {
  before({ event }): void {
    const headers: Record<string, string> = {};
    for (const [name, value] of Object.entries(event.headers ?? {})) headers[name.toLowerCase()] = value;
    // The id goes into logs and headers, so a caller's own is taken only if it is plain.
    if (!/^[\w.:-]{1,128}$/.test(headers[REQUEST_ID_HEADER] ?? '')) {
      headers[REQUEST_ID_HEADER] = event.requestContext?.requestId ?? randomUUID();
    }
    event.headers = headers;
  },
  after({ event, response }): void {
    if (response) response.headers[REQUEST_ID_HEADER] = event.headers?.[REQUEST_ID_HEADER] ?? '';
  },
};

/** Middy writes a longer string in slices, and may cut a character in two. */
const MAX_STRING_LENGTH = 16_384;

/** Middy streams a string or a `Readable`, and no `Buffer`. A string is the quicker. */
export const streamableBody: Middleware = {
  after({ response }): void {
    if (!response || response.body instanceof Readable) return;
    const { body, headers } = response;
    // With no length API Gateway makes any reply chunked, a 204 too, and one with no chunk in it is reported to hang.
    headers['content-length'] = String(Buffer.byteLength(body));
    const short = body.length <= MAX_STRING_LENGTH && (typeof body === 'string' || isUtf8(body));
    response.body = short
      ? body.toString()
      : Readable.from([typeof body === 'string' ? Buffer.from(body) : body]);
  },
};

/** Lets pages from these origins read every reply, errors included. Cookies are never allowed. */
export function cors(origins: readonly string[]): Middleware {
  return {
    after({ event, response }): void {
      if (!response || origins.length === 0) return;
      response.headers.vary = response.headers.vary ? `${response.headers.vary}, origin` : 'origin';
      const origin = event.headers?.origin;
      if (allowsOrigin(origins, origin))
        Object.assign(response.headers, corsHeaders(origin, event.httpMethod));
    },
  };
}

/** Below this, text arrives in a round trip or two anyway. */
const MIN_TEXT_BYTES = 32_768;
const ACCEPTS_GZIP = /(^|,)\s*gzip\s*(?:$|,|;\s*q=(1|0\.\d*[1-9]))/i;

/** API Gateway does not compress a streamed reply, so the function does. */
export const compression: Middleware = {
  after({ event, response }): void {
    if (!response) return;
    const { headers, body } = response;
    const size = body instanceof Readable ? Number(headers['content-length'] ?? Infinity) : body.length;
    const type = headers['content-type'] ?? '';
    // gzip would hold events back until it had a block's worth of them.
    if (size < MIN_TEXT_BYTES || 'content-encoding' in headers || isEventStream(type)) return;
    // Binary tensors shrink little, which pays only where the stream is slow.
    const worthIt =
      /json|^text\//.test(type) || (size > GATEWAY_LIMITS.fullSpeedReplyBytes && !type.startsWith('image/'));
    if (!worthIt || !ACCEPTS_GZIP.test(event.headers?.['accept-encoding'] ?? '')) return;

    const gzip = createGzip({ level: constants.Z_BEST_SPEED, chunkSize: 2 ** 16 });
    // A failure destroys `gzip`, and whoever reads it hears of that.
    response.body = body instanceof Readable ? pipeline(body, gzip, () => {}) : gzip.end(body);
    delete headers['content-length'];
    headers['content-encoding'] = 'gzip';
    headers.vary = 'accept-encoding';
  },
};
