import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelDescription, readDescription } from '../../contracts/fleet/model-descriptions.ts';
import { readHeartbeats, wakeFleet } from '../../contracts/fleet/signals.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { readRollout } from '../../gpu-worker/repository/rollout/record.ts';
import { wholeNumber } from '../arguments.ts';
import { startProgress } from '../progress.ts';

const POLL_MS = 300;
/** Room for an instance to start from nothing and load a large model. */
const DEFAULT_TIMEOUT_SECONDS = 1200;

export interface WaitOptions {
  readonly wait: boolean;
  readonly timeout: number;
}

export function waitOptions(command: Command): Command {
  return command
    .option('--no-wait', 'do not wait for a worker to serve it')
    .option('--timeout <seconds>', 'how long to wait', wholeNumber, DEFAULT_TIMEOUT_SECONDS);
}

export interface AwaitedVersion {
  readonly name: string;
  readonly version: number;
  /** Whether it is to become the version that unlabelled calls get, and not merely be loaded. */
  readonly asDefault: boolean;
  /** Workers go on reporting an old fault in its settings until they have seen the change. */
  readonly before: ModelDescription | undefined;
}

/** A worker's reason for not serving a version. */
export class NotServed extends Error {}

/** Resolves to a sentence on how the version is served. Rejects with `NotServed` if it cannot be. */
export async function awaitVersion(
  bucket: Bucket,
  awaited: AwaitedVersion,
  timeoutSeconds: number,
): Promise<string> {
  const { name, version } = awaited;
  const asleep = (await readHeartbeats(bucket)).length === 0;
  if (asleep) await wakeFleet(bucket, `version ${version} of a model was asked for`);
  const deadline = Date.now() + timeoutSeconds * 1000;
  const bar = startProgress(`Waiting for ${name} version ${version}`);
  let note = asleep ? 'A worker is starting. On AWS that takes a few minutes.' : '';
  try {
    do {
      bar.update(0, 0, note);
      await sleep(POLL_MS);
      const [description, rollout] = await Promise.all([
        readDescription(bucket, name),
        readRollout(bucket, name),
      ]).catch((error) => {
        note = `S3 does not answer: ${messageOf(error)}`;
        return [];
      });
      const withdrawn = rollout?.record.rolledBack[version];
      if (withdrawn !== undefined) {
        throw new TensorlaneError(
          'conflict',
          `Meanwhile ${name} version ${version} was rolled back: ${withdrawn}`,
        );
      }
      const outcome = description && outcomeOf(description, awaited);
      if (outcome) return outcome;
    } while (Date.now() < deadline);
  } finally {
    bar.finish();
  }
  throw new TensorlaneError(
    'timeout',
    `No worker served ${name} version ${version} within ${timeoutSeconds} s. The change stands. ` +
      `See why with: tensorlane status, and tensorlane models ${shellWord(name)}`,
  );
}

function outcomeOf(
  description: ModelDescription,
  { name, version, asDefault, before }: AwaitedVersion,
): string | undefined {
  const { versions, defaultVersion, trial, reason } = description;
  const status = versions.find((each) => each.version === version);
  const subject = `${name} version ${version}`;
  if (status?.state === 'failed') throw new NotServed(status.reason);
  if (reason !== undefined && reason !== before?.reason) throw new NotServed(reason);
  if (asDefault && defaultVersion !== version) return undefined;
  if (status?.state === 'standby') return `${subject} is in place, and loads at its first call.`;
  if (status?.state !== 'available') return undefined;
  if (defaultVersion === version) return `${subject} is serving.`;
  if (trial?.version !== version) return `${subject} is serving the calls that name it.`;
  const word = shellWord(name);
  return (
    `${subject} is a ${trial.mode} for ${trial.percent}% of the calls, beside version ${defaultVersion}. ` +
    `End the trial with "tensorlane promote ${word}" or "tensorlane rollback ${word}".`
  );
}
