import type { Activity } from '../../platform/activity.ts';

/** This many crashes within the window set a model version aside. */
const STRIKES = 3;
const WINDOW_MS = 6 * 3600_000;

export interface CrashRecord {
  /** When each model version crashed the runtime, with no other running. */
  readonly strikes: Readonly<Record<string, readonly number[]>>;
  readonly suspects: readonly string[];
  readonly setAside: Readonly<Record<string, string>>;
}

export const CLEAN_RECORD: CrashRecord = { strikes: {}, suspects: [], setAside: {} };

/** Only a model that ran alone is blamed. Several become suspects, which then run one at a time. */
export function blame(record: CrashRecord, { running, hung }: Activity, now: number): CrashRecord {
  const [culprit, another] = running;
  if (culprit === undefined) return record;
  if (another !== undefined) return { ...record, suspects: [...new Set([...record.suspects, ...running])] };

  const times = [...(record.strikes[culprit] ?? []).filter((time) => now - time < WINDOW_MS), now];
  const strikes = { ...record.strikes, [culprit]: times };
  if (times.length < STRIKES) return { ...record, strikes };
  const reason = `It ${hung ? 'hung' : 'crashed'} the runtime ${STRIKES} times. Publish a new version, or restart the worker to try it again.`;
  return { strikes, suspects: [], setAside: { ...record.setAside, [culprit]: reason } };
}
