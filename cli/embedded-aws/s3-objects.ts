/** S3's operations on objects, whether they arrive whole or in parts. */

import { createHash, randomUUID } from 'node:crypto';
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
function commit(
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

function openCopySource(store: ObjectStore, call: S3Call): { source: StoredObject; bytes: Readable } {
  const { headers } = call;
  const { bucket, key } = splitPath(String(headers['x-amz-copy-source']));
  const source = store.require(bucket, key);
  requireMatch(source, headers['x-amz-copy-source-if-match']?.toString());
  const range = byteRange(headers['x-amz-copy-source-range']?.toString(), source.size);
  return { source, bytes: store.read(source, range?.[0], range?.[1]) };
}

function keptHeaders(headers: IncomingHttpHeaders): Record<string, string> {
  const kept: Record<string, string> = {};
  for (const [name, given] of Object.entries(headers)) {
    const value =
      name === 'content-encoding' ? String(given).replace(/,? *aws-chunked,? */, '') : String(given);
    if (KEPT_HEADERS.test(name) && value !== '') kept[name] = value;
  }
  return kept;
}

function matches({ etag }: Content, condition: string | undefined): boolean {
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

const MIN_PART_BYTES = 5 * 2 ** 20;
const MAX_PARTS = 10_000;

interface Upload {
  readonly id: string;
  readonly bucket: string;
  readonly key: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly parts: Map<number, Content>;
}

/** Uploads under way. A restart forgets them, and the store then frees their parts. */
export class MultipartUploads {
  private readonly uploads = new Map<string, Upload>();

  constructor(private readonly store: ObjectStore) {}

  create({ bucket, key, headers }: S3Call): AwsReply {
    const id = randomUUID();
    this.uploads.set(id, { id, bucket, key, headers: keptHeaders(headers), parts: new Map() });
    return xmlReply('InitiateMultipartUploadResult', { Bucket: bucket, Key: key, UploadId: id });
  }

  /** Takes the part from the body, or from another object. */
  async putPart(call: S3Call): Promise<AwsReply> {
    const { parts } = this.find(call);
    const number = Number(call.query.get('partNumber'));
    if (!Number.isInteger(number) || number < 1 || number > MAX_PARTS) {
      throw new AwsError(400, 'InvalidArgument', `A part number is from 1 to ${MAX_PARTS}.`);
    }
    const copying = 'x-amz-copy-source' in call.headers;
    const part = await this.store.receive(copying ? openCopySource(this.store, call).bytes : call.body);
    const replaced = parts.get(number);
    if (replaced !== undefined) this.store.discard(replaced);
    parts.set(number, part);
    return copying ? xmlReply('CopyPartResult', { ETag: part.etag }) : { headers: { etag: part.etag } };
  }

  async complete(call: S3Call): Promise<AwsReply> {
    const upload = this.find(call);
    const parts = chosenParts(upload, await readDocument(call.body));
    const { store } = this;
    async function* joined(): AsyncGenerator<Buffer> {
      for (const part of parts) yield* store.read(part);
    }
    const digests = Buffer.from(parts.map(({ etag }) => etag.slice(1, -1)).join(''), 'hex');
    const etag = `"${createHash('md5').update(digests).digest('hex')}-${parts.length}"`;
    const content = { ...(await store.receive(joined())), etag };
    commit(store, call, content, upload.headers, 'CompleteMultipartUpload');
    this.forget(upload);
    return xmlReply('CompleteMultipartUploadResult', { Bucket: call.bucket, Key: call.key, ETag: etag });
  }

  abort(call: S3Call): AwsReply {
    this.forget(this.find(call));
    return { status: 204 };
  }

  list({ bucket, query }: S3Call): AwsReply {
    const uploads = [...this.uploads.values()]
      .filter((upload) => upload.bucket === bucket && upload.key.startsWith(query.get('prefix') ?? ''))
      .map(({ key, id }) => ({ Key: key, UploadId: id }));
    return xmlReply('ListMultipartUploadsResult', { Bucket: bucket, IsTruncated: false, Upload: uploads });
  }

  private find({ query }: S3Call): Upload {
    const upload = this.uploads.get(query.get('uploadId') ?? '');
    if (upload === undefined) throw new AwsError(404, 'NoSuchUpload', 'There is no upload with this id.');
    return upload;
  }

  private forget({ id, parts }: Upload): void {
    this.uploads.delete(id);
    for (const part of parts.values()) this.store.discard(part);
  }
}

function chosenParts({ parts }: Upload, xml: string): Content[] {
  const numbers = textsOf(xml, 'PartNumber').map(Number);
  const etags = textsOf(xml, 'ETag');
  if (numbers.length === 0) throw new AwsError(400, 'MalformedXML', 'Name at least one part.');
  return numbers.map((number, index) => {
    const part = parts.get(number);
    if (part === undefined || !matches(part, etags[index])) {
      throw new AwsError(400, 'InvalidPart', `Part ${number} is missing, or has another ETag.`);
    }
    if (number <= (numbers[index - 1] ?? 0))
      throw new AwsError(400, 'InvalidPartOrder', 'Parts must ascend.');
    if (index < numbers.length - 1 && part.size < MIN_PART_BYTES) {
      throw new AwsError(400, 'EntityTooSmall', `Part ${number} is under 5 MiB, and is not the last.`);
    }
    return part;
  });
}
