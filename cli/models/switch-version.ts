import { isDeepStrictEqual } from 'node:util';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import {
  changeRollout,
  type RolloutRecord,
  withPromotion,
} from '../../gpu-worker/repository/rollout/record.ts';
import { awaitVersion, NotServed, type WaitOptions } from './await-version.ts';
import { type DeployedModel, failureOf, planOf } from './deployed-model.ts';
import { say, tell } from './output.ts';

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
  const choose = (record: RolloutRecord): RolloutRecord =>
    withPromotion(record, version, model.versions, reason);
  const obstacle = obstacleTo(version, { ...model, record: choose(model.record) });
  if (obstacle !== undefined) {
    throw new TensorlaneError('precondition', `${name} cannot switch to version ${version}: ${obstacle}`);
  }
  const chosen = await changeRollout(bucket, name, choose);
  const withdrawn = model.versions.filter(
    (each) => chosen.rolledBack[each] && !model.record.rolledBack[each],
  );
  if (withdrawn.length > 0) tell(`Withdrawing ${name} version ${withdrawn.join(', ')}.`);
  if (!wait) return say(`Unlabelled calls to ${name} get version ${version} once a worker has loaded it.`);
  try {
    say(await awaitVersion(bucket, { name, version, asDefault: true, before: model.description }, timeout));
  } catch (cause) {
    if (!(cause instanceof NotServed)) throw cause;
    // A decision that someone else has made since is theirs to keep.
    await changeRollout(bucket, name, (now) => (isDeepStrictEqual(now, chosen) ? model.record : now));
    throw new TensorlaneError(
      'precondition',
      `The choice has been undone, since ${name} version ${version} cannot be served: ${messageOf(cause)}`,
      { cause },
    );
  }
}

function obstacleTo(version: number, model: DeployedModel): string | undefined {
  if (model.problem !== undefined)
    return `workers change nothing while its settings are wrong. ${model.problem}`;
  if (!model.versions.includes(version)) {
    return `there is none. Its versions: ${model.versions.slice(0, 20).join(', ') || 'none'}.`;
  }
  const failure = failureOf(model.description, version);
  if (failure !== undefined) return `it failed to load. ${failure}`;
  return planOf(model).stable === version
    ? undefined
    : 'the versions that its settings list leave that one out.';
}
