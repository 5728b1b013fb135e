/** Every scaling decision, as pure functions. Times are milliseconds since the epoch. */
import type { Heartbeat } from '../../contracts/heartbeats.ts';
import {
  BACKLOG_PER_WORKER,
  type FleetLimits,
  type FleetMemory,
  type InstanceMemory,
} from '../../contracts/scaling.ts';
import type { QueueName } from '../../contracts/wiring.ts';
import { scheduledMinimum } from './schedule.ts';

const MINUTE = 60_000;
/** A worker that has run for this long has proved itself. */
const PROBATION_MS = 5 * MINUTE;
/** More starts than this, with none outlasting its probation, are a crash loop and not health. */
const MAX_SHORT_STARTS = 3;
/** A worker that still has work in hand after this long is ended anyway. SIGTERM makes it give the work back. */
const DRAIN_LIMIT_MS = 15 * MINUTE;
/** How long a deploy waits for a second instance before the only worker is restarted in place. */
const SURGE_LIMIT_MS = 3 * MINUTE;
const FIRST_BACK_OFF_MS = 5 * MINUTE;
const LONGEST_BACK_OFF_MS = 6 * 60 * MINUTE;

export interface Instance {
  readonly id: string;
  /** Absent while it boots, and when its worker is dead. */
  readonly worker?: Pick<Heartbeat, 'state' | 'inFlight' | 'startedAt' | 'lastActiveAt'>;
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
  /** Names the image and settings that workers should run. */
  readonly revision: string;
  /** When the deploy began, while any worker still runs an older revision. */
  readonly outdatedSince?: number;
}

export interface Plan {
  /** The group's desired capacity once `end` has been carried out. It is never below what is left running. */
  readonly capacity: number;
  readonly end: readonly { readonly id: string; readonly reason: 'drained' | 'unhealthy' }[];
  readonly drain: readonly string[];
  readonly undrain: readonly string[];
  /** Stop the fleet's only worker, so that ECS starts the new revision in its place. */
  readonly restart: boolean;
  /** How long each instance that has just become ready took. */
  readonly coldStartsSeconds: readonly number[];
  readonly memory: FleetMemory;
}

/** The decision made each minute. */
export function planFleet(fleet: Fleet, before: FleetMemory, limits: FleetLimits): Plan {
  const { now } = fleet;
  const records = Object.fromEntries(
    fleet.instances.map((instance) => [instance.id, remember(instance, before.instances[instance.id], now)]),
  );
  const isUnhealthy = ({ id }: Instance): boolean =>
    now - (records[id]?.lastHealthyAt ?? records[id]?.firstSeenAt ?? now) >= limits.startupSeconds * 1000;
  const unhealthy = fleet.instances.filter(isUnhealthy);
  const sound = fleet.instances.filter((instance) => !isUnhealthy(instance));
  const started = sound.filter(({ id, worker }) => worker && !before.instances[id]?.lastHealthyAt);

  // An instance takes minutes to arrive, so only a backlog that outlasts one look calls for more.
  const backlogLoad = loadOfBacklog(fleet);
  const needed = workersForLoad(fleet, Math.min(backlogLoad, before.backlogLoad), limits);
  const peaks = notePeak(before.peaks, needed, now, limits);
  const wanted = wantedWorkers(fleet, peaks[0]?.workers ?? 0, limits);
  const backOff = nextBackOff(before, fleet, unhealthy.length > 0);
  const { drain, undrain, drained } = planDraining(sound, wanted, fleet);

  const running = sound.length - drained.length;
  const capacity = now < (backOff?.retryAt ?? 0) ? running : Math.max(running, wanted);
  return {
    capacity: Math.min(capacity, limits.maxWorkers),
    end: [
      ...unhealthy.map(({ id }) => ({ id, reason: 'unhealthy' as const })),
      ...drained.map((id) => ({ id, reason: 'drained' as const })),
    ],
    drain,
    undrain,
    restart: running === 1 && cannotSurge(fleet, limits),
    coldStartsSeconds: started.map(({ id }) => (now - (records[id]?.firstSeenAt ?? now)) / 1000),
    memory: { version: 1, instances: records, peaks, backlogLoad, backOff },
  };
}

