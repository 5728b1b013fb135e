import { allowsOrigin, corsHeaders } from '../../contracts/http/cors.ts';
import type { Middleware } from './event.ts';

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
