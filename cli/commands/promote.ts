import { type Command, InvalidArgumentError } from 'commander';
import { TensorlaneError } from '../../contracts/errors.ts';
import { versionNumberOf } from '../../gpu-worker/repository/layout.ts';
import { ROLLED_BACK } from '../../gpu-worker/repository/status.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type WaitOptions, waitOptions } from '../models/await-version.ts';
import { type DeployedModel, planOf, requireDeployedModel } from '../models/deployed-model.ts';
import { switchVersion } from '../models/switch-version.ts';

export function define(command: Command): void {
  waitOptions(deploymentOptions(command))
    .description('Choose the version that unlabelled calls get, until a newer one is uploaded.')
    .argument('<name>', 'the model')
    .argument('[version]', 'any of its versions (default: the canary or shadow)', parseVersion)
    .action(promote);
}

async function promote(
  name: string,
  named: number | undefined,
  options: DeploymentOptions & WaitOptions,
): Promise<void> {
  const bucket = (await findDeployment(options)).bucket();
  const model = await requireDeployedModel(bucket, name);
  const version = named ?? versionOnTrial(model);
  if (version === undefined) {
    const known = model.versions.slice(0, 20).join(', ') || 'none';
    throw new TensorlaneError(
      'invalid',
      `${name} has no canary or shadow. Name one of its versions: ${known}.`,
    );
  }
  await switchVersion(bucket, model, { version }, options);
}

/** A worker's own rollback shows in its description a moment before it reaches the record. */
function versionOnTrial(model: DeployedModel): number | undefined {
  const { candidate } = planOf(model);
  const seen = model.description?.versions.find(({ version }) => version === candidate);
  return seen?.reason?.startsWith(ROLLED_BACK) ? undefined : candidate;
}

function parseVersion(text: string): number {
  const version = versionNumberOf(text);
  if (version !== undefined) return version;
  throw new InvalidArgumentError('A version is a whole number. "tensorlane models" lists them.');
}
