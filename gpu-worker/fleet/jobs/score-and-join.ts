/** The two steps that end a job: scoring each of its shards, and joining their results. */

import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { claimStep } from '../../../contracts/jobs/ending.ts';
import type { ScoringModel } from '../../datasets/scoring/run-records.ts';
import { isPermanent, type LiveJob } from './live-job.ts';
import {
  type DataFile,
  donePrefix,
  nextShard,
  type Plan,
  planKey,
  type ShardWork,
  SMALL_FILE_BYTES,
  type SplitFile,
  shardWorkKey,
  stepClaimKey,
} from './plan.ts';
import { finishJob, type Published, publishFile, publishUnreadable } from './publish.ts';
import { s3Source } from './s3-objects.ts';
import { cutFile, scoreFile, scorePiece } from './score-file.ts';
import { commitShard, finisherOf, readShardResult, type ShardResult } from './shard-results.ts';
import { type Spool, withSpools } from './spool.ts';
import { addTallies, EMPTY_TALLY, type Tally } from './tally.ts';

/** The batcher joins the rows of files that are scored at the same time. */
const FILES_AT_ONCE = 32;
const PROGRESS_INTERVAL_MS = 1000;

/** Scores one shard unless it is done, then queues the next of its lane. The last shard to finish joins the results. */
export async function scoreJobShard(job: LiveJob, shard: number, redelivered: boolean): Promise<void> {
  const plan = await job.readWork<Plan>(planKey(job.run));
  const finisher = (await finisherOf(job, shard)) ?? (await scoreAndCommit(job, plan, shard, redelivered));
  // A shard may be queued twice. Only the message that wrote its result queues the next shard.
  if (finisher !== job.token) return;

  const next = nextShard(plan, shard);
  if (next !== undefined) {
    if (Date.now() - Date.parse(job.record.updatedAt) >= PROGRESS_INTERVAL_MS)
      await recordProgress(job, plan);
    return job.send({ step: 'score', shard: next });
  }
  if ((await recordProgress(job, plan)) === plan.shards) await joinJob(job, plan);
}

/** Returns the token of the message whose result counts, or nothing if another message is scoring the shard. */
async function scoreAndCommit(
  job: LiveJob,
  plan: Plan,
  shard: number,
  redelivered: boolean,
): Promise<string | undefined> {
  const work = await job.readWork<ShardWork>(shardWorkKey(job.run, plan.id, shard));
  return job.withServable(async (servable, { statefulOp }) => {
    const run = (): Promise<string> =>
      withSpools(async (newSpool) => commitShard(job, shard, await resultOf(job, servable, work, newSpool)));
    return statefulOp === undefined ? run() : atMostOnce(job, shard, redelivered, statefulOp, run);
  });
}

async function resultOf(
  job: LiveJob,
  servable: ScoringModel,
  work: ShardWork,
  newSpool: () => Spool,
): Promise<ShardResult> {
  if (work.kind === 'bundle') return { kind: 'bundle', tally: await scoreBundle(job, servable, work.files) };
  const { file, layout, shard, spool } = work;
  const source = s3Source(job.bucket, spool ?? file, file.name);
  try {
    return { kind: 'piece', ...(await scorePiece(job, servable, { layout, shard, source }, newSpool)) };
  } catch (error) {
    if (!job.record.options?.folder || !isPermanent(error)) throw error;
    return { kind: 'unreadable', reason: messageOf(error) };
  }
}

async function scoreBundle(job: LiveJob, servable: ScoringModel, files: readonly DataFile[]): Promise<Tally> {
  const faults: unknown[] = [];
  async function scoreOne(file: DataFile): Promise<Tally> {
    job.signal.throwIfAborted();
    try {
      return await scoreFile(job, servable, file, await cutFile(job, servable, file, SMALL_FILE_BYTES));
    } catch (error) {
      if (!isPermanent(error)) throw error;
      return publishUnreadable(job, file, messageOf(error));
    }
  }
  const atOnce = job.signatureOf(servable).statefulOp === undefined ? FILES_AT_ONCE : 1;
  // After a fault, the files that are under way must still end before the lease is released.
  const tallies = await pLimit(atOnce).map(files, async (file) => {
    try {
      if (faults.length === 0) return await scoreOne(file);
    } catch (error) {
      faults.push(error);
    }
    return EMPTY_TALLY;
  });
  if (faults.length > 0) throw faults[0];
  return tallies.reduce(addTallies, EMPTY_TALLY);
}

/** A run that changes the model's state cannot be repeated, so whatever interrupts it fails the job. */
async function atMostOnce(
  job: LiveJob,
  shard: number,
  redelivered: boolean,
  op: string,
  run: () => Promise<string>,
): Promise<string | undefined> {
  const failure = (cause: string): TensorlaneError =>
    new TensorlaneError(
      'precondition',
      `${cause} The model changes its state (${op}), so its records are not run a second time.`,
    );
  if (await claimStep(job.bucket, stepClaimKey(job.run, `score-${shard}`), randomUUID())) {
    return run().catch((error) => {
      throw isPermanent(error) ? error : failure(`Scoring was interrupted: ${messageOf(error)}`);
    });
  }
  if (redelivered) throw failure('A worker began to score this job and did not finish.');
  return undefined;
}

/** Returns how many shards are done. */
async function recordProgress(job: LiveJob, { shards }: Plan): Promise<number> {
  const shardsDone = (await job.bucket.list(donePrefix(job.run))).length;
  const stage = shardsDone === shards ? 'joining' : 'scoring';
  await job.change(({ progress }) =>
    shardsDone > (progress?.shardsDone ?? 0)
      ? { stage, reason: undefined, progress: { shards, shardsDone } }
      : undefined,
  );
  return shardsDone;
}

/** Publishes the results of a job whose every shard is done. A second try skips those that the first published. */
async function joinJob(job: LiveJob, plan: Plan): Promise<void> {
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
