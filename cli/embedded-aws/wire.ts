/** AWS's formats on the wire: errors, S3's requests, XML, and the framing of streamed uploads. */
import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { Writable } from 'node:stream';

/** A refusal, with the status and code that AWS gives for it. */
export class AwsError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

const MAX_KEY_BYTES = 1024;
/** Room for a list of 10,000 parts, or of 1,000 long keys. */
const MAX_DOCUMENT_BYTES = 8 * 2 ** 20;

export interface S3Call {
  readonly method: string;
  /** Empty for a call to the service, as `key` is for a call to a bucket. */
  readonly bucket: string;
  readonly key: string;
  readonly query: URLSearchParams;
  /** With the `x-amz-` headers that a presigned URL carries in its query. */
  readonly headers: IncomingHttpHeaders;
  readonly body: AsyncIterable<Buffer>;
}

export interface AwsReply {
  readonly status?: number;
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: string | ((response: Writable) => Promise<void>);
}

export function readS3Call(request: IncomingMessage): S3Call {
  // Not `new URL`, which would fold the `..` and `//` that a key may hold.
  const [, path = '', search = ''] = /^([^?]*)\??(.*)$/.exec(request.url ?? '') ?? [];
  const query = new URLSearchParams(search);
  const headers = { ...request.headers };
  for (const [name, value] of query) if (/^x-amz-/i.test(name)) headers[name.toLowerCase()] = value;
  const chunked = String(headers['x-amz-content-sha256']).startsWith('STREAMING-');
  const source = request.iterator({ destroyOnReturn: false });
  const body = chunked ? decodeAwsChunked(source) : source;
  return { method: request.method ?? '', ...splitPath(path), query, headers, body };
}

export function splitPath(path: string): { bucket: string; key: string } {
  let decoded: string;
  try {
    decoded = decodeURIComponent(path);
  } catch {
    throw new AwsError(400, 'InvalidURI', 'The path is not percent-encoded UTF-8.');
  }
  const [, bucket = '', key = ''] = /^\/?([^/]*)\/?(.*)$/s.exec(decoded) ?? [];
  if (Buffer.byteLength(key) > MAX_KEY_BYTES) {
    throw new AwsError(400, 'KeyTooLongError', `A key is at most ${MAX_KEY_BYTES} bytes.`);
  }
  return { bucket, key };
}

export async function readDocument(body: AsyncIterable<Buffer>): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > MAX_DOCUMENT_BYTES) {
      throw new AwsError(400, 'MaxMessageLengthExceeded', `The body is over ${MAX_DOCUMENT_BYTES} bytes.`);
    }
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

export function xmlReply(root: string, fields: XmlFields, status = 200): AwsReply {
  const body = `<?xml version="1.0" encoding="UTF-8"?>\n${element(root, fields)}`;
  return { status, headers: { 'content-type': 'application/xml' }, body };
}

export interface XmlFields {
  readonly [name: string]: string | number | boolean | undefined | XmlFields | readonly XmlFields[];
}

const ENTITIES: Readonly<Record<string, string>> = { amp: '&', lt: '<', gt: '>', quot: '"', apos: "'" };

/** A list becomes one element for each item. */
function element(name: string, value: XmlFields[string]): string {
  if (value === undefined) return '';
  if (Array.isArray(value)) return value.map((item) => element(name, item)).join('');
  if (typeof value !== 'object')
    return `<${name}>${String(value).replace(/[&<>\r\n]/g, (text) => `&#${text.charCodeAt(0)};`)}</${name}>`;
  const children = Object.entries(value).map(([child, childValue]) => element(child, childValue));
  return `<${name}>${children.join('')}</${name}>`;
}

/** The text of each element with this name. S3's request bodies are flat enough to need no more. */
export function textsOf(xml: string, name: string): string[] {
  return Array.from(xml.matchAll(new RegExp(`<${name}>([^<]*)</${name}>`, 'g')), ([, text = '']) =>
    text.replace(/&(#x[0-9a-f]{1,5}|#\d{1,6}|\w+);/gi, (whole: string, entity: string): string =>
      entity.startsWith('#')
        ? String.fromCodePoint(Number(`0${entity.slice(1)}`))
        : (ENTITIES[entity] ?? whole),
    ),
  );
}

const MAX_LINE_BYTES = 4096;

/**
 * Takes the data out of the framing in which SDKs stream uploads: `SIZE[;signature] CRLF DATA CRLF`, repeated,
 * then a size of 0 and any trailing headers.
 */
export async function* decodeAwsChunked(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let line = '';
  let dataLeft = 0;
  let ended = false;
  for await (let chunk of source) {
    while (chunk.length > 0 && !ended) {
      if (dataLeft > 0) {
        const data = chunk.subarray(0, dataLeft);
        dataLeft -= data.length;
        chunk = chunk.subarray(data.length);
        yield data;
        continue;
      }
      const newline = chunk.indexOf(0x0a);
      const taken = newline < 0 ? chunk.length : newline + 1;
      line += chunk.toString('latin1', 0, taken);
      chunk = chunk.subarray(taken);
      if (line.length > MAX_LINE_BYTES) throw malformed();
      if (newline < 0) continue;
      if (line !== '\r\n') {
        const size = /^([0-9a-f]{1,12})(;.*)?\r\n$/i.exec(line)?.[1];
        if (size === undefined) throw malformed();
        dataLeft = Number.parseInt(size, 16);
        ended = dataLeft === 0;
      }
      line = '';
    }
  }
  if (!ended) throw malformed();
}

function malformed(): AwsError {
  return new AwsError(400, 'IncompleteBody', 'The aws-chunked body is malformed or cut short.');
}
