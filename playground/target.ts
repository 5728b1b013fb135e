/** The version that a view calls, and the wait for it while the fleet wakes or the model loads. */
import { whyUnavailable } from '../contracts/fleet/model-descriptions.ts';
import { getStatus, type OnWait, type ServerStatus } from './api.ts';
import type { Child } from './dom.ts';
import { STARTING, type Stage } from './progress.ts';

export interface PageContext {
  /** The latest that the page has heard. */
  status(): ServerStatus;
  /** For an error that concerns the whole page. */
  fail(error: unknown): void;
}

export interface Target {
  readonly version: number;
  /** Whether calls name the version, and do not just get it by default. */
  readonly pinned: boolean;
}

/** A way to call one model. */
export interface CallView {
  readonly elements: Child;
  aimAt(target: Target): void;
}

/** For one call. It says what the call waits for, and ends the wait if the model cannot serve. */
export function waitFor(
  name: string,
  { version, pinned }: Target,
  { context, signal, say }: { context: PageContext; signal: AbortSignal; say(stage: Stage): void },
): OnWait {
  let asleep = !context.status().awake;
  return async (reason) => {
    const { awake, models } = await getStatus(signal).catch(context.status);
    const health = models.find((model) => model.name === name);
    // A model that is broken says "not now" as one that is loading does, but waiting for it is no use.
    const refusal = health && whyUnavailable(health, pinned ? version : undefined);
    if (refusal) throw new Error(refusal);
    asleep ||= !awake;
    say(asleep ? STARTING : ['Waiting for the model', reason ?? 'The request is queued.']);
  };
}
