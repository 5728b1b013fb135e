import type { Bucket } from '../../contracts/bucket.ts';
import { kindOf, messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { readModelDocs } from '../../contracts/model-descriptions.ts';
import type { ModelDocs } from '../../contracts/model-docs.ts';
import type { LoadOrder } from '../../gpu-worker/models/load-version.ts';
import { openChosen } from '../../gpu-worker/models/open-model.ts';
import { describeModel } from '../../gpu-worker/protocols/docs/describe-model.ts';
import { createLogger } from '../../gpu-worker/telemetry/log.ts';
import { type DeployedModel, planOf } from './deployed-model.ts';
import { type Shipment, withOnlyNeeded } from './shipment.ts';

/** Loads and runs a shipment on this machine, with the settings and neighbours that it will have in the bucket. */
export async function checkShipment(
  shipment: Shipment,
  { model, config }: Pick<LoadOrder, 'model' | 'config'>,
): Promise<{ readonly docs: ModelDocs; readonly needed: Shipment }> {
  const { version, beside } = shipment;
  const read = new Set<string>();
  const overlay = beside.files.length > 0 ? beside.location : undefined;
  try {
    const docs = await loadAndDescribe({ model, version, config, overlay, onRead: (path) => read.add(path) });
    return { docs, needed: withOnlyNeeded(shipment, read) };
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
  return version && loadAndDescribe({ model, version, config });
}

async function loadAndDescribe(order: LoadOrder): Promise<ModelDocs> {
  const servable = await openChosen(order, { log: createLogger({ format: 'text', level: 'warn' }) });
  return describeModel(servable).finally(servable.close);
}
