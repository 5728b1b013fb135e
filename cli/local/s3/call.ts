import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { Writable } from 'node:stream';
import { AwsError } from '../aws-error.ts';
import { decodeAwsChunked } from './aws-chunked.ts';
import { type XmlFields, xmlDocument } from './xml.ts';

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
  return { status, headers: { 'content-type': 'application/xml' }, body: xmlDocument(root, fields) };
}
