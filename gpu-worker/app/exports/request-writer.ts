/** What `importRequestWriter` in `gpu-worker/index.ts` gives the command line. */
export { openShard, readShard } from '../../datasets/read-shard.ts';
export { groupRecords, joinInputs } from '../../datasets/scoring/run-records.ts';
export { carriedMembers, JsonLinesWriter } from '../../datasets/writers/json-lines.ts';
export { encodePredictRequest } from '../../protocols/tf-serving/messages.ts';
