/** What `importScoring` in `gpu-worker/index.ts` gives the command line. */
export { batchSettingsSchema } from '../../config/batch-settings.ts';
export { isBadData } from '../../datasets/records.ts';
export { joinResults } from '../../datasets/scoring/join-results.ts';
export { scoreShard, truncationNote } from '../../datasets/scoring/score-shard.ts';
export { splitDataset } from '../../datasets/split.ts';
export { chooseSignature } from '../../servable/call.ts';
