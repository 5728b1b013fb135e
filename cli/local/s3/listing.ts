import { type AwsReply, type S3Call, xmlReply } from './call.ts';
import type { ObjectStore, StoredObject } from './object-store.ts';

const PAGE_SIZE = 1000;

/** An object, or with none, a common prefix. */
interface Entry {
  readonly name: string;
  /** S3 orders keys by their UTF-8 bytes. */
  readonly bytes: Buffer;
  readonly object?: StoredObject;
}

/** Answers both versions of ListObjects. */
export function listObjects(store: ObjectStore, { bucket, query }: S3Call): AwsReply {
  const prefix = query.get('prefix') ?? '';
  const delimiter = query.get('delimiter') ?? '';
  const maxKeys = Math.max(0, Math.min(Number(query.get('max-keys') ?? PAGE_SIZE) || 0, PAGE_SIZE));
  const token = query.get('continuation-token');
  const after = token
    ? Buffer.from(token, 'base64url')
    : Buffer.from(query.get('start-after') ?? query.get('marker') ?? '');

  const entries = new Map<string, Entry>();
  for (const [key, object] of store.objects(bucket)) {
    if (!key.startsWith(prefix)) continue;
    const cut = delimiter ? key.indexOf(delimiter, prefix.length) : -1;
    const name = cut < 0 ? key : key.slice(0, cut + delimiter.length);
    if (!entries.has(name)) entries.set(name, { name, bytes: Buffer.from(name), ...(cut < 0 && { object }) });
  }
  const rest = [...entries.values()]
    .filter(({ bytes }) => bytes.compare(after) > 0)
    .sort((a, b) => a.bytes.compare(b.bytes));
  const page = rest.slice(0, maxKeys);
  const last = rest.length > page.length ? page.at(-1) : undefined;

  const encoding = query.get('encoding-type') ?? undefined;
  const encode = (text: string): string => (encoding ? encodeURIComponent(text) : text);
  return xmlReply('ListBucketResult', {
    Name: bucket,
    Prefix: encode(prefix),
    Delimiter: encode(delimiter) || undefined,
    EncodingType: encoding,
    MaxKeys: maxKeys,
    KeyCount: page.length,
    IsTruncated: last !== undefined,
    ...(query.get('list-type') === '2'
      ? { NextContinuationToken: last?.bytes.toString('base64url') }
      : { NextMarker: last && encode(last.name) }),
    Contents: page.flatMap(({ object }) =>
      object
        ? {
            Key: encode(object.key),
            LastModified: new Date(object.modifiedAt).toISOString(),
            ETag: object.etag,
            Size: object.size,
            StorageClass: 'STANDARD',
          }
        : [],
    ),
    CommonPrefixes: page.filter(({ object }) => !object).map(({ name }) => ({ Prefix: encode(name) })),
  });
}
