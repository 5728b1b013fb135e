/** What `importFileAccess` in `gpu-worker/index.ts` gives the command line. */

export { bufferSource, fileSource, streamSource } from '../../datasets/byte-source.ts';
export { partitionsOf } from '../../datasets/partitions.ts';
export { contentTypeOf } from '../../datasets/writers/join.ts';
export { s3Source } from '../../fleet/jobs/s3-source.ts';
export { uploadIf } from '../../fleet/jobs/upload.ts';
export { listWhole } from '../../repository/stores/local-store.ts';
export { isRemote, normalizeLocation, readText } from '../../repository/stores/open-store.ts';
export { clientOf, parseS3Url } from '../../repository/stores/s3-address.ts';
export { s3Failure } from '../../repository/stores/s3-failure.ts';
