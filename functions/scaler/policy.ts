/** Every scaling decision, as pure functions. Times are milliseconds since the epoch. */

import {
  BACKLOG_PER_WORKER,
  DEPLOY_LIMIT_MS,
  type FleetLimits,
  type FleetMemory,
  type InstanceMemory,
} from '../../contracts/fleet/scaling.ts';
import { type ScheduledMinimum, WEEKDAYS, type Weekday } from '../../contracts/fleet/schedule.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import type { QueueName } from '../../contracts/wiring.ts';
import type { GroupInstance } from './instance-group.ts';
import type { Demand } from './lane-policy.ts';

const MINUTE = 60_000;
/** A worker that has run for this long has proved itself. */
const PROBATION_MS = 5 * MINUTE;
/** More starts than this, with none outlasting its probation, are a crash loop and not health. */
const MAX_SHORT_STARTS = 3;
/** A worker that still has unfinished work after this long is ended anyway. SIGTERM makes it give the work back. */
const DRAIN_LIMIT_MS = 15 * MINUTE;
/** How long a deploy waits for extra instances, and for ECS, before it stops a worker to make room. */
const SURGE_LIMIT_MS = 3 * MINUTE;
const FIRST_BACK_OFF_MS = 5 * MINUTE;
const LONGEST_BACK_OFF_MS = 6 * 60 * MINUTE;

export interface Instance extends GroupInstance {
  /** Absent while it boots, and when its worker is dead. */
  readonly worker?: Pick<
    Heartbeat,
    'state' | 'inFlight' | 'startedAt' | 'lastActiveAt' | 'lastJobAt' | 'loading' | 'totals'
  >;
  readonly drainOrderedAt?: number;
}

export interface Fleet {
  readonly now: number;
  /** The group's desired capacity. It is above the number of instances while EC2 has yet to supply one. */
  readonly capacity: number;
  /** Booting or running. */
  readonly instances: readonly Instance[];
  /** Messages waiting or being worked on. */
  readonly backlog: Readonly<Record<QueueName, number>>;
  readonly lastWakeAt?: number;
  /** With a CPU lane, whether requests call for a first worker. With none, any request does. */
  readonly demand?: Demand;
  /** Names the image, the settings and the kind of instance that workers should have. */
  readonly revision: string;
  /** When the deploy began, while ECS counts any task of an older revision as running. */
  readonly outdatedSince?: number;
}

export type EndReason = 'drained' | 'superseded' | 'unhealthy';

export interface Plan {
  /** The group's desired capacity once `end` has been carried out. It is never below what is left running. */
  readonly capacity: number;
  readonly end: readonly { readonly id: string; readonly reason: EndReason }[];
  readonly drain: readonly string[];
  readonly undrain: readonly string[];
  /** Stop the tasks of older revisions, so that ECS starts the new one on the fleet's only instance. */
  readonly restart: boolean;
  /** A deploy has had its time, and has not reached the whole fleet. */
  readonly deployOverdue: boolean;
  /** The CPU lane answers everything meanwhile, so nothing is lost if EC2 supplies no instance. */
  readonly optional: boolean;
  /** How long each instance that has just become ready took. */
  readonly coldStartsSeconds: readonly number[];
  readonly memory: FleetMemory;
}

/** What the fleet should have, given its load and any deploy that is under way. */
interface Targets {
  /** Instances are launched up to this many, and workers beyond it are drained. */
  readonly workers: number;
  /** A superseded instance that has no worker is ended once this many workers serve. */
  readonly workersToEnd: number;
  /** A superseded instance is drained as long as this many workers are left serving. */
  readonly workersToKeep: number;
}

