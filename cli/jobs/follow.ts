import { setTimeout as sleep } from 'node:timers/promises';
import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import type { JobRecord, JobStage } from '../../contracts/jobs/record.ts';
import type { JobStore } from '../../contracts/jobs/store.ts';
import { startProgress } from '../progress.ts';
import { describeJob } from './describe.ts';
import { fetchResults, type Output } from './fetch-results.ts';

const STAGES: Readonly<Record<JobStage, string>> = {
  queued: 'waiting for a worker',
  waiting: 'waiting for the model',
  splitting: 'splitting',
  scoring: 'scoring',
  joining: 'joining the results',
};

export const OUTPUT_HELP =
  'where results go, here or as an s3:// URL (default: stdout if it is piped, or else <name>.out here)';

const MAX_POLL_MS = 2000;
/** A job outlasts a laptop's lost connection, so following it should too. */
const MAX_FAILED_POLLS = 30;

/** Shows progress until the job ends, then fetches what it wrote. The exit status says whether it succeeded. */
export async function followJob(store: JobStore, job: JobRecord, output: Output): Promise<void> {
  const ended = await untilEnded(store, job);
  process.stderr.write(describeJob(ended, store.bucket.name));
  await fetchResults(store.bucket, ended, output).catch((cause) => {
    if (kindOf(cause) === 'not-found') throw cause;
    const remedy = `The job need not run again: tensorlane jobs wait ${job.id} --output PATH`;
    throw new TensorlaneError(kindOf(cause), `${messageOf(cause)}\n${remedy}`, { cause });
  });
  if (ended.state === 'failed') process.exitCode = 1;
}

async function untilEnded(store: JobStore, first: JobRecord): Promise<JobRecord> {
  const bar = startProgress(`Job ${first.id}`);
  let job = first;
  try {
    for (
      let pollMs = 100, failures = 0;
      job.state === 'running';
      pollMs = Math.min(pollMs * 1.2, MAX_POLL_MS)
    ) {
      const { stage = 'queued', progress, reason } = job;
      if (stage === 'scoring' && progress) bar.update(progress.shardsDone, progress.shards, reason);
      else bar.update(0, 0, reason ?? STAGES[stage]);
      await sleep(pollMs);
      try {
        job = (await store.find(job.id)).record;
        failures = 0;
      } catch (error) {
        if (error instanceof TensorlaneError || ++failures > MAX_FAILED_POLLS) throw error;
      }
    }
    return job;
  } finally {
    bar.finish();
  }
}
