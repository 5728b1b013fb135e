/** What `push` does for a Python model: it locks the packages for every machine that may run it, and publishes environments. */
import type { Bucket } from '../../../contracts/aws/bucket.ts';
import { isPublished, pack, type Upload } from './archive.ts';
import { holdEnvironment } from './environment.ts';
import { forgetLock, idOf, LOCK_FILE, type Lock, type LockFile, nameOf, type Target } from './lock.ts';
import type { Progress } from './progress.ts';
import { onDevice, type PythonNeeds, parseNeeds, type Requirements } from './requirements.ts';
import { lockFor } from './resolve.ts';

export interface LockedVersion {
  readonly requirements: Requirements;
  /** One for each target, in their order. */
  readonly locks: readonly Lock[];
  /** To be uploaded into the version's folder. */
  readonly file: { readonly path: string; readonly text: string };
}

export interface LockVersionOptions {
  /** The version's folder on this machine. */
  readonly directory: string;
  /** The later ones get the versions of the first, where those fit. */
  readonly targets: readonly Target[];
  /** Resolve again, where otherwise the versions that this machine chose before are kept. */
  readonly relock: boolean;
  readonly progress: Progress;
}

export async function lockVersion(needs: PythonNeeds, options: LockVersionOptions): Promise<LockedVersion> {
  const { directory, targets, relock } = options;
  const requirements = await parseNeeds(needs, directory);
  const progress = withoutRepeatedWarnings(options.progress);
  const locks: Lock[] = [];
  const everyDefault = [...requirements.defaults, ...(requirements.gpuDefaults ?? [])];
  const defaults = [...new Set(everyDefault.map(({ text }) => text))];
  const file: LockFile = { version: 1, requirements: requirements.digest, defaults, locks: {} };
  for (const target of targets) {
    const needed = onDevice(requirements, target.device);
    if (relock && file.locks[nameOf(target)] === undefined) await forgetLock(needed, target);
    const lock = await lockFor(needed, target, { directory, progress, like: locks[0] });
    file.locks[nameOf(target)] = lock;
    locks.push(lock);
  }
  return { requirements, locks, file: { path: LOCK_FILE, text: `${JSON.stringify(file, undefined, 1)}\n` } };
}

function withoutRepeatedWarnings({ info, warn }: Progress): Progress {
  const given = new Set<string>();
  return {
    info,
    warn(message: string): void {
      if (!given.has(message)) warn(message);
      given.add(message);
    },
  };
}

export interface PublishOptions {
  readonly requirements: Requirements;
  readonly progress: Progress;
  readonly upload: Upload;
}

/** Builds a lock's environment here, unless it is cached, and uploads it. The lock must be for this machine's platform. */
export async function publishEnvironment(lock: Lock, options: PublishOptions): Promise<void> {
  const { requirements, progress, upload } = options;
  const { folder, release } = await holdEnvironment(lock, requirements, progress);
  await pack(idOf(lock), folder, progress, upload).finally(release);
}

export function hasEnvironment(bucket: Bucket, lock: Lock): Promise<boolean> {
  return isPublished(bucket, idOf(lock));
}