/** The decision made at once on a wake, which any number of calls may make together: it only ever gives one worker. */
export function planWake(
  fleet: { now: number; capacity: number; draining: readonly string[] },
  memory: FleetMemory,
): Pick<Plan, 'capacity' | 'undrain'> {
  const { now, capacity, draining } = fleet;
  if (capacity === 0) return { capacity: now < (memory.backOff?.retryAt ?? 0) ? 0 : 1, undrain: [] };
  return { capacity, undrain: draining.length >= capacity ? draining.slice(0, 1) : [] };
}

function remember({ worker }: Instance, before: InstanceMemory | undefined, now: number): InstanceMemory {
  const record = before ?? { firstSeenAt: now, shortStarts: 0 };
  if (!worker) return record;
  const { startedAt } = worker;
  const restarted = startedAt !== record.startedAt;
  const shortStarts = now - startedAt >= PROBATION_MS ? 0 : record.shortStarts + Number(restarted);
  const lastHealthyAt = shortStarts <= MAX_SHORT_STARTS ? now : record.lastHealthyAt;
  return { ...record, startedAt, shortStarts, lastHealthyAt };
}

/** In workers. */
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
  return Math.max(needed, Object.values(fleet.backlog).some((messages) => messages > 0) ? 1 : 0);
}

function notePeak(
  peaks: FleetMemory['peaks'],
  workers: number,
  now: number,
  { idleSeconds }: FleetLimits,
): FleetMemory['peaks'] {
  const higher = peaks.filter((peak) => peak.workers > workers && now - peak.at < idleSeconds * 1000);
  return workers > 0 ? [...higher, { at: now, workers }] : higher;
}

function wantedWorkers(fleet: Fleet, recentPeak: number, limits: FleetLimits): number {
  const lastUsedAt = Math.max(
    fleet.lastWakeAt ?? Number.NEGATIVE_INFINITY,
    ...fleet.instances.flatMap(({ worker }) => worker?.lastActiveAt ?? []),
  );
  const floors = [
    recentPeak,
    limits.minWorkers,
    scheduledMinimum(limits.scheduledMinimums, fleet.now),
    fleet.now - lastUsedAt < limits.idleSeconds * 1000 ? 1 : 0,
    // ECS keeps half of the workers up during a deploy, so it can replace none of a fleet of one.
    fleet.outdatedSince === undefined ? 0 : 2,
  ];
  return Math.min(Math.max(...floors), limits.maxWorkers);
}

function cannotSurge({ now, outdatedSince }: Fleet, { maxWorkers }: FleetLimits): boolean {
  return outdatedSince !== undefined && (maxWorkers === 1 || now - outdatedSince >= SURGE_LIMIT_MS);
}

function nextBackOff({ backOff }: FleetMemory, fleet: Fleet, failed: boolean): FleetMemory['backOff'] {
  const { now, revision, instances } = fleet;
  const recovered = instances.some(
    ({ worker }) =>
      worker && worker.startedAt > (backOff?.failedAt ?? 0) && now - worker.startedAt >= PROBATION_MS,
  );
  const standing = recovered || backOff?.revision !== revision ? undefined : backOff;
  if (!failed) return standing;
  const failures = (standing?.failures ?? 0) + 1;
  const waitMs = Math.min(FIRST_BACK_OFF_MS * 2 ** (failures - 1), LONGEST_BACK_OFF_MS);
  return { failures, failedAt: now, retryAt: now + waitMs, revision };
}

/** Only workers that answer count, so one is never given up for an instance that is still booting. */
function planDraining(
  instances: readonly Instance[],
  wanted: number,
  { now }: Fleet,
): { drain: string[]; undrain: string[]; drained: string[] } {
  const ids = (chosen: readonly Instance[]): string[] => chosen.map(({ id }) => id);
  const serving = instances
    .filter(({ worker, drainOrderedAt }) => worker && drainOrderedAt === undefined)
    .sort((a, b) => (a.worker?.inFlight ?? 0) - (b.worker?.inFlight ?? 0));
  const leaving = instances.filter(({ drainOrderedAt }) => drainOrderedAt !== undefined);
  const recalled = leaving.filter(({ worker }) => worker).slice(0, Math.max(0, wanted - serving.length));
  const finished = leaving.filter(
    (instance) =>
      !recalled.includes(instance) &&
      (instance.worker?.state === 'drained' || now - (instance.drainOrderedAt ?? now) >= DRAIN_LIMIT_MS),
  );
  return {
    drain: ids(serving.slice(0, Math.max(0, serving.length - wanted))),
    undrain: ids(recalled),
    drained: ids(finished),
  };
}
