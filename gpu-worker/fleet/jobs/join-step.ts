import pLimit from 'p-limit';
import { claimStep } from '../../../contracts/jobs/ending.ts';
import type { LiveJob } from './live-job.ts';
import { type Plan, type SplitFile, stepClaimKey } from './plan.ts';
import { finishJob, type Published, publishFile, publishUnreadable } from './publish.ts';
import { readShardResult, type ShardResult } from './shard-results.ts';
import { addTallies, EMPTY_TALLY } from './tally.ts';

/** For a job whose every shard is done. A second try passes over the results that the first published. */
export async function joinJob(job: LiveJob, plan: Plan): Promise<void> {
  if (!(await claimStep(job.bucket, stepClaimKey(job.run, 'join'), job.token))) return;
  const shards = Array.from({ length: plan.shards }, (_, shard) => shard);
  const results = await pLimit(16).map(shards, (shard) => readShardResult(job, shard));

  const published: Published[] = [];
  for (const file of plan.splitFiles)
    published.push(await joinFile(job, file, results.slice(file.start, file.end)));
  for (const result of results) if (result.kind === 'bundle') published.push(result.tally);
  await finishJob(job, { ...published[0], ...published.reduce(addTallies, EMPTY_TALLY) });
}

function joinFile(
  job: LiveJob,
  { file, layout }: SplitFile,
  results: readonly ShardResult[],
): Promise<Published> {
  const unreadable = results.find((result) => result.kind === 'unreadable');
  if (unreadable !== undefined) return publishUnreadable(job, file, unreadable.reason);
  return publishFile(
    job,
    file,
    layout,
    results.filter((result) => result.kind === 'piece'),
  );
}