/** The decision made each minute. */
export function planFleet(fleet: Fleet, before: FleetMemory, limits: FleetLimits): Plan {
  const { now } = fleet;
  const records = Object.fromEntries(
    fleet.instances.map((instance) => [instance.id, remember(instance, before.instances[instance.id], now)]),
  );
  const isSilent = ({ id }: Instance): boolean =>
    now - (records[id]?.lastHealthyAt ?? records[id]?.firstSeenAt ?? now) >= limits.startupSeconds * 1000;
  const silent = fleet.instances.filter(isSilent);
  const sound = fleet.instances.filter((instance) => !isSilent(instance));
  const started = sound.filter(({ id, worker }) => worker && !before.instances[id]?.lastHealthyAt);

  // An instance takes minutes to arrive, so only a backlog that outlasts one run of the scaler calls for more.
  const backlogLoad = loadOfBacklog(fleet);
  const needed = workersForLoad(fleet, Math.min(backlogLoad, before.backlogLoad), limits);
  const peaks = before.peaks.filter(
    ({ workers, at }) => workers > needed && now - at < limits.idleSeconds * 1000,
  );
  if (needed > 0) peaks.push({ at: now, workers: needed });
  const peak = peaks[0]?.workers ?? 0;
  const wanted = wantedWorkers(fleet, peak, limits);
  const replacing = noteReplacing(before, fleet);
  const targets = targetsOf({ ...fleet, instances: sound }, wanted, replacing?.since, limits);
  const { drain, undrain, done } = planDraining(sound, targets, now);
  // The failure of a superseded instance says nothing about those that would be launched now.
  const end: Plan['end'] = [
    ...silent.map(({ id, superseded }) => ({ id, reason: superseded ? 'superseded' : 'unhealthy' }) as const),
    ...done.map(({ id, superseded }) => ({ id, reason: superseded ? 'superseded' : 'drained' }) as const),
  ];
  const backOff = nextBackOff(before, fleet, end.find(({ reason }) => reason === 'unhealthy')?.id);

  const left = sound.filter((instance) => !done.includes(instance));
  const asked = targets.workers + (isRecent(replacing?.since, now) ? left.filter(isSuperseded).length : 0);
  const capacity = now < (backOff?.retryAt ?? 0) ? left.length : Math.max(left.length, asked);
  const deploysBegan = [fleet.outdatedSince, replacing?.since].filter((since) => since !== undefined);
  return {
    capacity: Math.min(capacity, limits.maxWorkers),
    end,
    drain,
    undrain,
    restart: left.length === 1 && !left[0]?.lacksGpu && cannotSurge(fleet, limits),
    deployOverdue: left.length > 0 && deploysBegan.some((since) => !isRecent(since, now)),
    optional:
      (fleet.demand ?? 'needed') !== 'needed' &&
      wantedWorkers({ ...fleet, demand: 'none' }, peak, limits) === 0,
    coldStartsSeconds: started.map(({ id }) => (now - (records[id]?.firstSeenAt ?? now)) / 1000),
    memory: { version: 1, instances: records, peaks, backlogLoad, backOff, replacing },
  };
}

/** The decision made at once on a wake, which any number of calls may make together: it only ever gives one worker. */
export function planWake(
  fleet: { now: number; capacity: number; draining: readonly GroupInstance[] },
  memory: FleetMemory,
): Pick<Plan, 'capacity' | 'undrain'> {
  const { now, capacity, draining } = fleet;
  if (capacity === 0) return { capacity: now < (memory.backOff?.retryAt ?? 0) ? 0 : 1, undrain: [] };
  // Under steady traffic, recalling a superseded instance here would keep it from ever being replaced.
  const current = draining.filter(({ superseded }) => !superseded);
  return { capacity, undrain: draining.length >= capacity ? idsOf(current.slice(0, 1)) : [] };
}

const idsOf = (instances: readonly GroupInstance[]): string[] => instances.map(({ id }) => id);
const isSuperseded = ({ superseded }: Instance): boolean => superseded === true;
const isRecent = (since: number | undefined, now: number): boolean =>
  since !== undefined && now - since < DEPLOY_LIMIT_MS;

