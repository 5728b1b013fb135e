import { CORS_REPLY_HEADERS, CORS_REQUEST_HEADERS } from './headers.ts';

export function allowsOrigin(origins: readonly string[], origin: string | undefined): origin is string {
  return origin !== undefined && (origins.includes('*') || origins.includes(origin));
}

/** What a reply to a page from an allowed origin carries. */
export function corsHeaders(origin: string, method: string): Record<string, string> {
  const allowed = { 'access-control-allow-origin': origin };
  if (method !== 'OPTIONS')
    return { ...allowed, 'access-control-expose-headers': CORS_REPLY_HEADERS.join(', ') };
  return {
    ...allowed,
    'access-control-allow-methods': 'GET, POST, DELETE',
    'access-control-allow-headers': CORS_REQUEST_HEADERS.join(', '),
    'access-control-max-age': '7200',
  };
}
