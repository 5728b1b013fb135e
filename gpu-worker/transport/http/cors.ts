import { CORS_REPLY_HEADERS, CORS_REQUEST_HEADERS } from '../../../contracts/http/headers.ts';
import type { RequestHead } from './plain-head.ts';

/** What lets a page read the reply. Nothing, unless the request comes from one of `origins`, where `*` is any. */
export function corsHeaders(
  { method, headers: { origin } }: RequestHead,
  origins: readonly string[],
): Record<string, string> | undefined {
  const allowed = origins.find((each) => each === '*' || each === origin);
  if (allowed === undefined) return origins.length > 0 ? { vary: 'origin' } : undefined;
  const headers = { 'access-control-allow-origin': allowed, vary: 'origin' };
  if (method !== 'OPTIONS')
    return { ...headers, 'access-control-expose-headers': CORS_REPLY_HEADERS.join(', ') };
  return {
    ...headers,
    'access-control-allow-methods': 'POST, GET',
    'access-control-allow-headers': CORS_REQUEST_HEADERS.join(', '),
    'access-control-max-age': '600',
  };
}
