/** What `importFileAccess` in `gpu-worker/index.ts` gives the command line. */

export { bufferSource, fileSource, streamSource } from '../../datasets/byte-source.ts';
export { partitionsOf } from '../../datasets/partitions.ts';
export { contentTypeOf } from '../../datasets/scoring/join-results.ts';
export { s3Source, uploadIf } from '../../fleet/jobs/s3-objects.ts';
export { listWhole } from '../../repository/stores/local-store.ts';
export { readText } from '../../repository/stores/open-store.ts';
export { clientOf, parseS3Url, s3Failure } from '../../repository/stores/s3-store.ts';
export { isRemote, normalizeLocation } from '../../repository/stores/store.ts';
