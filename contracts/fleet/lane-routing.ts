/** What the gateway, the scaler and `tensorlane status` tell each other about the CPU lane. Times are milliseconds since the epoch. */

import { type Bucket, unlessGarbled } from '../aws/bucket.ts';
import { REQUESTS_PREFIX, STATE_PREFIX, WORKERS_PREFIX } from '../aws/bucket-keys.ts';

/** Each object is a `LoadReport`. Gateways write them, and the scaler deletes those that it has counted. */
export const LANE_LOAD_PREFIX = `${WORKERS_PREFIX}lane-load/`;
/** Markers by which runs of the scaler agree on which of them has the lane check a model. */
export const LANE_CHECKS_PREFIX = `${WORKERS_PREFIX}lane-checks/`;
/** A `LaneRoute`. */
export const LANE_ROUTE_KEY = `${STATE_PREFIX}lane-route.json`;
/** Uploaded bodies that are meant for the lane. No event puts them on the queue, which would wake the fleet. */
export const HELD_BODIES_PREFIX = `${REQUESTS_PREFIX}held/`;

/** Makes the gateway call the lane, and answers with a `LaneProbe`. */
export const LANE_PATH = '/v1/fleet/lane';

export interface LaneProbe {
  readonly state: 'off' | 'reachable' | 'unreachable';
  readonly reason?: string;
}

/** The latest change in whether the gateway can call the lane. */
export interface LaneRoute {
  readonly version: 1;
  readonly at: number;
  /** Absent while calls get through. */
  readonly fault?: string;
}

export async function readLaneRoute(bucket: Bucket): Promise<LaneRoute | undefined> {
  const route = await bucket.getJson<LaneRoute>(LANE_ROUTE_KEY).catch(unlessGarbled);
  return route?.version === 1 ? route : undefined;
}

/** One model's requests to the lane, over some stretch of time. */
export interface ModelLoad {
  readonly name: string;
  /** Requests that the lane answered, and the time that they took. */
  readonly calls: number;
  readonly busyMs: number;
  /** Those of them for which it had neither to start nor to load the model. */
  readonly warmCalls: number;
  readonly warmMs: number;
  /** Requests that it declined, crashed on, or took too long over. */
  readonly failures: number;
  /** Requests for which Lambda had no room. */
  readonly throttles: number;
}

/** What one instance of the gateway has sent to the lane since its last report. */
export interface LoadReport {
  readonly version: 1;
  readonly models: readonly ModelLoad[];
}

export interface LaneSettings {
  readonly functionName: string;
  readonly memoryMb: number;
  /** The fleet's first choice. The lane's cost is weighed against its price. */
  readonly instanceType: string;
  /** How long a worker takes to start, for which it is billed too. @default 300 */
  readonly bootSeconds?: number;
}

/** Why a worker is wanted although there is a lane. */
export type WorkerReason =
  | { readonly kind: 'asked' | 'jobs' | 'unreachable' | 'cheaper' | 'crowded' }
  | { readonly kind: 'unfit' | 'failing' | 'slow'; readonly model: string };

export interface ModelMemory {
  readonly name: string;
  readonly seenAt: number;
  /** How long the lane takes over one request, once it is warm. */
  readonly warmMs?: number;
  /** Set from a failure on the lane until the lane answers for the model again. */
  readonly failed?: { readonly times: number; readonly at: number };
}

/** A worker's totals for one model since it started. */
export interface ModelTotals {
  readonly name: string;
  /** Calls of live and queued requests, and the time that they took. */
  readonly calls: number;
  readonly busyMs: number;
}

/** What the lane's policy keeps from one run of the scaler to the next. */
export interface LaneMemory {
  /** When the scaler last ran. Absent while nothing happens, so that the memory need not be written again. */
  readonly at?: number;
  /** Requests in flight on the lane, or that would be if it took what the workers do. A moving average. */
  readonly load: number;
  /** The load at which the lane costs as much as a worker. */
  readonly breakEvenLoad: number;
  /** The part of `load` that is for slow models. */
  readonly slowLoad: number;
  /** How much more than a worker the lane has lately cost, or would have. The unit is a second of a worker. */
  readonly excessSeconds: number;
  /** Whether the load is such that a worker is the cheaper. */
  readonly workerIsCheaper: boolean;
  /** Set while no worker is ready: since when, and what the lane has cost meanwhile in seconds of a worker. */
  readonly asleep?: { readonly since: number; readonly laneSeconds: number };
  /** How much more the latest sleeps have cost than staying awake would have, in the same unit. */
  readonly sleepLossSeconds: number;
  /** How much more the latest wakes that were to save money have cost than the lane would have. It may be negative. */
  readonly wakeLossSeconds: number;
  /** The last time that Lambda had no room for the lane, and the load then. */
  readonly throttled?: { readonly at: number; readonly load: number };
  /** The last time that a worker did, or was asked for, what the lane cannot. */
  readonly needed?: { readonly at: number; readonly reason: WorkerReason };
  /** Why a worker is wanted, if one is. */
  readonly reason?: WorkerReason;
  readonly models: readonly ModelMemory[];
  /** Each worker's totals at the last run. */
  readonly counted: readonly {
    readonly id: string;
    readonly startedAt: number;
    readonly totals: readonly ModelTotals[];
  }[];
}
