import type { IncomingHttpHeaders } from 'node:http';

export interface RequestHead {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
}

const PLAIN_HEAD = /^(GET|POST) (\/[!-~]*) HTTP\/1\.1(?:\r\n[\w-]+:[\t -~]*)+$/;
const LENGTH = /^\d{1,9}$/;

/**
 * Reads a request's head, given without its final blank line, if there is only one way to read it. Anything else,
 * right or wrong, gives nothing: a repeated or folded header, a chunked body, an upgrade, another method.
 */
export function readPlainHead(text: string): RequestHead | undefined {
  const [, method, url] = PLAIN_HEAD.exec(text) ?? [];
  if (method === undefined || url === undefined) return undefined;

  const headers: Record<string, string> = {};
  for (let start = text.indexOf('\r\n'); start >= 0; ) {
    const colon = text.indexOf(':', start);
    const end = text.indexOf('\r\n', colon);
    const name = text.slice(start + 2, colon).toLowerCase();
    if (name in headers) return undefined;
    headers[name] = text.slice(colon + 1, end < 0 ? undefined : end).trim();
    start = end;
  }

  const { host, expect, connection = 'keep-alive', 'content-length': length = '0' } = headers;
  const plain =
    host !== undefined &&
    expect === undefined &&
    headers['transfer-encoding'] === undefined &&
    connection.toLowerCase() === 'keep-alive' &&
    LENGTH.test(length);
  return plain ? { method, url, headers } : undefined;
}
