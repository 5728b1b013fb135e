import type { IncomingHttpHeaders } from 'node:http';

export interface RequestHead {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
}

const PLAIN_HEAD = /^(GET|POST) (\/[!-~]*) HTTP\/1\.1(?:\r\n[\w-]+:[\t -~]*)+$/;
const LENGTH = /^\d{1,9}$/;
const LENGTH_FIELD = /^(.*\r\ncontent-length: *)(\d+)/is;
const MAX_HEAD_BYTES = 8 * 1024;
const HEAD_END = Buffer.from('\r\n\r\n');
const ORIGIN = /^https?:\/\/[^/?]*\/?/i;

/** The parts of a request's target. A client that takes us for a proxy sends a whole URL, which RFC 9112 allows. */
export function splitTarget(target: string): { path: string; query: string } {
  const url = target.startsWith('/') ? target : target.replace(ORIGIN, '/');
  const mark = url.indexOf('?');
  return mark < 0 ? { path: url, query: '' } : { path: url.slice(0, mark), query: url.slice(mark + 1) };
}

/** A head, and its bytes on either side of its length. */
interface Pattern {
  readonly head: RequestHead;
  readonly before: Uint8Array;
  readonly after: Uint8Array;
}

/** Reads the heads of one connection's requests. Most differ from the first only in their length. */
export class HeadReader {
  /** Of the latest head, with its blank line. */
  headBytes = 0;
  /** Of the body that follows it. Go by this, and not by the head's own field. */
  bodyBytes = 0;
  private first: Pattern | undefined;

  /** Reads the head that `bytes` start with. It is `unusual` if it is large, or not as `readPlainHead` takes it. */
  read(bytes: Buffer): RequestHead | 'unfinished' | 'unusual' {
    if (this.first !== undefined && this.repeats(this.first, bytes)) return this.first.head;
    const end = bytes.indexOf(HEAD_END);
    if (end < 0 || end > MAX_HEAD_BYTES) return bytes.length > MAX_HEAD_BYTES ? 'unusual' : 'unfinished';
    const text = bytes.toString('latin1', 0, end);
    const head = readPlainHead(text);
    if (head === undefined) return 'unusual';

    this.headBytes = end + HEAD_END.length;
    this.bodyBytes = Number(head.headers['content-length'] ?? 0);
    // Heads that each carry an id of their own never repeat, so it would not pay to keep each.
    const [field, before = ''] = (this.first === undefined && LENGTH_FIELD.exec(text)) || [];
    if (field !== undefined) {
      const copy = new Uint8Array(bytes.subarray(0, this.headBytes));
      this.first = { head, before: copy.subarray(0, before.length), after: copy.subarray(field.length) };
    }
    return head;
  }

  private repeats({ before, after }: Pattern, bytes: Buffer): boolean {
    if (!holdsAt(bytes, 0, before)) return false;
    let at = before.length;
    let length = 0;
    for (const last = Math.min(bytes.length, at + 9); at < last && ((bytes[at] as number) ^ 0x30) < 10; at++)
      length = length * 10 + ((bytes[at] as number) ^ 0x30);
    if (at === before.length || !holdsAt(bytes, at, after)) return false;
    this.headBytes = at + after.length;
    this.bodyBytes = length;
    return true;
  }
}

function holdsAt(bytes: Uint8Array, start: number, expected: Uint8Array): boolean {
  if (start + expected.length > bytes.length) return false;
  for (let at = 0; at < expected.length; at++) if (bytes[start + at] !== expected[at]) return false;
  return true;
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
