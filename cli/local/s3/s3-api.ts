import { AwsError } from '../aws-error.ts';
import { type AwsReply, type S3Call, xmlReply } from './call.ts';
import { listObjects } from './listing.ts';
import { MultipartUploads } from './multipart.ts';
import type { ObjectStore } from './object-store.ts';
import { copyObject, deleteObject, deleteObjects, getObject, putObject } from './objects.ts';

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
