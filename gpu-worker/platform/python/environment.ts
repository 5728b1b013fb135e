/** Gives a Python model its interpreter: from the disk cache, else from the bucket, else built here from its lock. */
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { Logger } from '../log.ts';
import { build } from './build.ts';
import { type Held, hold } from './cache.ts';
import { type Device, forgetLock, idOf, type Lock, localTarget, sitePackagesOf } from './lock.ts';
import { type Progress, progressOn } from './progress.ts';
import { isPublishedOnly, UnpublishedEnvironment } from './published-only.ts';
import { onDevice, type PythonNeeds, parseNeeds, type Requirements } from './requirements.ts';
import { lockFor } from './resolve.ts';

export type { PythonNeeds };

export interface EnvironmentOptions {
  /** The version's folder, where `push` leaves its locks. */
  readonly directory: string;
  readonly device: Device;
  readonly log: Logger;
}

export interface PythonEnvironment {
  /** The interpreter. */
  readonly python: string;
  /** Variables to set for it, over those of this process. */
  readonly env: Record<string, string>;
  /** Lets the cache evict the environment. Call it when the last process that uses it has ended. */
  release(): void;
}

/** An environment that is cached opens with no process started and no use of the network. */
export async function openEnvironment(
  needs: PythonNeeds,
  { directory, device, log }: EnvironmentOptions,
): Promise<PythonEnvironment> {
  const own = process.env.TENSORLANE_PYTHON;
  if (own) return ownInterpreter(own);

  const progress = progressOn(log);
  const requirements = onDevice(await parseNeeds(needs, directory), device);
  const target = localTarget(device);
  const lock = await lockFor(requirements, target, { directory, progress });
  try {
    const { folder, release } = await holdEnvironment(lock, requirements, progress);
    return { python: join(folder, 'bin/python'), env: variablesFor(lock, folder), release };
  } catch (error) {
    // A file that the lock names may have left the index, so the next try resolves again.
    await forgetLock(requirements, target);
    throw error;
  }
}

/** The folder of a lock's environment, which equal locks share. */
export function holdEnvironment(lock: Lock, requirements: Requirements, progress: Progress): Promise<Held> {
  const fill = async (folder: string): Promise<void> => {
    if (process.env.TENSORLANE_BUCKET) {
      const { unpackPublished } = await import('./archive.ts');
      if (await unpackPublished(idOf(lock), folder, progress)) return;
    }
    if (isPublishedOnly()) throw new UnpublishedEnvironment();
    await build(lock, requirements, folder, progress);
  };
  return hold(idOf(lock), fill, { progress, guarded: sitePackagesOf(lock) });
}

function ownInterpreter(python: string): PythonEnvironment {
  if (python.includes('/') && !existsSync(python)) {
    throw new TensorlaneError(
      'precondition',
      `TENSORLANE_PYTHON is ${quote(python, 300)}, which does not exist. Unset it to have Python fetched.`,
    );
  }
  // The model's process runs in the model's folder, where a relative path would name another file.
  return { python: python.includes('/') ? resolve(python) : python, env: {}, release() {} };
}

function variablesFor(lock: Lock, folder: string): Record<string, string> {
  const { PATH, SSL_CERT_FILE, LD_PRELOAD } = process.env;
  const variables: Record<string, string> = {
    PATH: [join(folder, 'bin'), PATH].filter(Boolean).join(':'),
    // Only the locked packages can be imported, on a laptop as on a worker.
    PYTHONHOME: '',
    PYTHONPATH: '',
    PYTHONNOUSERSITE: '1',
    // The environment comes with its bytecode, and the model's folder is not ours to write in.
    PYTHONDONTWRITEBYTECODE: '1',
    // Python and OpenSSL would look for these two where the environment was built.
    PYTHONTZPATH: join(folder, 'share/zoneinfo'),
    SSL_CERT_FILE: SSL_CERT_FILE || join(folder, 'ssl/cacert.pem'),
  };
  if (lock.conda.some(({ name }) => name === 'pytorch')) {
    // A wheel may load the system's libstdc++ first, which is too old for conda-forge's PyTorch. With no folder in
    // the name, the interpreter finds the environment's copy, and any other program that it starts finds its own.
    variables.LD_PRELOAD = ['libstdc++.so.6', LD_PRELOAD].filter(Boolean).join(':');
  }
  return variables;
}
