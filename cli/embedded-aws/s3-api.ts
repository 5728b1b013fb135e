import type { ObjectStore, StoredObject } from './object-store.ts';
import { MultipartUploads } from './s3-multipart.ts';
import { copyObject, deleteObject, deleteObjects, getObject, putObject } from './s3-objects.ts';
import { AwsError, type AwsReply, type S3Call, xmlReply } from './wire.ts';

/** Query parameters that refine an operation. Any other picks a different one, such as `?acl`. */
const PLAIN_PARAMETER =
  /^(x-.*|response-.*|list-type|prefix|delimiter|max-(keys|uploads)|encoding-type|continuation-token|start-after|marker|fetch-owner|partNumber|AWSAccessKeyId|Signature|Expires)$/i;

type Operation = (call: S3Call) => AwsReply | Promise<AwsReply>;

/** Each operation's name in the S3 API, by the method, target and subresource that select it. */
const NAMES = {
  'GET service': 'ListBuckets',
  'PUT bucket': 'CreateBucket',
  'HEAD bucket': 'HeadBucket',
  'DELETE bucket': 'DeleteBucket',
  'GET bucket': 'ListObjectsV2',
  'GET bucket location': 'GetBucketLocation',
  'GET bucket uploads': 'ListMultipartUploads',
  'POST bucket delete': 'DeleteObjects',
  'PUT object': 'PutObject',
  'PUT object copy': 'CopyObject',
  'GET object': 'GetObject',
  'HEAD object': 'HeadObject',
  'DELETE object': 'DeleteObject',
  'GET object tagging': 'GetObjectTagging',
  'POST object uploads': 'CreateMultipartUpload',
  'PUT object uploadId': 'UploadPart',
  'PUT object uploadId copy': 'UploadPartCopy',
  'POST object uploadId': 'CompleteMultipartUpload',
  'DELETE object uploadId': 'AbortMultipartUpload',
} as const;

export type S3Action = (typeof NAMES)[keyof typeof NAMES];

export function s3ActionOf({ method, bucket, key, query, headers }: S3Call): S3Action {
  const selector = [
    method,
    key ? 'object' : bucket ? 'bucket' : 'service',
    ...[...query.keys()].filter((name) => !PLAIN_PARAMETER.test(name)),
    ...('x-amz-copy-source' in headers ? ['copy'] : []),
  ].join(' ');
  if (selector in NAMES) return NAMES[selector as keyof typeof NAMES];
  throw new AwsError(501, 'NotImplemented', `The embedded S3 does not offer "${selector}".`);
}

export function createS3Api(store: ObjectStore): (action: S3Action, call: S3Call) => Promise<AwsReply> {
  const uploads = new MultipartUploads(store);
  const operations: Record<S3Action, Operation> = {
    ListBuckets: () =>
      xmlReply('ListAllMyBucketsResult', {
        Buckets: {
          Bucket: store.bucketNames().map((Name) => ({ Name, CreationDate: new Date(0).toISOString() })),
        },
      }),
    CreateBucket: ({ bucket }) => {
      store.createBucket(bucket);
      return {};
    },
    HeadBucket: () => ({}),
    DeleteBucket: ({ bucket }) => {
      store.deleteBucket(bucket);
      return { status: 204 };
    },
    ListObjectsV2: (call) => listObjects(store, call),
    GetBucketLocation: () => xmlReply('LocationConstraint', {}),
    ListMultipartUploads: (call) => uploads.list(call),
    DeleteObjects: (call) => deleteObjects(store, call),
    PutObject: (call) => putObject(store, call),
    CopyObject: (call) => copyObject(store, call),
    GetObject: (call) => getObject(store, call),
    HeadObject: (call) => getObject(store, call),
    DeleteObject: (call) => deleteObject(store, call),
    GetObjectTagging: () => xmlReply('Tagging', { TagSet: {} }),
    CreateMultipartUpload: (call) => uploads.create(call),
    UploadPart: (call) => uploads.putPart(call),
    UploadPartCopy: (call) => uploads.putPart(call),
    CompleteMultipartUpload: (call) => uploads.complete(call),
    AbortMultipartUpload: (call) => uploads.abort(call),
  };
  return async (action, call) => {
    if (action !== 'ListBuckets' && action !== 'CreateBucket') store.objects(call.bucket);
    return operations[action](call);
  };
}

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
