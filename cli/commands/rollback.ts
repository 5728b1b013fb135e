import type { Command } from 'commander';
import { TensorlaneError } from '../../contracts/errors.ts';
import { importRepository } from '../../gpu-worker/index.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type DeployedModel, requireDeployedModel, rolloutPlanOf } from '../models/deployed-model.ts';
import { switchVersion, type WaitOptions, waitOptions } from '../models/switch-version.ts';

const { withRollback } = await importRepository();

const DEFAULT_REASON = 'by tensorlane rollback';

interface Options extends DeploymentOptions, WaitOptions {
  readonly reason: string;
}

export function define(command: Command): void {
  waitOptions(deploymentOptions(command))
    .description('Withdraw the newest version, whether it is serving, on trial or failing to load.')
    .argument('<name>', 'the model')
    .option('--reason <text>', 'what "tensorlane models" shows beside it', DEFAULT_REASON)
    .action(rollback);
}

async function rollback(name: string, options: Options): Promise<void> {
  const bucket = (await findDeployment(options)).bucket();
  const model = await requireDeployedModel(bucket, name);
  const version = versionToReturnTo(model);
  if (version === undefined) {
    const remedy = 'To choose any version, use "tensorlane promote".';
    throw new TensorlaneError('precondition', `${name} has no earlier version to go back to. ${remedy}`);
  }
  await switchVersion(bucket, model, { version, reason: options.reason || DEFAULT_REASON }, options);
}

function versionToReturnTo(model: DeployedModel): number | undefined {
  const { stable, wanted } = rolloutPlanOf(model);
  // Where a newer version is on trial or has failed to load, that is the one to withdraw.
  const hasNewer = model.versions.some(
    (version) => version > (stable ?? Infinity) && wanted.has(version) && !model.record.rolledBack[version],
  );
  if (stable === undefined || hasNewer) return stable;
  const record = withRollback(model.record, stable, 'under consideration');
  const earlier = rolloutPlanOf({ ...model, record, config: { versions: model.config.versions } }).stable;
  // With every version rolled back, a plan falls back on those.
  return earlier === undefined || record.rolledBack[earlier] !== undefined ? undefined : earlier;
}
