/** What workers send each other about a job. The batch queue also carries S3's own events. */
import { digest, type Run } from './keys.ts';

export type JobStep =
  /** On the batch queue: the job again, after a wait for its model. */
  | { readonly step: 'start' }
  /** On the shard queue, like `score`. */
  | { readonly step: 'split' }
  | { readonly step: 'score'; readonly shard: number };

export type JobMessage = JobStep & {
  readonly version: 1;
  readonly run: Run;
  /** Stays the same when the message is delivered or sent again. A step that only one may take is claimed with it. */
  readonly token: string;
  /** When the wait for the model began, in milliseconds since the epoch. */
  readonly waitingSince?: number;
};

export function isJobMessage(message: unknown): message is JobMessage {
  const { version, step } = (message ?? {}) as Partial<JobMessage>;
  return version === 1 && (step === 'start' || step === 'split' || step === 'score');
}

/** The token of a message that has none of its own, as an S3 event has not. */
export function tokenOfBody(body: string): string {
  return digest(body, 32);
}
