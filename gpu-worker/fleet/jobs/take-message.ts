/** Runs the step that a message asks for, and sees that whatever goes wrong ends in a later try or a failed job. */
import pLimit from 'p-limit';
import { objectEvents } from '../../../contracts/aws/s3-events.ts';
import { messageOf, quote } from '../../../contracts/errors.ts';
import { endMarkerKey, settleRun } from '../../../contracts/jobs/ending.ts';
import { type Run, workPrefix } from '../../../contracts/jobs/keys.ts';
import { isJobMessage, type JobMessage, tokenOfBody } from '../../../contracts/jobs/messages.ts';
import { isLive, runOf, shortened } from '../../../contracts/jobs/rules.ts';
import type { StoredJob } from '../../../contracts/jobs/store.ts';
import { type JobServices, LiveJob, RunIsOver, unlessOver } from './live-job.ts';
import { isPermanent, respondTo } from './retry-policy.ts';
import { ObjectChangedError } from './s3-source.ts';
import { scoreJobShard } from './score-step.ts';
import { splitJob } from './split-step.ts';
import { startJob } from './start-step.ts';

export interface Delivery {
  readonly body: string;
  readonly receiveCount: number;
}

/** Resolves once the message may be deleted: its step is done, or another message carries it on. */
export async function takeMessage(
  services: JobServices,
  { body, receiveCount }: Delivery,
  stopping: AbortSignal,
): Promise<void> {
  const { store, log } = services;
  const take = (stored: StoredJob | undefined, message: JobMessage): Promise<void> =>
    takeStep(services, stored, message, receiveCount > 1, stopping);

  let message: unknown;
  try {
    message = JSON.parse(body);
  } catch {
    return log.warn(`Dropped a batch message that is not JSON: ${quote(body)}`);
  }
  if (isJobMessage(message)) return take(await store.read(message.run.input), message);
  // During a deploy a newer worker's message can reach an older one, which must leave it for others.
  if ((message as Partial<JobMessage> | null)?.run)
    throw new Error(`This worker cannot read the message ${quote(body)}.`);

  for (const event of objectEvents(message)) {
    const stored = await store.jobOfEvent(event);
    if (stored)
      await take(stored, { version: 1, step: 'start', run: runOf(stored.record), token: tokenOfBody(body) });
  }
}

async function takeStep(
  services: JobServices,
  stored: StoredJob | undefined,
  message: JobMessage,
  redelivered: boolean,
  stopping: AbortSignal,
): Promise<void> {
  let record = stored?.record;
  if (stored !== undefined && isLive(message.run, record)) {
    const job = new LiveJob(services, stored, message);
    try {
      await watching(job, stopping, () => runStep(job, message, redelivered));
    } catch (error) {
      if (stopping.aborted && !isPermanent(error)) throw error;
      if (!(error instanceof RunIsOver)) await recover(job, message, error).catch(unlessOver);
    }
    if (isLive(message.run, job.record)) return;
    // The run that replaced this one may have ended since it was seen, and before this one's last write landed.
    const seen = job.record;
    record = seen.state === 'running' ? (await services.store.read(message.run.input))?.record : seen;
  }
  await settleRun(services.store, message, record, services.announce);
  if (message.step !== 'start') await removeWork(services, message.run);
}

function runStep(job: LiveJob, message: JobMessage, redelivered: boolean): Promise<void> {
  if (message.step === 'score') return scoreJobShard(job, message.shard, redelivered);
  return message.step === 'split' ? splitJob(job) : startJob(job);
}

/** Interrupts `work` soon after its job is cancelled or replaced, and at once when the worker stops. */
async function watching(job: LiveJob, stopping: AbortSignal, work: () => Promise<void>): Promise<void> {
  stopping.throwIfAborted();
  const interrupt = (): void => job.interrupt();
  // A look that fails changes nothing: every write is conditional, whether or not the news has come.
  const timer = setInterval(() => job.confirm().catch(() => {}), job.services.settings.pollSeconds * 1000);
  stopping.addEventListener('abort', interrupt);
  try {
    await work();
  } finally {
    clearInterval(timer);
    stopping.removeEventListener('abort', interrupt);
  }
}

async function recover(job: LiveJob, message: JobMessage, error: unknown): Promise<void> {
  const { store, settings, send } = job.services;
  if (error instanceof ObjectChangedError) {
    // The new upload's job takes the record over now, so that nobody sees a failure in between.
    if (error.key === job.run.input) await store.claim(error.key);
    return job.end({ state: 'failed', reason: error.message });
  }

  const response = respondTo(error, message.waitingSince, Date.now(), settings.modelWaitSeconds);
  const reason = shortened(response.reason);
  if (response.action === 'fail') return job.end({ state: 'failed', reason });
  if (response.action === 'redeliver') {
    await job.change(() => ({ lastError: reason }));
    throw new Error(`Job ${job.run.id}: ${messageOf(error)}`, { cause: error });
  }
  await job.change((record) =>
    record.reason === reason
      ? undefined
      : { reason, stage: record.modelVersion === undefined ? 'waiting' : record.stage },
  );
  await send({ ...message, waitingSince: response.since }, settings.pollSeconds);
}

/** The bucket's lifecycle rule takes whatever this misses. */
async function removeWork({ store: { bucket } }: JobServices, run: Run): Promise<void> {
  const objects = (await bucket.list(workPrefix(run))).filter(({ key }) => key !== endMarkerKey(run));
  await pLimit(16).map(objects, ({ key }) => bucket.delete(key));
}