function remember({ worker }: Instance, before: InstanceMemory | undefined, now: number): InstanceMemory {
  const record = before ?? { firstSeenAt: now, shortStarts: 0 };
  if (!worker) return record;
  const { startedAt } = worker;
  const restarted = startedAt !== record.startedAt;
  const shortStarts = now - startedAt >= PROBATION_MS ? 0 : record.shortStarts + Number(restarted);
  const lastHealthyAt = shortStarts <= MAX_SHORT_STARTS ? now : record.lastHealthyAt;
  return { ...record, startedAt, shortStarts, lastHealthyAt };
}

/** How many workers the queued messages call for. */
function loadOfBacklog({ backlog, instances }: Fleet): number {
  // Requests that piled up while nobody was awake say nothing about whether one worker is enough.
  const requests = instances.some(({ worker }) => worker) ? backlog.requests : 0;
  return (
    requests / BACKLOG_PER_WORKER.requests +
    backlog.batch / BACKLOG_PER_WORKER.batch +
    backlog.shards / BACKLOG_PER_WORKER.shards
  );
}

function workersForLoad(fleet: Fleet, backlogLoad: number, limits: FleetLimits): number {
  const inFlight = fleet.instances.reduce((sum, { worker }) => sum + (worker?.inFlight ?? 0), 0);
  // `inFlight` is a moving average, which never quite returns to zero.
  const needed = Math.ceil(inFlight / limits.requestsPerWorker + backlogLoad - 0.01);
  if (Object.values(fleet.backlog).some((messages) => messages > 0)) return Math.max(needed, 1);
  return fleet.demand === undefined || needed > 1 ? needed : 0;
}

function wantedWorkers(fleet: Fleet, recentPeak: number, limits: FleetLimits): number {
  const inUse = Number(isInUse(fleet, limits));
  const scheduled = scheduledMinimum(limits.scheduledMinimums, fleet.now);
  return Math.min(Math.max(recentPeak, limits.minWorkers, scheduled, inUse), limits.maxWorkers);
}

function isInUse({ now, demand, lastWakeAt, instances }: Fleet, { idleSeconds }: FleetLimits): boolean {
  if (demand !== undefined) return demand !== 'none';
  const lastUsedAt = Math.max(
    lastWakeAt ?? Number.NEGATIVE_INFINITY,
    ...instances.flatMap(({ worker }) => worker?.lastActiveAt ?? []),
  );
  return now - lastUsedAt < idleSeconds * 1000;
}

function noteReplacing({ replacing }: FleetMemory, fleet: Fleet): FleetMemory['replacing'] {
  if (!fleet.instances.some(isSuperseded)) return undefined;
  return replacing?.revision === fleet.revision ? replacing : { revision: fleet.revision, since: fleet.now };
}

/** A deploy changes the targets only of a fleet that is awake and wanted, and only for `DEPLOY_LIMIT_MS`. */
function targetsOf(
  { now, instances, outdatedSince }: Fleet,
  wanted: number,
  replacingSince: number | undefined,
  { maxWorkers }: FleetLimits,
): Targets {
  const steady = { workers: wanted, workersToEnd: wanted, workersToKeep: wanted };
  if (wanted === 0 || instances.length === 0) return steady;
  if (replacingSince === undefined) {
    // ECS keeps half of the workers up during a deploy, so it can replace none of a fleet of one.
    return isRecent(outdatedSince, now) ? { ...steady, workers: Math.max(wanted, 2) } : steady;
  }
  // Below the maximum, replacements start first. If EC2 supplies none, no worker has been given up for them.
  if (!isRecent(replacingSince, now) || instances.length < maxWorkers) return steady;
  const half = maxWorkers === 1 ? 0 : Math.ceil(wanted / 2);
  const current = instances.filter(({ superseded }) => !superseded).length;
  const fewest = Math.max(half, Math.min(wanted, current));
  // ECS takes a draining worker for a sound one, so it gets time to choose its own half first.
  const hasWaited = now - replacingSince >= SURGE_LIMIT_MS;
  return { ...steady, workersToEnd: fewest, workersToKeep: hasWaited ? fewest : wanted };
}

