// SHIM
export { clientOf, parseS3Url, reachBucketThrough, type S3Address } from './s3-store.ts';
