import type { IncomingHttpHeaders } from 'node:http';

export interface RequestHead {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
}

const PLAIN_HEAD = /^(GET|POST) (\/[!-~]*) HTTP\/1\.1(?:\r\n[\w-]+:[\t -~]*)+$/;
const LENGTH = /^\d{1,9}$/;
const LENGTH_FIELD = /^(.*\r\ncontent-length: *)\d+(.*)$/is;

/** Reads the heads of one connection's requests. Most differ from the one before only in their length. */
export class HeadReader {
  /** Of the body that follows the latest head. Go by this, and not by the head's own field. */
  bodyBytes = 0;
  private last: { readonly head: RequestHead; readonly before: string; readonly after: string } | undefined;

  /** As `readPlainHead`. */
  read(text: string): RequestHead | undefined {
    const { last } = this;
    if (last !== undefined) {
      const { before, after } = last;
      const end = text.length - after.length;
      const length = text.slice(before.length, end);
      if (text.slice(0, before.length) === before && text.slice(end) === after && LENGTH.test(length)) {
        this.bodyBytes = Number(length);
        return last.head;
      }
    }
    const head = readPlainHead(text);
    const [, before, after = ''] = LENGTH_FIELD.exec(text) ?? [];
    this.last = head === undefined || before === undefined ? undefined : { head, before, after };
    this.bodyBytes = Number(head?.headers['content-length'] ?? 0);
    return head;
  }
}

/**
 * Reads a request's head, given without its final blank line, if there is only one way to read it. Anything else,
 * right or wrong, gives nothing: a repeated or folded header, a chunked body, an upgrade, another method.
 */
function readPlainHead(text: string): RequestHead | undefined {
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
