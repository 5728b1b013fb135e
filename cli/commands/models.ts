import type { Command } from 'commander';
import { requireSuccess } from '../../client/connection.ts';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { readHeartbeats } from '../../contracts/fleet/signals.ts';
import { type Deployment, type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { readDeployedModels, requireDeployedModel } from '../models/deployed-model.ts';
import { describeModels, type ModelSummary, summarize, summarizeIndex } from '../models/summary.ts';
import { printJson } from '../terminal/output.ts';

export function define(command: Command): void {
  deploymentOptions(command)
    .description('List versions, their share of the calls, their labels and load errors. It wakes no worker.')
    .argument('[name]', 'only this model')
    .option('--json', 'print it as JSON')
    .action(list);
}

async function list(
  name: string | undefined,
  options: DeploymentOptions & { readonly json?: boolean },
): Promise<void> {
  const deployment = await findDeployment(options);
  const hasBucket = deployment.dev !== undefined || deployment.outputs !== undefined;
  const models = await (hasBucket ? fromBucket(deployment.bucket(), name) : fromServer(deployment, name));
  if (options.json) printJson({ models });
  else if (models.length > 0) process.stdout.write(describeModels(models));
  else process.stderr.write('No models. Add one with: tensorlane push FOLDER\n');
}

async function fromBucket(bucket: Bucket, name: string | undefined): Promise<ModelSummary[]> {
  const models =
    name === undefined ? await readDeployedModels(bucket) : [await requireDeployedModel(bucket, name)];
  const awake = (await readHeartbeats(bucket)).length > 0;
  if (!awake && models.length > 0)
    process.stderr.write('No worker is up. Each state is the last that one reported.\n');
  return models.map((model) => summarize(model, awake));
}

async function fromServer(deployment: Deployment, name: string | undefined): Promise<ModelSummary[]> {
  const response = await requireSuccess(await deployment.fetch('/v2/repository/index', { method: 'POST' }));
  const models = summarizeIndex(await response.json());
  const chosen = models.filter((model) => name === undefined || model.name === name);
  if (name === undefined || chosen.length > 0) return chosen;
  const known = quoteAll(
    models.map((model) => model.name),
    20,
  );
  throw new TensorlaneError('not-found', `There is no model ${quote(name)}. Known models: ${known}.`);
}
