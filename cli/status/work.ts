/** What a deployment and `tensorlane dev` have alike: an API, workers, queues and models. */

import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { DESCRIPTIONS_PREFIX, MODELS_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { kindOf, messageOf, quote, quoteAll } from '../../contracts/errors.ts';
import type { Verdict } from '../../contracts/findings.ts';
import { type ModelDescription, readDescription } from '../../contracts/fleet/model-descriptions.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import { FLEET_PATH, type FleetSummary } from '../../contracts/http/gateway-api.ts';
import type { QueueName } from '../../contracts/wiring.ts';
import type { Deployment } from '../deployment.ts';
import { counted, formatDuration } from '../terminal/output.ts';

const API_TIMEOUT_MS = 30_000;
const DESCRIPTIONS_AT_ONCE = 16;

/** Asks the API for its summary of the fleet, which wakes no worker. */
export async function checkApi({ url, fetchJson }: Deployment): Promise<Verdict[]> {
  try {
    const signal = AbortSignal.timeout(API_TIMEOUT_MS);
    const { workers, models } = await fetchJson<FleetSummary>(FLEET_PATH, { signal });
    const message = `${url} answers, and sees ${counted(workers, 'worker')} and ${counted(models.length, 'model')}.`;
    return [{ level: 'ok', message }];
  } catch (error) {
    // Someone who may read a stack need not have a Cognito user.
    if (kindOf(error) === 'unauthenticated') throw error;
    return [{ level: 'problem', message: `${url} does not answer: ${messageOf(error)}` }];
  }
}

export function explainWorkers(heartbeats: readonly Heartbeat[], now: number, hasLane: boolean): Verdict[] {
  const causes = hasLane
    ? 'Steady load, a dropped file or a model that does not fit the CPU lane'
    : 'A request, a model or a dropped file';
  if (heartbeats.length === 0) return [{ level: 'ok', message: `None is up. ${causes} wakes one.` }];
  return heartbeats.map(({ id, state, startedAt, models, inFlight }) => ({
    level: 'ok',
    message:
      `${id} is ${state}: up ${formatDuration(now - startedAt)}, ${counted(models.length, 'model')} in memory, ` +
      `${counted(Math.round(inFlight), 'request')} in flight.`,
  }));
}

export function explainQueues(
  { requests, batch, shards }: Readonly<Record<QueueName, number>>,
  workersUp: number,
): Verdict[] {
  if (requests + batch + shards === 0) return [{ level: 'ok', message: 'Empty.' }];
  const message = `${counted(requests, 'request')}, ${counted(batch, 'file')} and ${counted(shards, 'shard')} to do.`;
  if (workersUp > 0) return [{ level: 'ok', message }];
  const remedy =
    'They wait for a worker. If no instance is asked for within a minute: tensorlane logs scaler';
  return [{ level: 'warning', message, details: [remedy] }];
}

export async function modelNames(bucket: Bucket): Promise<string[]> {
  const [uploaded, described] = await Promise.all([
    bucket.folders(MODELS_PREFIX),
    bucket.list(DESCRIPTIONS_PREFIX),
  ]);
  // Models that live outside the bucket are known here only by their descriptions.
  const others = described.map(({ key }) => key.slice(DESCRIPTIONS_PREFIX.length, -'.json'.length));
  return [...new Set([...uploaded, ...others])].filter((name) => /^[^.]/.test(name)).sort();
}

export async function checkModels(bucket: Bucket): Promise<Verdict[]> {
  const names = await modelNames(bucket);
  if (names.length === 0)
    return [{ level: 'warning', message: 'There are none.', details: ['Add one: tensorlane push FOLDER'] }];

  const faults = await pLimit(DESCRIPTIONS_AT_ONCE).map(names, async (name) =>
    faultOf(name, await readDescription(bucket, name)),
  );
  const sound = names.filter((_, at) => faults[at] === undefined);
  return [
    ...(sound.length === 0 ? [] : [{ level: 'ok' as const, message: `Serving ${quoteAll(sound, 10)}.` }]),
    ...faults.filter((fault) => fault !== undefined),
  ];
}

function faultOf(name: string, description: ModelDescription | undefined): Verdict | undefined {
  if (description === undefined)
    return { level: 'warning', message: `${quote(name)} has not been checked yet.` };
  const { versions, defaultVersion, reason } = description;
  const details = [
    ...(reason === undefined ? [] : [reason]),
    ...versions
      .filter((each) => each.reason !== undefined && (each.state === 'failed' || each.state === 'loading'))
      .map((each) => `Version ${each.version}: ${each.reason}`),
  ];
  const { state } = versions.find(({ version }) => version === defaultVersion) ?? {};
  if (state === 'available' || state === 'standby') {
    const message = `${quote(name)} serves version ${defaultVersion}, but:`;
    return details.length === 0 ? undefined : { level: 'warning', message, details };
  }
  if (details.length === 0 && versions.some((each) => each.state === 'loading'))
    return { level: 'ok', message: `${quote(name)} is loading.` };
  return { level: 'problem', message: `${quote(name)} cannot be served.`, details };
}
