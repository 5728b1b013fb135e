import { type Command, InvalidArgumentError } from 'commander';
import { invalid } from '../../contracts/errors.ts';
import { importRepository } from '../../gpu-worker/index.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type DeployedModel, requireDeployedModel, rolloutPlanOf } from '../models/deployed-model.ts';
import { switchVersion, type WaitOptions, waitOptions } from '../models/switch-version.ts';

const { versionNumberOf } = await importRepository();

type Options = DeploymentOptions & WaitOptions;

export function define(command: Command): void {
  waitOptions(deploymentOptions(command))
    .description('Choose the version that unlabelled calls get, until a newer one is uploaded.')
    .argument('<name>', 'the model')
    .argument('[version]', 'any of its versions (default: the canary or shadow)', parseVersion)
    .action(promote);
}

async function promote(name: string, named: number | undefined, options: Options): Promise<void> {
  const bucket = (await findDeployment(options)).bucket();
  const model = await requireDeployedModel(bucket, name);
  const version = named ?? versionOnTrial(model);
  if (version === undefined) {
    const known = model.versions.slice(0, 20).join(', ') || 'none';
    throw invalid(`${name} has no canary or shadow. Name one of its versions: ${known}.`);
  }
  await switchVersion(bucket, model, { version }, options);
}

/** The canary or shadow. A worker's automatic rollback shows in its description a moment before it reaches the record. */
function versionOnTrial(model: DeployedModel): number | undefined {
  const { candidate } = rolloutPlanOf(model);
  const seen = model.description?.versions.find(({ version }) => version === candidate);
  // A version that is out of service has a reason only if it was rolled back.
  const rolledBack = (seen?.state === 'unloading' || seen?.state === 'unloaded') && seen.reason !== undefined;
  return rolledBack ? undefined : candidate;
}

function parseVersion(text: string): number {
  const version = versionNumberOf(text);
  if (version !== undefined) return version;
  throw new InvalidArgumentError('A version is a whole number. "tensorlane models" lists them.');
}
