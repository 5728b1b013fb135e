import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { MODELS_PREFIX, modelDocsKey } from '../../contracts/aws/bucket-keys.ts';
import { readDescription, readModelDocs } from '../../contracts/fleet/model-descriptions.ts';
import type { FleetSummary } from '../../contracts/http/gateway-api.ts';
import { FLEET_PATH } from '../../contracts/http/gateway-api.ts';
import { modelPath } from '../../contracts/openapi/model-docs.ts';
import { shellWord } from '../../contracts/openapi/snippets.ts';
import { localAwsEnvironment } from './local-resources.ts';
import type { LocalStack } from './local-stack.ts';

/** How long to wait for a model's description. A folder that holds no model never gets one. */
const DESCRIPTION_WAIT_MS = 5_000;
const MAX_INLINE_CHARACTERS = 200;

/** Resolves once a worker is up and each model has loaded or failed, or else when `signal` fires. */
export async function modelsSettled({ info, bucket }: LocalStack, signal: AbortSignal): Promise<void> {
  let upSince: number | undefined;
  async function isSettled(name: string, { loaded }: FleetSummary): Promise<boolean> {
    const description = await readDescription(bucket, name);
    const overdue = Date.now() - (upSince ?? Date.now()) > DESCRIPTION_WAIT_MS;
    if (description === undefined) return overdue;
    // A version that is loading for a stated reason waits for files, and may do so for ever.
    if (description.versions.some(({ state, reason }) => state === 'loading' && !(reason && overdue)))
      return false;
    const usual = description.versions.find(({ version }) => version === description.defaultVersion);
    if (usual?.state !== 'available') return true;
    return loaded.includes(name) && (await bucket.head(modelDocsKey(name))) !== undefined;
  }
  while (!signal.aborted) {
    const fleet: FleetSummary = await (await fetch(info.url + FLEET_PATH)).json();
    if (fleet.workers > 0) {
      upSince ??= Date.now();
      if ((await Promise.all(fleet.models.map((name) => isSettled(name, fleet)))).every(Boolean)) return;
    }
    await sleep(200);
  }
}

/** What `dev` prints once it serves. The line that begins with "Ready" comes last, for scripts to wait on. */
export async function welcome(stack: LocalStack, asleep: boolean): Promise<string> {
  const { url, endpoint, bucket } = stack.info;
  const variables = Object.entries(localAwsEnvironment(endpoint)).map(([name, value]) => `${name}=${value}`);
  const curl = await exampleCall(stack, asleep);
  return [
    '',
    ...(curl ? ['Try it:', `  ${curl}`, ''] : []),
    `Playground: ${url}/docs`,
    '',
    'Add a model, or drop a file to score it:',
    `  export ${variables.join(' ')}`,
    `  aws s3 sync my-export s3://${bucket}/${MODELS_PREFIX}NAME/1`,
    `  aws s3 cp data.csv s3://${bucket}/batch/in/NAME/`,
    '',
    `Ready: API on ${url}, S3 and SQS on ${endpoint}${asleep ? ', with the worker asleep' : ''}`,
    '',
  ].join('\n');
}

async function exampleCall({ info, bucket }: LocalStack, asleep: boolean): Promise<string | undefined> {
  for (const name of await bucket.folders(MODELS_PREFIX)) {
    const docs = await readModelDocs(bucket, name);
    const body = docs?.signatures[0]?.example?.body;
    if (body === undefined) continue;
    const call = `curl ${shellWord(`${info.url}${modelPath(name)}:predict`)}${asleep ? " -H 'Prefer: respond-async'" : ''}`;
    if (body.length <= MAX_INLINE_CHARACTERS) return `${call} -d ${shellWord(body)}`;
    const file = join(info.dataDir, 'requests', `${encodeURIComponent(name)}.json`);
    mkdirSync(join(info.dataDir, 'requests'), { recursive: true });
    writeFileSync(file, body);
    return `${call} -d ${shellWord(`@${file}`)}`;
  }
  return undefined;
}
