/** What `importRequestWriter` in `gpu-worker/index.ts` gives the command line. */

export { carriedMembers, JsonLinesWriter } from '../../datasets/json/write.ts';
export { openShard, readShard } from '../../datasets/read-shard.ts';
export { groupRecords, joinInputs } from '../../datasets/scoring/run-records.ts';
export { encodePredictRequest } from '../../tensor/proto/serving.ts';
