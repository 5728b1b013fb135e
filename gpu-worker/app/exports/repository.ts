/** What `importRepository` in `gpu-worker/index.ts` gives the command line. */

export { mergeConfigs, withoutRollout } from '../../config/model-config.ts';
export {
  deploymentRoot,
  describeEmpty,
  filesRevisionOf,
  isConfigFile,
  isUploading,
  modelIn,
  modelsIn,
  TRITON_FILE,
  versionNumberOf,
  YAML_FILES,
} from '../../repository/layout.ts';
export { readModelConfig, readYamlIn, versionsOf } from '../../repository/read-config.ts';
export { planVersions, trialOf } from '../../repository/rollout/plan.ts';
export {
  changeRollout,
  readRollout,
  withCanary,
  withDeletion,
  withPromotion,
  withRollback,
} from '../../repository/rollout/record.ts';
export { ROLLED_BACK } from '../../repository/status.ts';
export { reachBucketThrough, s3Store } from '../../repository/stores/s3-store.ts';
export { isHidden, totalBytes } from '../../repository/stores/store.ts';
