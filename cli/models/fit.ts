/** Refuses to push a text generator that a deployment's instances cannot hold. */
import { join } from 'node:path';
import { hasGpu } from '../../contracts/aws/instance-types.ts';
import { TensorlaneError } from '../../contracts/errors.ts';
import {
  type FoundVersion,
  importFileAccess,
  importGeneratorFit,
  importRepository,
  type ListedModel,
  type ModelConfig,
} from '../../gpu-worker/index.ts';
import type { Deployment } from '../deployment.ts';

const { whyTooLarge } = await importGeneratorFit();
const { readText } = await importFileAccess();
const { mergeConfigs, readYamlIn } = await importRepository();

/** The estimate is for an instance's GPU, if it has one. So a model that is kept off it is left to the worker's own budget. */
export function refuseTooLarge(model: ListedModel, { device }: ModelConfig, { outputs }: Deployment): void {
  const types = (outputs?.resources.instanceTypes ?? []).filter((type) => device !== 'cpu' || !hasGpu(type));
  const reason = whyTooLarge(model, types);
  if (reason !== undefined) throw new TensorlaneError('too-large', `Nothing was uploaded. ${reason}`);
}

export async function refuseTooLargeVersion(
  version: FoundVersion,
  given: ModelConfig,
  deployment: Deployment,
): Promise<void> {
  const { location, files } = version;
  // A config.json that is missing or damaged is for the load to explain.
  const config: unknown = await readText(join(location, 'config.json'))
    .then(JSON.parse)
    .catch(() => undefined);
  refuseTooLarge({ files, config }, mergeConfigs(given, await readYamlIn(version)), deployment);
}
