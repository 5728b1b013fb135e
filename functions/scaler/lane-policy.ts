/**
 * Whether a deployment that has a CPU lane should also have a worker, as pure functions. Times are milliseconds since
 * the epoch. The load is always measured in the lane's terms, whichever side answers, so that a change of side does
 * not itself change the decision.
 */

import { breakEvenLoad, LANE_DOLLARS_A_CALL, workerDollarsAnHour } from '../../contracts/aws/prices.ts';
import { quote } from '../../contracts/errors.ts';
import type {
  LaneMemory,
  LaneSettings,
  ModelLoad,
  ModelMemory,
  ModelTotals,
  WorkerReason,
} from '../../contracts/fleet/lane-routing.ts';
import type { FleetLimits } from '../../contracts/fleet/scaling.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';

const DAY_MS = 24 * 3_600_000;
const DEFAULT_BOOT_SECONDS = 300;
/** The time between two runs of the scaler on AWS. */
const RUN_SECONDS = 60;
/** A model is slow if the lane, once warm, takes this long over a request. */
const SLOW_MS = 10_000;
/** A worker is woken when someone is waiting for a slow model for this share of the time. */
const SLOW_LOAD = 0.5;
/** Lambda may run out of room in a spike of a second, which says little about the average load that it can take. */
const LEAST_THROTTLED_LOAD = 1;
/** A model's time on the lane is the mean of about this many requests. */
const TIMED_CALLS = 10;
/** The most that past losses may add to the price of waking or of sleeping, in boots: two hours on AWS. */
const MAX_LOSS_BOOTS = 24;
/** The most that a request is thought to take on the lane: this many times as long as on a worker, and the call itself. */
const MAX_SLOWDOWN = 100;
const CALL_MS = 30;
const FORGET_MODEL_MS = 30 * DAY_MS;

export const NO_LANE_MEMORY: LaneMemory = {
  load: 0,
  breakEvenLoad: 0,
  slowLoad: 0,
  excessSeconds: 0,
  sleepLossSeconds: 0,
  wakeLossSeconds: 0,
  workerIsCheaper: false,
  models: [],
  counted: [],
};

export interface LaneView {
  readonly now: number;
  /** Whether the gateway is known to be able to call the lane. */
  readonly reachable: boolean;
  /** What gateways have reported since the last run. A model may appear many times. */
  readonly reports: readonly ModelLoad[];
  readonly workers: readonly Pick<
    Heartbeat,
    'id' | 'state' | 'startedAt' | 'lastActiveAt' | 'lastJobAt' | 'loading' | 'totals'
  >[];
  /** Those of the workers' models that the lane has declined. */
  readonly unfit: ReadonlySet<string>;
  readonly lastWakeAt?: number;
  /** How many functions the account may run at once, if that is known. */
  readonly concurrency?: number;
}

/** Without a worker that is `needed`, some work waits or is refused. Without one that is `preferred`, the lane does it all. */
export type Demand = 'needed' | 'preferred' | 'none';

export interface LanePlan {
  readonly demand: Demand;
  readonly memory: LaneMemory;
}

type Limits = Pick<FleetLimits, 'idleSeconds' | 'startupSeconds'>;

