/** Changes which version a deployed model serves, and waits until a worker serves it. */
import { isDeepStrictEqual } from 'node:util';
import type { Command } from 'commander';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelDescription, readDescription } from '../../contracts/fleet/model-descriptions.ts';
import { readHeartbeats, requestCheck, wakeFleet } from '../../contracts/fleet/signals.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { importRepository, type RolloutRecord } from '../../gpu-worker/index.ts';
import { wholeNumber } from '../flags/shared.ts';
import { say, tell } from '../terminal/output.ts';
import { isUpToDate, poll, type Wait } from './await-workers.ts';
import { type DeployedModel, failureOf, listVersions, rolloutPlanOf } from './deployed-model.ts';

const { withPromotion, readRollout, changeRollout } = await importRepository();

/** Longer than any check on the CPU lane. One that has had no effect by then was lost, and a worker takes over. */
const LANE_CHECK_MS = 300_000;
/** Room for an instance to start from nothing and load a large model. */
export const DEFAULT_TIMEOUT_SECONDS = 1200;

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
  /** The description before the change. Its fault may stay in the bucket until a worker has seen the change. */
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
  await requestCheck(bucket, name);
  let wakeAfterMs = LANE_CHECK_MS;

  async function look(wait: Wait): Promise<string | undefined> {
    const [description, rollout] = await Promise.all([
      readNews(bucket, awaited),
      readRollout(bucket, name),
    ]).catch((error) => {
      wait.note = `S3 does not answer: ${messageOf(error)}`;
      return [];
    });
    const withdrawn = rollout?.record.rolledBack[version];
    if (withdrawn !== undefined) {
      const message = `Meanwhile ${name} version ${version} was rolled back: ${withdrawn}`;
      throw new TensorlaneError('conflict', message);
    }
    const outcome = description && outcomeOf(description, awaited);
    if (outcome === undefined && wait.elapsedMs > wakeAfterMs) {
      wakeAfterMs = Infinity;
      await wakeFleet(bucket, `version ${version} of a model was asked for`);
    }
    return outcome;
  }

  const note = asleep ? 'If it needs a worker, that takes a few minutes to start on AWS.' : '';
  const outcome = await poll(`Waiting for ${name} version ${version}`, timeoutSeconds, look, note);
  if (outcome !== undefined) return outcome;
  const problem = `No worker served ${name} version ${version} within ${timeoutSeconds} s. The change stands.`;
  const remedy = `See why with: tensorlane status, and tensorlane models ${shellWord(name)}`;
  throw new TensorlaneError('timeout', `${problem} ${remedy}`);
}

/** The model's description, less any fault of the whole model that was found before the change. */
async function readNews(
  bucket: Bucket,
  { name, before }: AwaitedVersion,
): Promise<ModelDescription | undefined> {
  const description = await readDescription(bucket, name);
  if (description?.reason === undefined) return description;
  const isRepeated =
    description.reason === before?.reason && description.filesRevision === before.filesRevision;
  const isStale = isRepeated || (await isUpToDate(bucket, description)) === false;
  return isStale ? { ...description, reason: undefined } : description;
}

function outcomeOf(description: ModelDescription, awaited: AwaitedVersion): string | undefined {
  const { name, version, asDefault } = awaited;
  const { versions, defaultVersion, trial, reason } = description;
  const status = versions.find((each) => each.version === version);
  const subject = `${name} version ${version}`;
  if (status?.state === 'failed') throw new NotServed(status.reason);
  if (reason !== undefined) throw new NotServed(reason);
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

/**
 * Makes `version` the one that unlabelled calls get, and rolls back the newer ones for `reason`.
 * If a worker then fails to load it, the choice is undone.
 */
export async function switchVersion(
  bucket: Bucket,
  model: DeployedModel,
  { version, reason }: { readonly version: number; readonly reason?: string },
  { wait, timeout }: WaitOptions,
): Promise<void> {
  const { name } = model.found;
  const choose: Choice = (record) => withPromotion(record, version, model.versions, reason);
  const refusal = whyNotSwitch(version, { ...model, record: choose(model.record) });
  if (refusal !== undefined) {
    throw new TensorlaneError('precondition', `${name} cannot switch to version ${version}: ${refusal}`);
  }
  const { rolledBack } = choose(model.record);
  const withdrawn = model.versions.filter((each) => rolledBack[each] && !model.record.rolledBack[each]);
  if (withdrawn.length > 0) tell(`Withdrawing ${name} version ${withdrawn.join(', ')}.`);
  if (wait) return say(await applyChoice(bucket, model, choose, version, timeout));
  await changeRollout(bucket, name, choose);
  say(`Unlabelled calls to ${name} get version ${version} once a worker has loaded it.`);
}

export type Choice = (record: RolloutRecord) => RolloutRecord;

/** Records a choice that makes `version` the default one, and waits as `awaitVersion` does. It is undone if that fails to load. */
export async function applyChoice(
  bucket: Bucket,
  model: DeployedModel,
  choose: Choice,
  version: number,
  timeoutSeconds: number,
): Promise<string> {
  const { name } = model.found;
  const chosen = await changeRollout(bucket, name, choose);
  try {
    return await awaitVersion(
      bucket,
      { name, version, asDefault: true, before: model.description },
      timeoutSeconds,
    );
  } catch (cause) {
    if (!(cause instanceof NotServed)) throw cause;
    // A decision that someone else has made since is theirs to keep.
    await changeRollout(bucket, name, (now) => (isDeepStrictEqual(now, chosen) ? model.record : now));
    const message = `The choice has been undone, since ${name} version ${version} cannot be served: ${cause.message}`;
    throw new TensorlaneError('precondition', message, { cause });
  }
}

function whyNotSwitch(version: number, model: DeployedModel): string | undefined {
  if (model.problem !== undefined)
    return `workers change nothing while its settings are wrong. ${model.problem}`;
  if (!model.versions.includes(version)) {
    return `there is none. Its versions: ${listVersions(model)}.`;
  }
  const failure = failureOf(model.description, version);
  if (failure !== undefined) return `it failed to load. ${failure}`;
  if (rolloutPlanOf(model).stable === version) return undefined;
  return 'the versions that its settings list leave that one out.';
}
