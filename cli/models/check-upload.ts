import type { Bucket } from '../../contracts/aws/bucket.ts';
import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { readModelDocs } from '../../contracts/fleet/model-descriptions.ts';
import type { ModelDocs } from '../../contracts/openapi/model-docs.ts';
import { mergeConfigs } from '../../gpu-worker/config/model-config.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { describeModel } from '../../gpu-worker/protocols/docs/describe-model.ts';
import type { FoundModel } from '../../gpu-worker/repository/layout.ts';
import type { LoadOrder } from '../../gpu-worker/repository/load-version.ts';
import { openChosen } from '../../gpu-worker/repository/open-model.ts';
import { readYamlIn } from '../../gpu-worker/repository/read-config.ts';
import { type DeployedModel, planOf } from './deployed-model.ts';
import { tell } from './output.ts';
import { type Shipment, withMapOutputs, withOnlyNeeded } from './upload-plan.ts';

/**
 * Loads and runs a shipment on this machine, with the settings and neighbours that it will have in the bucket. An output
 * that needs a setting gets it, unless the model has callers who do not expect that output.
 */
export async function checkShipment(
  shipment: Shipment,
  { model, config }: Pick<LoadOrder, 'model' | 'config'>,
): Promise<{ readonly docs: ModelDocs; readonly needed: Shipment }> {
  const { version, beside } = shipment;
  const read = new Set<string>();
  const overlay = beside.files.length > 0 ? beside.location : undefined;
  try {
    const order: LoadOrder = { model, version, config, overlay, onRead: (path) => read.add(path) };
    const { docs, withheld } = await loadAndDescribe(order);
    const needed = withOnlyNeeded(shipment, read);
    if (!withheld || !(await mayAddOutputs(model))) return { docs, needed };
    tell('Its model.yaml in the bucket gets "load: {map_outputs: true}", so that every output is served.');
    const whole = await loadAndDescribe({
      ...order,
      config: mergeConfigs(config, { load: { mapOutputs: true } }),
    });
    return { docs: whole.docs, needed: await withMapOutputs(needed) };
  } catch (cause) {
    const message = `Nothing was uploaded, since ${version.location} failed its check: ${messageOf(cause)}`;
    throw new TensorlaneError(kindOf(cause), message, { cause });
  }
}

/** How the version that unlabelled calls get now is called. If no worker has said, it is loaded here. */
export async function servingDocs(bucket: Bucket, deployed: DeployedModel): Promise<ModelDocs | undefined> {
  const { found: model, config } = deployed;
  const { stable } = planOf(deployed);
  const published = await readModelDocs(bucket, model.name);
  if (published !== undefined && published.version === stable) return published;
  const version = model.versions.find((each) => each.version === stable);
  return version && (await loadAndDescribe({ model, version, config })).docs;
}

/** Whether the model is new, or its newest version has the setting too. */
async function mayAddOutputs({ versions: [newest] }: FoundModel): Promise<boolean> {
  return newest === undefined || (await readYamlIn(newest))?.load?.mapOutputs === true;
}

async function loadAndDescribe(order: LoadOrder): Promise<{ docs: ModelDocs; withheld: boolean }> {
  const servable = await openChosen(order, { log: createLogger({ format: 'text', level: 'warn' }) });
  const docs = await describeModel(servable).finally(servable.close);
  return { docs, withheld: servable.model.withheldOutputs !== undefined };
}