/** The decision made at each run of the scaler, before `planFleet`. */
export function planLane(view: LaneView, before: LaneMemory, lane: LaneSettings, limits: Limits): LanePlan {
  const { now, reports, workers } = view;
  const { bootSeconds = DEFAULT_BOOT_SECONDS } = lane;
  const seconds =
    before.at === undefined ? Math.min(RUN_SECONDS, bootSeconds) : Math.max(1, now - before.at) / 1000;
  const models = rememberModels(before.models, reports, now);
  const onWorkers = callsOnWorkers(view, before, seconds);

  const asOnLane = onWorkers.map((calls) => inLaneTerms(calls, models.get(calls.name)));
  const traffic = [...reports, ...asOnLane];
  const slow = traffic.filter(({ warmCalls, warmMs }) => warmCalls > 0 && warmMs / warmCalls >= SLOW_MS);
  const average = (last: number, among: readonly ModelTotals[]): number =>
    movingAverage(last, sum(among, 'busyMs') / 1000, seconds, bootSeconds);
  const load = average(before.load, traffic);
  const slowLoad = average(before.slowLoad, slow);

  const isUp = workers.some(({ state }) => state === 'ready');
  const laneSeconds = inWorkerSeconds(traffic, lane);
  const sleep = weighSleep(before, now, isUp, inWorkerSeconds(reports, lane), bootSeconds);
  const toSleep = limits.idleSeconds + sleep.sleepLossSeconds;
  const wakeLossSeconds = weighWake(before, seconds - inWorkerSeconds(asOnLane, lane), toSleep, bootSeconds);
  const cost = weighCost(before, laneSeconds - seconds, isUp, {
    toWake: bootSeconds + limits.idleSeconds + Math.max(0, wakeLossSeconds),
    toSleep,
  });
  const throttled = noteThrottling(before, view, Math.max(load, sum(traffic, 'busyMs') / 1000 / seconds));
  const needed = latestNeed(view, onWorkers, models, before, limits);

  // A worker that is wanted stays until the load is half of what woke it.
  const share = (kind: WorkerReason['kind']): number => (isUp || before.reason?.kind === kind ? 0.5 : 1);
  const slowModel = slow[0]?.name ?? (before.reason?.kind === 'slow' ? before.reason.model : undefined);
  let reason = needed?.reason;
  if (cost.workerIsCheaper) reason ??= { kind: 'cheaper' };
  if (load >= safeLoad(view.concurrency, throttled) * share('crowded')) reason ??= { kind: 'crowded' };
  if (slowModel !== undefined && slowLoad >= SLOW_LOAD * share('slow'))
    reason ??= { kind: 'slow', model: slowModel };

  const isAtRest = load === 0 && cost.excessSeconds === 0 && workers.length === 0;
  return {
    demand: needed ? 'needed' : reason ? 'preferred' : 'none',
    memory: {
      at: isAtRest ? undefined : now,
      load,
      breakEvenLoad: breakEvenLoad(lane),
      slowLoad,
      ...cost,
      ...sleep,
      wakeLossSeconds,
      throttled,
      needed,
      reason,
      models: [...models.values()],
      counted: workers.map(({ id, startedAt, totals = [] }) => ({ id, startedAt, totals })),
    },
  };
}

/** As the end of a sentence. */
export function describeReason(reason: WorkerReason): string {
  switch (reason.kind) {
    case 'asked':
      return 'a wake call, a queued request or a request that the lane could not take has asked for one';
    case 'jobs':
      return 'batch jobs run only on workers';
    case 'unreachable':
      return 'the gateway is not known to reach the lane';
    case 'cheaper':
      return 'at this load it costs less than the lane';
    case 'crowded':
      return "the account's Lambda concurrency is too low for this load";
    case 'unfit':
      return `${quote(reason.model)} is in use, and does not fit the lane`;
    case 'failing':
      return `${quote(reason.model)} is in use, and has lately failed on the lane`;
    case 'slow':
      return `${quote(reason.model)} is in steady use, and takes over ${SLOW_MS / 1000} s on the lane`;
  }
}

function sum<Field extends string>(
  entries: readonly Readonly<Record<Field, number>>[],
  field: Field,
): number {
  return entries.reduce((total, entry) => total + entry[field], 0);
}

/**
 * What a worker's calls would take on the lane. A model that the lane has never timed is taken to be as quick there;
 * if it is not, the lane soon shows it. The cap keeps a few huge requests from standing for many small ones.
 */
function inLaneTerms(
  { name, calls, busyMs }: ModelTotals,
  model: ModelMemory | undefined,
): Omit<ModelLoad, 'failures' | 'throttles'> {
  const mostMs = MAX_SLOWDOWN * busyMs + calls * CALL_MS;
  const warmMs = model?.warmMs === undefined ? busyMs : Math.min(calls * model.warmMs, mostMs);
  return { name, calls, busyMs: warmMs, warmCalls: calls, warmMs };
}

