import type { JobRecord } from '../../contracts/jobs.ts';
import type { JobEnding } from '../../contracts/jobs-rules.ts';

/** What became of one file, or of several together. */
export interface Tally {
  readonly files: number;
  readonly unreadableFiles: number;
  /** Those that failed included. */
  readonly records: number;
  readonly failed: number;
  readonly firstError?: string;
  readonly notes: readonly string[];
}

export const EMPTY_TALLY: Tally = { files: 0, unreadableFiles: 0, records: 0, failed: 0, notes: [] };

const MAX_NOTES = 10;

export function addTallies(a: Tally, b: Tally): Tally {
  return {
    files: a.files + b.files,
    unreadableFiles: a.unreadableFiles + b.unreadableFiles,
    records: a.records + b.records,
    failed: a.failed + b.failed,
    firstError: a.firstError ?? b.firstError,
    notes: [...new Set([...a.notes, ...b.notes])].slice(0, MAX_NOTES),
  };
}

/** Bad records and bad files cost a job nothing, unless there is nothing else in it. */
export function endingOf(
  tally: Tally,
  keys: Pick<JobRecord, 'results' | 'errors'>,
  folder: boolean,
): JobEnding {
  const { files, unreadableFiles, records, failed, firstError, notes } = tally;
  const fruitless = records === failed && failed + unreadableFiles > 0;
  return {
    state: fruitless ? 'failed' : 'succeeded',
    reason: fruitless ? `No record could be scored. The first error: ${firstError}` : undefined,
    counts: { records, succeeded: records - failed, failed },
    files: folder ? { total: files, failed: unreadableFiles } : undefined,
    notes: notes.length > 0 ? notes : undefined,
    ...keys,
  };
}
