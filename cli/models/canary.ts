/** The part of `push` that starts a version as a canary. The choice is in the rollout record before the version is whole. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { InvalidArgumentError } from 'commander';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { kindOf, messageOf, quoteAll, TensorlaneError, withFullStop } from '../../contracts/errors.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { importRepository, type RolloutRecord } from '../../gpu-worker/index.ts';
import type { Deployment } from '../deployment.ts';
import {
  type DeployedModel,
  modelFolder,
  readDeployedModel,
  rolloutPlanOf,
  versionOnTrial,
} from './deployed-model.ts';
import { removeVersion } from './remove.ts';
import { claimVersion, fillVersion, nextVersion, releaseVersion, type UploadPlan } from './upload.ts';

const { changeRollout, trialOf, withCanary } = await importRepository();

/** Workers that have a failed version in hand let go of it in seconds. */
const CLEAN_UP_SECONDS = 60;

export function parsePercent(text: string): number {
  const percent = /^(\d+\.?\d*|\.\d+)%?$/.test(text) ? Number.parseFloat(text) : 0;
  if (percent > 0 && percent < 100) return percent;
  throw new InvalidArgumentError(
    'It must be a percentage above 0 and below 100, such as 10. To give a version all the calls, leave --canary out.',
  );
}

/** Throws unless the model's next version would be a canary, beside a version that serves. */
export function requireRoomForCanary(model: DeployedModel, { outputs, name: stack }: Deployment): void {
  const refuse = (reason: string): never => {
    throw new TensorlaneError('precondition', `Nothing was uploaded. ${reason}`);
  };
  const { name } = model.found;
  const word = shellWord(name);
  // Only a stack of release 0.1.0 lacks this output.
  if (outputs !== undefined && outputs.resources.requestsPerWorker === undefined)
    refuse(
      `The workers of ${stack} are of release 0.1.0, and would give it all the calls. Deploy this release first.`,
    );
  if (model.found.versions.length === 0 || model.versions.length === 0)
    refuse(
      `A canary needs a version to be tried against, and ${name} has none in the bucket. Push its first version without --canary.`,
    );
  if (model.problem !== undefined)
    refuse(`Workers change nothing while the settings of ${name} are wrong: ${model.problem}`);

  const running = versionOnTrial(model);
  const trial = trialOf(running, model.config, model.record);
  if (trial !== undefined) {
    refuse(
      `${name} version ${running} is already a ${trial.mode} for ${trial.percent}% of the calls. ` +
        `End that trial first, with "tensorlane promote ${word}" or "tensorlane rollback ${word}".`,
    );
  }
  const version = nextVersion(model);
  const record = withCanary(model.record, version, 1);
  const { stable, candidate, wanted } = rolloutPlanOf({
    ...model,
    record,
    versions: [version, ...model.versions],
  });
  if (!wanted.has(version))
    refuse(`The settings of ${name} list its versions. Add ${version} to that list first.`);
  if (stable === undefined || candidate !== version)
    refuse(
      `No version of ${name} can serve the other calls. See "tensorlane models ${word}", or push without --canary.`,
    );
}

/** Files beside the versions apply to all of them at once, so a canary may bring only those that are there already. */
export async function withoutSharedFiles(
  bucket: Bucket,
  plan: UploadPlan,
  { found }: DeployedModel,
): Promise<UploadPlan> {
  const { location, files } = plan.beside;
  const changed: string[] = [];
  for (const { path, sizeBytes } of files) {
    const isLike = found.files.some((file) => file.path === path && file.sizeBytes === sizeBytes);
    const stored =
      isLike && (await (await bucket.get(modelFolder(found.name) + path))?.Body?.transformToByteArray());
    if (!stored || !(await readFile(join(location, path))).equals(stored)) changed.push(path);
  }
  if (changed.length === 0) return { ...plan, beside: { location, files: [] } };
  throw new TensorlaneError(
    'precondition',
    `Nothing was uploaded. This push would change ${quoteAll(changed, 5)} in ${found.location}/, for every version and ` +
      "not for the canary alone. Put the canary's own settings in a model.yaml in its version's folder, or copy those files to the bucket first.",
  );
}

/** Resolves to the version's number. If it rejects, what arrived has been removed. */
export async function uploadCanary(
  bucket: Bucket,
  deployment: Deployment,
  name: string,
  plan: UploadPlan,
  percent: number,
): Promise<number> {
  // The check of the model may have taken minutes.
  const model = await readDeployedModel(bucket, name);
  requireRoomForCanary(model, deployment);
  const version = await claimVersion(bucket, name, nextVersion(model));
  const start = (record: RolloutRecord): RolloutRecord => {
    const other = record.canary?.version;
    if (other === model.record.canary?.version || other === version)
      return withCanary(record, version, percent);
    throw new TensorlaneError(
      'conflict',
      `Meanwhile another push made ${name} version ${other} a canary. Nothing was uploaded.`,
    );
  };
  await changeRollout(bucket, name, start).catch(async (error) => {
    await releaseVersion(bucket, name, version);
    throw error;
  });
  await fillVersion(bucket, name, version, plan).catch((cause) =>
    discardCanary(bucket, name, version, cause),
  );
  return version;
}

/** Removes a canary that did not arrive or cannot be served, and throws `cause` with what became of it. */
export async function discardCanary(
  bucket: Bucket,
  name: string,
  version: number,
  cause: unknown,
): Promise<never> {
  const outcome = await removeVersion(bucket, name, version, CLEAN_UP_SECONDS).then(
    () => `Version ${version} has been removed, and ${name} is as it was.`,
    () => `To remove what arrived, run: tensorlane delete ${shellWord(name)} ${version}`,
  );
  throw new TensorlaneError(kindOf(cause), `${withFullStop(messageOf(cause))} ${outcome}`, { cause });
}
