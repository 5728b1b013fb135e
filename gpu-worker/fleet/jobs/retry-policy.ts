import { kindOf, messageOf } from '../../../contracts/errors.ts';

/** What to do about a step of a job that threw. */
export type Response =
  /** Send the step again in a while, at no cost to its deliveries. */
  | { readonly action: 'wait'; readonly reason: string; readonly since: number }
  | { readonly action: 'fail'; readonly reason: string }
  /** Leave it to SQS, which delivers it again a few times and then calls it a dead letter. */
  | { readonly action: 'redeliver'; readonly reason: string };

/** Whether the fault lies in the data or in what was asked, so that another try would end the same way. */
export function isPermanent(error: unknown): boolean {
  return ['invalid', 'too-large', 'unsupported', 'precondition'].includes(kindOf(error));
}

/** Times are in milliseconds since the epoch. */
export function respondTo(
  error: unknown,
  waitingSince: number | undefined,
  now: number,
  modelWaitSeconds: number,
): Response {
  const message = messageOf(error);
  if (isPermanent(error)) return { action: 'fail', reason: message };
  if (!['not-found', 'unavailable', 'busy'].includes(kindOf(error)))
    return { action: 'redeliver', reason: message };

  const since = waitingSince ?? now;
  const deadline = since + modelWaitSeconds * 1000;
  if (now < deadline) {
    return {
      action: 'wait',
      since,
      reason: `Waiting for the model until ${new Date(deadline).toISOString()}. ${message}`,
    };
  }
  const waited = modelWaitSeconds % 60 === 0 ? `${modelWaitSeconds / 60} min` : `${modelWaitSeconds} s`;
  return { action: 'fail', reason: `Gave up waiting for the model after ${waited}. ${message}` };
}
