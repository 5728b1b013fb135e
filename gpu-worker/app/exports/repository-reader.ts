/** What `importRepositoryReader` in `gpu-worker/index.ts` gives the command line. */
export { readModelConfig, readYamlIn, versionsOf } from '../../repository/read-config.ts';
export { deploymentRoot } from '../../repository/repository-settings.ts';
export { describeEmpty, ROLLED_BACK } from '../../repository/status.ts';
export { reachBucketThrough } from '../../repository/stores/s3-address.ts';
export { s3Store } from '../../repository/stores/s3-store.ts';