/** Requests in flight, by Little's law. It reaches zero, so that a quiet deployment comes to rest. */
function movingAverage(last: number, busySeconds: number, seconds: number, overSeconds: number): number {
  const average = last + (busySeconds / seconds - last) * (1 - Math.exp(-seconds / overSeconds));
  return average < 0.01 ? 0 : average;
}

/** What the lane charges for this traffic, as the time that the same money buys of a worker. */
function inWorkerSeconds(traffic: readonly ModelTotals[], lane: LaneSettings): number {
  const forCalls = (sum(traffic, 'calls') * LANE_DOLLARS_A_CALL) / workerDollarsAnHour(lane.instanceType);
  return sum(traffic, 'busyMs') / 1000 / breakEvenLoad(lane) + forCalls * 3600;
}

/**
 * A side is given up only once it has cost more than the other by the price of changing, which rules out flapping.
 * To wake costs a boot and the idle time. To sleep takes the idle time with no traffic, and longer with some.
 */
function weighCost(
  before: LaneMemory,
  addedSeconds: number,
  isUp: boolean,
  { toWake, toSleep }: { readonly toWake: number; readonly toSleep: number },
): Pick<LaneMemory, 'excessSeconds' | 'workerIsCheaper'> {
  const excessSeconds = Math.max(0, before.excessSeconds + addedSeconds);
  // The boot of a worker that is up for another reason is paid for already.
  const workerIsCheaper = before.workerIsCheaper || isUp ? excessSeconds > 0 : excessSeconds >= toWake;
  return {
    workerIsCheaper,
    excessSeconds: workerIsCheaper ? Math.min(excessSeconds, toSleep) : excessSeconds,
  };
}

/**
 * A heavy burst costs much on the lane while a worker boots. When such bursts come so often that sleeping between
 * them has lost money, the worker is kept longer by that much. One long sleep makes up for it.
 */
function weighSleep(
  { asleep, sleepLossSeconds }: LaneMemory,
  now: number,
  isUp: boolean,
  addedSeconds: number,
  bootSeconds: number,
): Pick<LaneMemory, 'asleep' | 'sleepLossSeconds'> {
  const laneSeconds = (asleep?.laneSeconds ?? 0) + addedSeconds;
  if (!isUp) return { asleep: { since: asleep?.since ?? now, laneSeconds }, sleepLossSeconds };
  if (asleep === undefined) return { sleepLossSeconds };
  const savedSeconds = Math.max(0, (now - asleep.since) / 1000 - bootSeconds);
  return {
    sleepLossSeconds: Math.min(
      Math.max(0, sleepLossSeconds + laneSeconds - savedSeconds),
      MAX_LOSS_BOOTS * bootSeconds,
    ),
  };
}

/**
 * A short burst is over before its worker is up. When wakes have lost money, the next one needs that much more
 * evidence. A wake that pays makes up for it, and may also pay ahead for the time that the worker takes to sleep.
 */
function weighWake(
  { workerIsCheaper, wakeLossSeconds }: LaneMemory,
  lostSeconds: number,
  toSleep: number,
  bootSeconds: number,
): number {
  if (!workerIsCheaper) return wakeLossSeconds;
  return Math.min(Math.max(-toSleep, wakeLossSeconds + lostSeconds), MAX_LOSS_BOOTS * bootSeconds);
}

/**
 * The mean load that leaves room for chance peaks. A request on the lane takes two of the account's functions, one of
 * them the gateway's. When the gateway is the one throttled nothing of ours hears of it, so the quota is read too.
 */
function safeLoad(concurrency: number | undefined, throttled: LaneMemory['throttled']): number {
  const requests = concurrency === undefined ? undefined : Math.max(3, concurrency / 2 - 1);
  const forQuota = requests === undefined ? Infinity : requests - 1.5 * Math.sqrt(requests);
  return Math.min(forQuota, 0.75 * (throttled?.load ?? Infinity));
}

/** The load at which Lambda ran out of room is remembered for a day, after which the quota may have been raised. */
function noteThrottling({ throttled }: LaneMemory, view: LaneView, load: number): LaneMemory['throttled'] {
  const standing = throttled && view.now - throttled.at < DAY_MS ? throttled : undefined;
  if (sum(view.reports, 'throttles') === 0) return standing;
  return { at: view.now, load: Math.max(LEAST_THROTTLED_LOAD, Math.min(load, standing?.load ?? load)) };
}

