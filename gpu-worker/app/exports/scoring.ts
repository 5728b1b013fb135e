/** What `importScoring` in `gpu-worker/index.ts` gives the command line. */
export { batchSettingsSchema } from '../../config/batch-settings.ts';
export { isBadData } from '../../datasets/records.ts';
export { scoreShard, truncationNote } from '../../datasets/scoring/score-shard.ts';
export { splitDataset } from '../../datasets/split.ts';
export { joinResults } from '../../datasets/writers/join.ts';
export { chooseSignature } from '../../servable/choose-signature.ts';
