import type { ObjectStore, StoredObject } from './object-store.ts';
import {
  copyObject,
  deleteObject,
  deleteObjects,
  getObject,
  MultipartUploads,
  putObject,
} from './s3-objects.ts';
import { AwsError, type AwsReply, type S3Call, xmlReply } from './wire.ts';

/** Query parameters that refine an operation. Any other picks a different one, such as `?acl`. */
const PLAIN_PARAMETER =
  /^(x-.*|response-.*|list-type|prefix|delimiter|max-(keys|uploads)|encoding-type|continuation-token|start-after|marker|fetch-owner|partNumber|AWSAccessKeyId|Signature|Expires)$/i;

interface Operation {
  /** As the S3 API names it. */
  readonly action: string;
  readonly run: () => Promise<AwsReply>;
}

type Route = readonly [action: string, answer: (call: S3Call) => AwsReply | Promise<AwsReply>];

/** Returns a function that finds a call's operation, by its method, target and subresource. */
export function createS3Api(store: ObjectStore): (call: S3Call) => Operation {
  const uploads = new MultipartUploads(store);
  const routes: Readonly<Record<string, Route>> = {
    'GET service': ['ListBuckets', () => listBuckets(store)],
    'PUT bucket': ['CreateBucket', (call) => createBucket(store, call)],
    'HEAD bucket': ['HeadBucket', () => ({})],
    'DELETE bucket': ['DeleteBucket', (call) => deleteBucket(store, call)],
    'GET bucket': ['ListObjectsV2', (call) => listObjects(store, call)],
    'GET bucket location': ['GetBucketLocation', () => xmlReply('LocationConstraint', {})],
    'GET bucket uploads': ['ListMultipartUploads', (call) => uploads.list(call)],
    'POST bucket delete': ['DeleteObjects', (call) => deleteObjects(store, call)],
    'PUT object': ['PutObject', (call) => putObject(store, call)],
    'PUT object copy': ['CopyObject', (call) => copyObject(store, call)],
    'GET object': ['GetObject', (call) => getObject(store, call)],
    'HEAD object': ['HeadObject', (call) => getObject(store, call)],
    'DELETE object': ['DeleteObject', (call) => deleteObject(store, call)],
    'GET object tagging': ['GetObjectTagging', () => xmlReply('Tagging', { TagSet: {} })],
    'POST object uploads': ['CreateMultipartUpload', (call) => uploads.create(call)],
    'PUT object uploadId': ['UploadPart', (call) => uploads.putPart(call)],
    'PUT object uploadId copy': ['UploadPartCopy', (call) => uploads.putPart(call)],
    'POST object uploadId': ['CompleteMultipartUpload', (call) => uploads.complete(call)],
    'DELETE object uploadId': ['AbortMultipartUpload', (call) => uploads.abort(call)],
  };
  return (call) => {
    const selector = selectorOf(call);
    const route = routes[selector];
    if (!route) throw new AwsError(501, 'NotImplemented', `The embedded S3 does not offer "${selector}".`);
    const [action, answer] = route;
    async function run(): Promise<AwsReply> {
      if (action !== 'ListBuckets' && action !== 'CreateBucket') store.objects(call.bucket);
      return answer(call);
    }
    return { action, run };
  };
}

function selectorOf({ method, bucket, key, query, headers }: S3Call): string {
  return [
    method,
    key ? 'object' : bucket ? 'bucket' : 'service',
    ...[...query.keys()].filter((name) => !PLAIN_PARAMETER.test(name)),
    ...('x-amz-copy-source' in headers ? ['copy'] : []),
  ].join(' ');
}

function listBuckets(store: ObjectStore): AwsReply {
  const Bucket = store.bucketNames().map((Name) => ({ Name, CreationDate: new Date(0).toISOString() }));
  return xmlReply('ListAllMyBucketsResult', { Buckets: { Bucket } });
}

function createBucket(store: ObjectStore, { bucket }: S3Call): AwsReply {
  store.createBucket(bucket);
  return {};
}

function deleteBucket(store: ObjectStore, { bucket }: S3Call): AwsReply {
  store.deleteBucket(bucket);
  return { status: 204 };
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
function listObjects(store: ObjectStore, { bucket, query }: S3Call): AwsReply {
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
    Contents: page
      .flatMap(({ object }) => object ?? [])
      .map(({ key, modifiedAt, etag, size }) => ({
        Key: encode(key),
        LastModified: new Date(modifiedAt).toISOString(),
        ETag: etag,
        Size: size,
        StorageClass: 'STANDARD',
      })),
    CommonPrefixes: page.filter(({ object }) => !object).map(({ name }) => ({ Prefix: encode(name) })),
  });
}