function cannotSurge({ now, outdatedSince }: Fleet, { maxWorkers }: FleetLimits): boolean {
  return outdatedSince !== undefined && (maxWorkers === 1 || now - outdatedSince >= SURGE_LIMIT_MS);
}

function nextBackOff({ backOff }: FleetMemory, fleet: Fleet, failedId?: string): FleetMemory['backOff'] {
  const { now, revision, instances } = fleet;
  const recovered = instances.some(
    ({ worker }) =>
      worker && worker.startedAt > (backOff?.failedAt ?? 0) && now - worker.startedAt >= PROBATION_MS,
  );
  const standing = recovered || backOff?.revision !== revision ? undefined : backOff;
  if (failedId === undefined) return standing;
  const failures = (standing?.failures ?? 0) + 1;
  const waitMs = Math.min(FIRST_BACK_OFF_MS * 2 ** (failures - 1), LONGEST_BACK_OFF_MS);
  return { failures, failedAt: now, retryAt: now + waitMs, revision, instanceId: failedId };
}

/** Only workers that answer count, so one is never given up for an instance that is still booting. */
function planDraining(
  instances: readonly Instance[],
  { workers, workersToEnd, workersToKeep }: Targets,
  now: number,
): { drain: string[]; undrain: string[]; done: Instance[] } {
  const first = (count: number, among: readonly Instance[], superseded: boolean): Instance[] =>
    among.filter((instance) => isSuperseded(instance) === superseded).slice(0, Math.max(0, count));
  const answering = instances.filter(({ worker }) => worker);
  const serving = answering
    .filter(({ drainOrderedAt }) => drainOrderedAt === undefined)
    .sort((a, b) => (a.worker?.inFlight ?? 0) - (b.worker?.inFlight ?? 0));
  const leaving = answering.filter(({ drainOrderedAt }) => drainOrderedAt !== undefined);

  // Superseded instances are the first to be drained, and the last to be recalled.
  const drain = first(serving.length - workersToKeep, serving, true);
  drain.push(...first(serving.length - drain.length - workers, serving, false));
  const recalled = first(workers - serving.length, leaving, false);
  recalled.push(...first(workersToKeep - serving.length - recalled.length, leaving, true));

  const isDone = ({ worker, superseded, drainOrderedAt }: Instance): boolean => {
    if (superseded && !worker && serving.length >= workersToEnd) return true;
    if (drainOrderedAt === undefined) return false;
    return worker?.state === 'drained' || now - drainOrderedAt >= DRAIN_LIMIT_MS;
  };
  return {
    drain: idsOf(drain),
    undrain: idsOf(recalled),
    done: instances.filter((instance) => !recalled.includes(instance) && isDone(instance)),
  };
}

/** The largest of the minimums that hold at `now`, or 0. */
export function scheduledMinimum(schedule: readonly ScheduledMinimum[], now: number): number {
  return Math.max(0, ...schedule.filter((entry) => holds(entry, now)).map(({ minWorkers }) => minWorkers));
}

function holds({ from, to, days = WEEKDAYS, timeZone = 'UTC' }: ScheduledMinimum, now: number): boolean {
  const { today, time } = wallClock(now, timeZone);
  if (from < to) return days.includes(today) && from <= time && time < to;
  const yesterday = WEEKDAYS.at(WEEKDAYS.indexOf(today) - 1) as Weekday;
  return (days.includes(today) && time >= from) || (days.includes(yesterday) && time < to);
}

function wallClock(now: number, timeZone: string): { today: Weekday; time: string } {
  const parts = new Intl.DateTimeFormat('en-US', {
    timeZone,
    weekday: 'short',
    hour: '2-digit',
    minute: '2-digit',
    hourCycle: 'h23',
  }).formatToParts(now);
  const { weekday = '', hour, minute } = Object.fromEntries(parts.map(({ type, value }) => [type, value]));
  return { today: weekday.toLowerCase() as Weekday, time: `${hour}:${minute}` };
}
