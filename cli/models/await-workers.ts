/** How a command that has changed a model follows the workers, which it can see only through the bucket. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import type { ModelDescription } from '../../contracts/fleet/model-descriptions.ts';
import { importRepository } from '../../gpu-worker/index.ts';
import { startProgress } from '../terminal/progress.ts';
import { isEmpty, listModel } from './deployed-model.ts';

const { filesRevisionOf } = await importRepository();

const POLL_MS = 300;

/** One wait, as its `look` sees it. */
export interface Wait {
  readonly elapsedMs: number;
  /** Shown after the label. */
  note: string;
}

/** Shows `label` until `look` finds something, and resolves to that. Resolves to nothing if the time runs out. */
export async function poll<T>(
  label: string,
  timeoutSeconds: number,
  look: (wait: Wait) => Promise<T | false | undefined>,
  note = '',
): Promise<T | undefined> {
  const startedAt = Date.now();
  const wait = { elapsedMs: 0, note };
  const bar = startProgress(label);
  try {
    do {
      bar.update(0, 0, wait.note);
      await sleep(POLL_MS);
      wait.elapsedMs = Date.now() - startedAt;
      const found = await look(wait);
      if (found) return found;
    } while (wait.elapsedMs < timeoutSeconds * 1000);
    return undefined;
  } finally {
    bar.finish();
  }
}

/**
 * Whether a description is of the model's files as they are now. There is no telling if a worker of release 0.1.0
 * wrote it, or if the files are in another bucket.
 */
export async function isUpToDate(
  bucket: Bucket,
  { name, filesRevision }: ModelDescription,
): Promise<boolean | undefined> {
  if (filesRevision === undefined) return undefined;
  const found = await listModel(bucket, name);
  return isEmpty(found) ? undefined : filesRevision === filesRevisionOf(found);
}