function rememberModels(
  before: readonly ModelMemory[],
  reports: readonly ModelLoad[],
  now: number,
): Map<string, ModelMemory> {
  const kept = before.filter(({ seenAt }) => now - seenAt < FORGET_MODEL_MS);
  const models = new Map(kept.map((model) => [model.name, model]));
  for (const name of new Set(reports.map((report) => report.name))) {
    const own = reports.filter((report) => report.name === name);
    let { warmMs, failed } = models.get(name) ?? {};
    const warmCalls = sum(own, 'warmCalls');
    if (warmCalls > 0) {
      const earlierCalls = warmMs === undefined ? 0 : TIMED_CALLS;
      warmMs = (sum(own, 'warmMs') + (warmMs ?? 0) * earlierCalls) / (warmCalls + earlierCalls);
    }
    if (sum(own, 'failures') === 0) failed = sum(own, 'calls') > 0 ? undefined : failed;
    // Requests go on failing until a worker is up, and all of those are one failure.
    else if (!failed || !isAvoided(failed, now)) failed = { times: (failed?.times ?? 0) + 1, at: now };
    models.set(name, { name, seenAt: now, warmMs, failed });
  }
  return models;
}

/** After a failure the lane is not counted on for half an hour, and for twice as long after each further one. */
export function isAvoided({ times, at }: NonNullable<ModelMemory['failed']>, now: number): boolean {
  return now - at < Math.min(2 ** (times - 1) * 30 * 60_000, DAY_MS);
}

/** The models that workers have been called for since the last run. */
function callsOnWorkers({ now, workers }: LaneView, { counted }: LaneMemory, seconds: number): ModelTotals[] {
  return workers.flatMap(({ id, startedAt, totals = [] }) => {
    const earlier = counted.find((each) => each.id === id && each.startedAt === startedAt)?.totals;
    // A worker that missed the last run has totals which cover more than the time since.
    if (earlier === undefined && now - startedAt > 2 * seconds * 1000) return [];
    return totals.flatMap(({ name, calls, busyMs }) => {
      const last = earlier?.find((each) => each.name === name) ?? { calls: 0, busyMs: 0 };
      return calls > last.calls ? [{ name, calls: calls - last.calls, busyMs: busyMs - last.busyMs }] : [];
    });
  });
}

/** The latest thing, within the idle time, that only a worker could do. */
function latestNeed(
  { now, reachable, workers, unfit, lastWakeAt }: LaneView,
  onWorkers: readonly ModelTotals[],
  models: ReadonlyMap<string, ModelMemory>,
  before: LaneMemory,
  { idleSeconds, startupSeconds }: Limits,
): LaneMemory['needed'] {
  const needs = before.needed ? [before.needed] : [];
  const add = (at: number | undefined, reason: WorkerReason): unknown => at && needs.push({ at, reason });
  add(lastWakeAt, { kind: 'asked' });
  for (const { startedAt, lastActiveAt, lastJobAt, loading = [], totals } of workers) {
    // Whoever woke a worker gets the idle time to use it, however long it took to start.
    if (lastWakeAt !== undefined && startedAt - lastWakeAt < startupSeconds * 1000)
      add(startedAt > lastWakeAt ? startedAt : undefined, { kind: 'asked' });
    add(lastJobAt, { kind: 'jobs' });
    for (const model of loading) if (unfit.has(model)) add(now, { kind: 'unfit', model });
    // A worker of release 0.1.0 does not say what it is used for.
    if (!reachable || totals === undefined) add(lastActiveAt, { kind: reachable ? 'asked' : 'unreachable' });
  }
  for (const { name } of onWorkers) {
    const failed = models.get(name)?.failed;
    if (unfit.has(name)) add(now, { kind: 'unfit', model: name });
    else if (failed && isAvoided(failed, now)) add(now, { kind: 'failing', model: name });
  }
  const [latest] = needs.sort((a, b) => b.at - a.at);
  return latest && now - latest.at < idleSeconds * 1000 ? latest : undefined;
}
