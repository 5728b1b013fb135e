/**
 * Notes which models are inside a native runtime, where a crash leaves no chance to say so. Its state is the
 * process's own, as a crash is. In a process with no supervisor it does nothing.
 */
import { openSync, writeSync } from 'node:fs';
import pLimit from 'p-limit';

/** What the activity file holds. */
export interface Activity {
  /** Each is `name/version`. */
  readonly running: readonly string[];
  readonly hung?: boolean;
}

interface Visit {
  readonly id: string;
  readonly since: number;
  readonly mayHang: boolean;
}

const visits = new Set<Visit>();
const oneAtATime = pLimit(1);
let file: number | undefined;
let frozen = false;
let suspects: ReadonlySet<string> = new Set();

export function trackActivity(path: string, earlierSuspects: readonly string[], hangSeconds: number): void {
  file = openSync(path, 'w');
  suspects = new Set(earlierSuspects);
  const limitMs = hangSeconds * 1000;
  setInterval(() => {
    const hung = [...visits].find(({ since, mayHang }) => mayHang && performance.now() - since > limitMs);
    if (hung === undefined) return;
    record({ running: [hung.id], hung: true });
    // Nothing less stops a thread that is stuck in native code.
    process.kill(process.pid, 'SIGKILL');
  }, 1000).unref();
}

/** Notes that `name/version` has entered its runtime. Call what this returns when it has left. */
export function enterRuntime(id: string, mayHang = false): () => void {
  if (file === undefined) return () => {};
  const visit: Visit = { id, since: performance.now(), mayHang };
  visits.add(visit);
  recordIfAlone(visit);
  return () => {
    if (visits.delete(visit)) recordIfAlone(visit);
  };
}

/** Runs a model. The suspects of an earlier crash take turns, so that the next one has a single culprit. */
export function inRuntime<T>(id: string, run: () => Promise<T>): Promise<T> {
  const tracked = async (): Promise<T> => {
    const leave = enterRuntime(id, true);
    try {
      return await run();
    } finally {
      leave();
    }
  };
  return suspects.has(id) ? oneAtATime(tracked) : tracked();
}

/** Keeps the record as it stands, for a process that will end because of a model that is running now. */
export function freezeActivity(): void {
  frozen = true;
}

/** The record changes only as a model's first visit begins, and as its last ends. */
function recordIfAlone(visit: Visit): void {
  for (const other of visits) if (other !== visit && other.id === visit.id) return;
  record({ running: [...new Set([...visits].map(({ id }) => id))] });
}

function record(activity: Activity): void {
  if (frozen) return;
  try {
    writeSync(file as number, `${JSON.stringify(activity)}\n`, 0);
  } catch {
    // A full disk must not fail predictions. A crash then has nobody to blame.
  }
}
