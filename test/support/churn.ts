/** The scikit-learn example in the shared environment of table models, locked and published as `push` does it. */
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { packagePath } from '../../contracts/installation.ts';
import { type Lock, localTarget } from '../../gpu-worker/platform/python/lock.ts';
import {
  type LockedVersion,
  lockVersion,
  publishEnvironment,
} from '../../gpu-worker/platform/python/publish.ts';
import { TABLE_REQUIREMENTS, tablePython } from './table-python.ts';

/** The first two rows of the example's `customers.csv`. */
export const CUSTOMERS: readonly object[] = [
  { months: 3, monthly_fee: 42.5, plan: 'basic' },
  { months: 48, monthly_fee: null, plan: 'family' },
];

const progress = { info(): void {}, warn(): void {} };

/** Fills a version's folder, and gives scikit-learn's own probabilities for `CUSTOMERS`. */
export async function trainChurn(directory: string): Promise<number[][]> {
  const printed = execFileSync(await tablePython(), [packagePath('examples/churn/train.py')], {
    cwd: directory,
  });
  writeFileSync(join(directory, 'requirements.txt'), TABLE_REQUIREMENTS.join('\n'));
  return JSON.parse(String(printed)).slice(0, CUSTOMERS.length);
}

/** Locks for this machine's CPU alone, which takes no package index. */
export function lockChurn(directory: string): Promise<LockedVersion> {
  return lockVersion(
    { requirements: TABLE_REQUIREMENTS },
    {
      directory,
      targets: [localTarget('cpu')],
      relock: false,
      progress,
    },
  );
}

export function publishChurn(bucket: Bucket, { locks, requirements }: LockedVersion): Promise<void> {
  return publishEnvironment(locks[0] as Lock, {
    requirements,
    progress,
    async upload(parts, manifest) {
      for (const { key, path } of [...parts, manifest]) await bucket.put(key, readFileSync(path));
    },
  });
}
