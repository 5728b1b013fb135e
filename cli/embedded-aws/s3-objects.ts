import type { IncomingHttpHeaders } from 'node:http';
import type { Readable } from 'node:stream';
import type { Content, ObjectStore, StoredObject } from './object-store.ts';
import { AwsError, type AwsReply, readDocument, type S3Call, splitPath, textsOf, xmlReply } from './wire.ts';

const KEPT_HEADERS = /^(content-(type|encoding|disposition|language)|cache-control|expires|x-amz-meta-.+)$/;

export async function putObject(store: ObjectStore, call: S3Call): Promise<AwsReply> {
  const content = await store.receive(call.body);
  const { etag } = commit(store, call, content, keptHeaders(call.headers), 'Put');
  return { headers: { etag } };
}

export async function copyObject(store: ObjectStore, call: S3Call): Promise<AwsReply> {
  const { source, bytes } = openCopySource(store, call);
  const replace = call.headers['x-amz-metadata-directive'] === 'REPLACE';
  const headers = replace ? keptHeaders(call.headers) : source.headers;
  const { etag, modifiedAt } = commit(store, call, await store.receive(bytes), headers, 'Copy');
  return xmlReply('CopyObjectResult', { ETag: etag, LastModified: new Date(modifiedAt).toISOString() });
}

/** Answers HEAD too. */
export function getObject(store: ObjectStore, { method, bucket, key, query, headers }: S3Call): AwsReply {
  const object = store.require(bucket, key);
  requireMatch(object, headers['if-match']);
  const { etag, size, modifiedAt } = object;
  if (matches(object, headers['if-none-match'])) return { status: 304, headers: { etag } };

  const range = byteRange(headers.range, size);
  const [start, end] = range ?? [0, size - 1];
  const disposition = query.get('response-content-disposition');
  return {
    status: range ? 206 : 200,
    headers: {
      'content-type': 'binary/octet-stream',
      ...object.headers,
      ...(disposition && { 'content-disposition': disposition }),
      ...(range && { 'content-range': `bytes ${start}-${end}/${size}` }),
      'accept-ranges': 'bytes',
      'content-length': end - start + 1,
      'last-modified': new Date(modifiedAt).toUTCString(),
      etag,
    },
    body: method === 'HEAD' ? undefined : store.sender(object, start, end),
  };
}

export function deleteObject(store: ObjectStore, { bucket, key, headers }: S3Call): AwsReply {
  if (headers['if-match'] !== undefined) requireMatch(store.require(bucket, key), headers['if-match']);
  store.delete(bucket, key);
  return { status: 204 };
}

export async function deleteObjects(store: ObjectStore, { bucket, body }: S3Call): Promise<AwsReply> {
  const xml = await readDocument(body);
  const keys = textsOf(xml, 'Key');
  if (keys.length === 0 || keys.length > 1000)
    throw new AwsError(400, 'MalformedXML', 'Name 1 to 1,000 keys.');
  for (const key of keys) store.delete(bucket, key);
  const quiet = textsOf(xml, 'Quiet')[0] === 'true';
  return xmlReply('DeleteResult', { Deleted: quiet ? [] : keys.map((Key) => ({ Key })) });
}

/** Makes `content` the object, if the call's conditions hold now that all of it has arrived. */
export function commit(
  store: ObjectStore,
  { bucket, key, headers: conditions }: S3Call,
  content: Content,
  headers: StoredObject['headers'],
  eventName: string,
): StoredObject {
  try {
    if (conditions['if-match'] !== undefined)
      requireMatch(store.require(bucket, key), conditions['if-match']);
    if (conditions['if-none-match'] !== undefined && store.objects(bucket).has(key))
      throw preconditionFailed();
    return store.put(bucket, { ...content, key, headers }, eventName);
  } catch (error) {
    store.discard(content);
    throw error;
  }
}

export function openCopySource(
  store: ObjectStore,
  { headers }: S3Call,
): { source: StoredObject; bytes: Readable } {
  const { bucket, key } = splitPath(String(headers['x-amz-copy-source']));
  const source = store.require(bucket, key);
  requireMatch(source, headers['x-amz-copy-source-if-match']?.toString());
  const range = byteRange(headers['x-amz-copy-source-range']?.toString(), source.size);
  return { source, bytes: store.read(source, range?.[0], range?.[1]) };
}

export function keptHeaders(headers: IncomingHttpHeaders): Record<string, string> {
  const kept: Record<string, string> = {};
  for (const [name, given] of Object.entries(headers)) {
    const value =
      name === 'content-encoding' ? String(given).replace(/,? *aws-chunked,? */, '') : String(given);
    if (KEPT_HEADERS.test(name) && value !== '') kept[name] = value;
  }
  return kept;
}

export function matches({ etag }: Content, condition: string | undefined): boolean {
  return condition === '*' || condition === etag || `"${condition}"` === etag;
}

function requireMatch(object: StoredObject, condition: string | undefined): void {
  if (condition !== undefined && !matches(object, condition)) throw preconditionFailed();
}

function preconditionFailed(): AwsError {
  return new AwsError(412, 'PreconditionFailed', 'A condition of the request does not hold.');
}

/** The first and last byte. As in HTTP, a range that is not well formed is ignored. */
function byteRange(header: string | undefined, size: number): [number, number] | undefined {
  const [, first, last] = /^bytes=(\d*)-(\d*)$/.exec(header ?? '') ?? [];
  if ((!first && !last) || (first && last && Number(last) < Number(first))) return undefined;
  const start = first ? Number(first) : Math.max(0, size - Number(last));
  if (start >= size) throw new AwsError(416, 'InvalidRange', `The object has only ${size} bytes.`);
  return [start, first && last ? Math.min(Number(last), size - 1) : size - 1];
}
