/** What `importScoring` in `gpu-worker/index.ts` gives the command line. */
export { batchSettingsSchema } from '../../config/batch-settings.ts';
export { carriedMembers, JsonLinesWriter } from '../../datasets/json/write.ts';
export { answerLine } from '../../datasets/openai/answer-lines.ts';
export { openShard, readShard } from '../../datasets/read-shard.ts';
export { isBadData } from '../../datasets/records.ts';
export { joinResults } from '../../datasets/scoring/join-results.ts';
export { groupRecords, joinInputs } from '../../datasets/scoring/run-records.ts';
export { scoreShard, truncationNote } from '../../datasets/scoring/score-shard.ts';
export { splitDataset } from '../../datasets/split.ts';
export { chooseSignature } from '../../servable/call.ts';
export { encodePredictRequest } from '../../tensor/proto/serving.ts';
