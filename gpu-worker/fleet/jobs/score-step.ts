import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import { messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { claimStep } from '../../../contracts/jobs/ending.ts';
import { joinJob } from './join-step.ts';
import type { JobModel, LiveJob } from './live-job.ts';
import {
  type DataFile,
  donePrefix,
  nextShard,
  type Plan,
  planKey,
  type ShardWork,
  SMALL_FILE_BYTES,
  shardWorkKey,
  stepClaimKey,
} from './plan.ts';
import { publishUnreadable } from './publish.ts';
import { isPermanent } from './retry-policy.ts';
import { s3Source } from './s3-source.ts';
import { cutFile, scoreFile, scorePiece, withSpools } from './score-file.ts';
import { commitShard, finisherOf, type ShardResult } from './shard-results.ts';
import { readWork } from './split-step.ts';
import type { Spool } from './spool.ts';
import { addTallies, EMPTY_TALLY, type Tally } from './tally.ts';

/** The batcher joins the rows of files that are scored at the same time. */
const FILES_AT_ONCE = 32;
const PROGRESS_INTERVAL_MS = 1000;

/** Scores one shard unless it is done, then passes its lane on. The end of the last lane joins the results. */
export async function scoreJobShard(job: LiveJob, shard: number, redelivered: boolean): Promise<void> {
  const plan = await readWork<Plan>(job, planKey(job.run));
  const finisher = (await finisherOf(job, shard)) ?? (await score(job, plan, shard, redelivered));
  // Only the message that finished the shard goes on, so a double dies here and does not follow the whole lane.
  if (finisher !== job.token) return;

  const next = nextShard(plan, shard);
  if (next !== undefined) {
    if (Date.now() - Date.parse(job.record.updatedAt) >= PROGRESS_INTERVAL_MS)
      await recordProgress(job, plan);
    return job.send({ step: 'score', shard: next });
  }
  if ((await recordProgress(job, plan)) === plan.shards) await joinJob(job, plan);
}

/** Returns the token of the message that is responsible for the shard. */
async function score(
  job: LiveJob,
  plan: Plan,
  shard: number,
  redelivered: boolean,
): Promise<string | undefined> {
  const work = await readWork<ShardWork>(job, shardWorkKey(job.run, plan.id, shard));
  return job.withModel(async (model) => {
    const run = (): Promise<string> =>
      withSpools(async (newSpool) => commitShard(job, shard, await resultOf(job, model, work, newSpool)));
    const { statefulOp } = model.signature;
    return statefulOp === undefined ? run() : atMostOnce(job, shard, redelivered, statefulOp, run);
  });
}

async function resultOf(
  job: LiveJob,
  model: JobModel,
  work: ShardWork,
  newSpool: () => Spool,
): Promise<ShardResult> {
  if (work.kind === 'bundle') return { kind: 'bundle', tally: await scoreBundle(job, model, work.files) };
  const { file, layout, shard, spool } = work;
  const source = s3Source(job.bucket, spool ?? file, file.name);
  try {
    return { kind: 'piece', ...(await scorePiece(job, model, { layout, shard, source }, newSpool)) };
  } catch (error) {
    if (!job.record.options?.folder || !isPermanent(error)) throw error;
    return { kind: 'unreadable', reason: messageOf(error) };
  }
}

async function scoreBundle(job: LiveJob, model: JobModel, files: readonly DataFile[]): Promise<Tally> {
  const faults: unknown[] = [];
  async function scoreOne(file: DataFile): Promise<Tally> {
    job.signal.throwIfAborted();
    try {
      return await scoreFile(job, model, file, await cutFile(job, model, file, SMALL_FILE_BYTES));
    } catch (error) {
      if (!isPermanent(error)) throw error;
      return publishUnreadable(job, file, messageOf(error));
    }
  }
  // After a fault, files under way must still end before the model is let go.
  const tallies = await pLimit(model.signature.statefulOp === undefined ? FILES_AT_ONCE : 1).map(
    files,
    async (file) => {
      try {
        if (faults.length === 0) return await scoreOne(file);
      } catch (error) {
        faults.push(error);
      }
      return EMPTY_TALLY;
    },
  );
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
