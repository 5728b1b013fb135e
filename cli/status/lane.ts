/** Which side answers, the fleet or the CPU lane, and why. For `status` and `models`. */

import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { kindOf, quote } from '../../contracts/errors.ts';
import type { Verdict } from '../../contracts/findings.ts';
import { type LaneVerdict, readVerdict } from '../../contracts/fleet/lane.ts';
import {
  LANE_PATH,
  type LaneMemory,
  type LaneProbe,
  type LaneRoute,
  readLaneRoute,
} from '../../contracts/fleet/lane-routing.ts';
import { readFleetMemory } from '../../contracts/fleet/scaling.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import type { ServedBy } from '../../contracts/http/headers.ts';
import { describeReason, isAvoided, NO_LANE_MEMORY } from '../../functions/scaler/lane-policy.ts';
import type { Deployment } from '../deployment.ts';
import { counted, formatDuration } from '../terminal/output.ts';
import { modelNames } from './work.ts';

/** Longer than the gateway waits for the lane. */
const PROBE_TIMEOUT_MS = 40_000;
const READS_AT_ONCE = 16;

export interface LaneState {
  readonly now: number;
  readonly workerIsReady: boolean;
  readonly memory: LaneMemory;
  readonly route?: LaneRoute;
  readonly verdicts: ReadonlyMap<string, LaneVerdict | undefined>;
}

/** What the scaler knows of the lane, or nothing if the deployment has none. Only the scaler shows that `dev` has one. */
export async function laneMemoryOf({ outputs, bucket }: Deployment): Promise<LaneMemory | undefined> {
  if (outputs && !outputs.resources.cpuLane) return undefined;
  const { lane } = await readFleetMemory(bucket());
  return lane ?? (outputs && NO_LANE_MEMORY);
}

export async function readLaneState(
  bucket: Bucket,
  memory: LaneMemory,
  heartbeats: readonly Heartbeat[],
  names: readonly string[],
): Promise<LaneState> {
  const [route, verdicts] = await Promise.all([
    readLaneRoute(bucket),
    pLimit(READS_AT_ONCE).map(names, async (name) => [name, await readVerdict(bucket, name)] as const),
  ]);
  const workerIsReady = heartbeats.some(({ state }) => state === 'ready');
  return { now: Date.now(), workerIsReady, memory, route, verdicts: new Map(verdicts) };
}

/** Where a live request to a model would go now. */
export interface Side {
  readonly servedBy: ServedBy;
  readonly why: string;
}

export function sideOf(name: string, state: LaneState): Side {
  const obstacle = state.verdicts.get(name)?.unfit?.reason;
  if (obstacle !== undefined) return { servedBy: 'fleet', why: obstacle };
  if (state.route?.fault !== undefined)
    return { servedBy: 'fleet', why: 'The gateway cannot reach the CPU lane.' };
  const fits = state.verdicts.get(name) ? 'It fits the CPU lane' : 'The CPU lane has yet to check it';
  return state.workerIsReady
    ? { servedBy: 'fleet', why: `${fits}, but a worker is up.` }
    : { servedBy: 'cpu-lane', why: `${fits}, and no worker is up.` };
}

/** Has the gateway call the lane, which is the only way to know that it can. That wakes no worker. */
export async function checkLane(
  deployment: Deployment,
  memory: LaneMemory,
  heartbeats: readonly Heartbeat[],
): Promise<Verdict[]> {
  const signal = AbortSignal.timeout(PROBE_TIMEOUT_MS);
  // Someone who may read a stack need not have a Cognito user. What the gateway last recorded must then do.
  const probe = await deployment.fetchJson<LaneProbe>(LANE_PATH, { signal }).catch((error) => {
    if (kindOf(error) !== 'unauthenticated') throw error;
  });
  const bucket = deployment.bucket();
  const state = await readLaneState(bucket, memory, heartbeats, await modelNames(bucket));
  const fault = probe ? probe.reason : state.route?.fault;
  if (fault !== undefined) return [unreachable(fault, state)];
  if (!probe && !state.route) return [{ level: 'unknown', message: 'The gateway has not called it yet.' }];
  return [whoAnswers(state), ...leftToFleet(state), ...troubles(state)];
}

function unreachable(fault: string, { now, route }: LaneState): Verdict {
  const since =
    route?.fault === undefined ? '' : `, first seen ${formatDuration(Math.max(0, now - route.at))} ago`;
  return {
    level: 'problem',
    message: `The gateway cannot reach it${since}: ${fault}`,
    details: [
      'Meanwhile every request wakes a worker, and is queued or refused until one is up.',
      'See "The gateway cannot reach the CPU lane" in the runbook.',
    ],
  };
}

function whoAnswers({ workerIsReady, memory: { reason, load, breakEvenLoad } }: LaneState): Verdict {
  const details = [
    `The load is ${load.toFixed(1)} requests in flight on the lane. A worker costs as much as ${breakEvenLoad.toFixed(1)}.`,
  ];
  const wanted = reason && `A worker is wanted, since ${describeReason(reason)}.`;
  const message = workerIsReady
    ? `It stands by while a worker answers. ${wanted ?? 'It could take the load, and will once no minimum keeps the worker.'}`
    : `It answers for the models that fit it. ${wanted ?? 'No worker is needed.'}`;
  // Until the scaler's first run there are no figures.
  return { level: 'ok', message, details: breakEvenLoad > 0 ? details : [] };
}

function leftToFleet({ verdicts }: LaneState): Verdict[] {
  const details = [...verdicts].flatMap(([name, verdict]) =>
    verdict?.unfit ? [`${quote(name)}: ${verdict.unfit.reason}`] : [],
  );
  const message = `It leaves ${counted(details.length, 'model')} to the fleet:`;
  return details.length === 0 ? [] : [{ level: 'ok', message, details }];
}

function* troubles({ now, memory, verdicts }: LaneState): Generator<Verdict> {
  const ago = (at: number): string => `${formatDuration(Math.max(0, now - at))} ago`;
  for (const { name, failed } of memory.models) {
    if (!failed || !isAvoided(failed, now) || !verdicts.has(name) || verdicts.get(name)?.unfit) continue;
    const message = `It failed on ${quote(name)} ${ago(failed.at)}, and woke a worker.`;
    yield { level: 'warning', message, details: ['See why: tensorlane logs lane --since 24h'] };
  }
  if (memory.throttled) {
    const details = ["Raise the account's Lambda concurrency, of which each request on the lane takes two."];
    yield { level: 'warning', message: `Lambda throttled it ${ago(memory.throttled.at)}.`, details };
  }
}
