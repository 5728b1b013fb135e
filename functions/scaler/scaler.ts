import type { SQSClient } from '@aws-sdk/client-sqs';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { DRAIN_ORDERS_PREFIX, MODELS_PREFIX, WAKE_KEY } from '../../contracts/aws/bucket-keys.ts';
import type { ObjectEvent } from '../../contracts/aws/s3-events.ts';
import { quote } from '../../contracts/errors.ts';
import { embeddedMetricLine, SCALER_METRICS, type ScalerMetric } from '../../contracts/fleet/metrics.ts';
import {
  FLEET_MEMORY_KEY,
  type FleetMemory,
  readBacklog,
  readFleetMemory,
  type ScalerWiring,
} from '../../contracts/fleet/scaling.ts';
import {
  announceModelChange,
  CHECK_REQUESTS_PREFIX,
  orderDrain,
  readHeartbeats,
  wakeFleet,
  withdrawDrain,
} from '../../contracts/fleet/signals.ts';
import type { LaneClient } from '../lane-client.ts';
import { checkOnLane, type ModelChange } from './check-model.ts';
import type { GroupState, InstanceGroup } from './instance-group.ts';
import { describeReason, type LanePlan, NO_LANE_MEMORY, planLane } from './lane-policy.ts';
import { observeLane } from './observe-lane.ts';
import { type EndReason, type Fleet, type Plan, planFleet, planWake } from './policy.ts';
import type { WorkerService } from './worker-service.ts';

/** A marker this old, or half as old as the idle time, still keeps the fleet awake for an upload. */
const FRESH_WAKE_MS = 30_000;

const WHY_ENDED: Readonly<Record<EndReason, string>> = {
  drained: 'which has drained',
  superseded: 'which a deploy has superseded',
  unhealthy: 'which has no healthy worker. See why: tensorlane status',
};

export interface ScalerContext {
  readonly wiring: ScalerWiring;
  readonly bucket: Bucket;
  readonly sqs: SQSClient;
  readonly group: Pick<InstanceGroup, 'describe' | 'resize' | 'end' | 'setProcesses'>;
  readonly service: Pick<WorkerService, 'describe' | 'deregisterDead' | 'stopOlderTasks'>;
  /** Present when `wiring.lane` is. */
  readonly lane?: LaneClient;
  /** Takes one line of JSON. */
  readonly print: (line: string) => void;
}

/** Looks at the fleet, decides, and acts. */
export async function scale(context: ScalerContext, now: number): Promise<void> {
  const { bucket, group, service, wiring } = context;
  const [groupState, memory] = await Promise.all([group.describe(), readFleetMemory(bucket)]);
  const fleet = await observe(context, groupState, now);
  // A deploy lowers the group's maximum first, and this function's only once the workers have been replaced.
  const maxWorkers = Math.min(wiring.limits.maxWorkers, groupState.maxCapacity);
  const lane = await weighLane(context, fleet, memory);
  const plan = planFleet({ ...fleet, demand: lane?.demand }, memory, { ...wiring.limits, maxWorkers });
  reportMetrics(context, fleet, plan, lane);
  // The state is saved first: if an action fails, the next run must still know how long an instance has been silent.
  const next: FleetMemory = { ...plan.memory, lane: lane?.memory };
  if (JSON.stringify(next) !== JSON.stringify(memory)) await bucket.putJson(FLEET_MEMORY_KEY, next);
  await Promise.all([act(context, fleet, plan), lane?.forgetReports()]);
  await group.setProcesses(groupState);
  for (const id of await service.deregisterDead(groupState.instances.map((instance) => instance.id)))
    log(context, 'warn', `Removed ${id} from the cluster, where it stayed after it had ended`);
}

/** Whether the load calls for a worker beside the CPU lane, if the deployment has one. */
async function weighLane(
  context: ScalerContext,
  { now, instances, lastWakeAt }: Fleet,
  { lane: before = NO_LANE_MEMORY }: FleetMemory,
): Promise<(LanePlan & { forgetReports(): Promise<unknown> }) | undefined> {
  const { lane, limits } = context.wiring;
  if (lane === undefined) return undefined;
  const workers = instances.flatMap(({ id, worker }) => (worker ? [{ ...worker, id }] : []));
  const { forgetReports, ...seen } = await observeLane(context.bucket, workers, now);
  // Without it, the policy goes by what gateways report of throttling.
  const concurrency = before.load > 0 ? await context.lane?.concurrency().catch(() => undefined) : undefined;
  const plan = planLane({ ...seen, now, workers, lastWakeAt, concurrency }, before, lane, limits);
  const { reason } = plan.memory;
  if (reason?.kind !== before.reason?.kind)
    log(
      context,
      'info',
      reason ? `A worker is wanted: ${describeReason(reason)}` : 'The CPU lane can take the load',
    );
  return { ...plan, forgetReports };
}

/** Answers changes under `models/` and `wake/`. */
export async function react(
  context: ScalerContext,
  events: readonly ObjectEvent[],
  now: number,
): Promise<void> {
  const changes = events.flatMap((event) => modelChangeOf(event) ?? []);
  if (events.some(({ key }) => key.startsWith(MODELS_PREFIX))) await announceModelChange(context.bucket);
  if (events.length > changes.length) await wake(context, now);
  await Promise.all(changes.map((change) => check(context, change, now)));
}

function modelChangeOf({ key, change }: ObjectEvent): ModelChange | undefined {
  const prefix = [MODELS_PREFIX, CHECK_REQUESTS_PREFIX].find((each) => key.startsWith(each));
  if (prefix === undefined) return undefined;
  return { model: key.slice(prefix.length).replace(/\/.*/s, ''), needsCheck: change === 'created' };
}

/** Has a changed model checked and described: by the lane if it can, and otherwise by a worker. */
async function check(context: ScalerContext, change: ModelChange, now: number): Promise<void> {
  const { bucket, lane } = context;
  if (lane === undefined) return change.needsCheck ? wakeForUpload(context, now) : undefined;
  // A folder with such a name holds no model.
  if (!/^[^.]/.test(change.model)) return;
  const whyNot = await checkOnLane(lane, bucket, change);
  if (whyNot === undefined || !change.needsCheck) return;
  log(context, 'info', `The CPU lane leaves ${quote(change.model)} to a worker. ${whyNot}`);
  await wakeForUpload(context, Date.now());
}

/** Keeps the fleet awake for the idle time. Each wake marker invokes the scaler again, so a model's files share one. */
async function wakeForUpload({ bucket, wiring }: ScalerContext, now: number): Promise<void> {
  const freshMs = Math.min(FRESH_WAKE_MS, (wiring.limits.idleSeconds * 1000) / 2);
  const wokenAt = await lastWakeAt(bucket);
  if (wokenAt === undefined || now - wokenAt >= freshMs) await wakeFleet(bucket, 'a model was uploaded');
}

async function lastWakeAt(bucket: Bucket): Promise<number | undefined> {
  return (await bucket.head(WAKE_KEY))?.LastModified?.getTime();
}

async function wake(context: ScalerContext, now: number): Promise<void> {
  const { bucket, group } = context;
  const [memory, orders] = await Promise.all([readFleetMemory(bucket), drainOrders(bucket)]);
  const { capacity, instances } = await group.describe();
  const plan = planWake({ now, capacity, draining: instances.filter(({ id }) => orders.has(id)) }, memory);
  await resize(context, capacity, plan.capacity);
  await undrain(context, plan.undrain);
}

async function observe(context: ScalerContext, group: GroupState, now: number): Promise<Fleet> {
  const { bucket, sqs, service, wiring } = context;
  // Listings are the costliest calls here, and a sleeping fleet has nothing to list.
  const awake = group.instances.length > 0;
  const [heartbeats, orders, backlog, wokenAt, deployment] = await Promise.all([
    awake ? readHeartbeats(bucket, now) : [],
    awake ? drainOrders(bucket) : undefined,
    readBacklog(sqs, wiring.queueUrls),
    lastWakeAt(bucket),
    service.describe(),
  ]);
  const instances = group.instances.map((instance) => ({
    ...instance,
    worker: heartbeats.find(({ id }) => id === instance.id),
    drainOrderedAt: orders?.get(instance.id),
  }));
  const revision = `${deployment.revision} ${group.launchSettings}`;
  return { ...deployment, revision, now, capacity: group.capacity, instances, backlog, lastWakeAt: wokenAt };
}

async function drainOrders(bucket: Bucket): Promise<Map<string, number>> {
  const orders = await bucket.list(DRAIN_ORDERS_PREFIX);
  return new Map(
    orders.map(({ key, modifiedAt }) => [key.slice(DRAIN_ORDERS_PREFIX.length), modifiedAt.getTime()]),
  );
}

async function act(context: ScalerContext, fleet: Fleet, plan: Plan): Promise<void> {
  const { bucket, group, service } = context;
  await undrain(context, plan.undrain);
  for (const { id, reason } of plan.end) {
    log(context, reason === 'unhealthy' ? 'error' : 'info', `Ending ${id}, ${WHY_ENDED[reason]}`);
    await group.end(id);
    await withdrawDrain(bucket, id);
  }
  await resize(context, fleet.capacity - plan.end.length, plan.capacity);
  for (const id of plan.drain) {
    log(context, 'info', `Draining ${id}, which is no longer needed`);
    await orderDrain(bucket, id);
  }
  for (const task of plan.restart ? await service.stopOlderTasks() : [])
    log(context, 'warn', `Stopped ${task}, since the deploy has no second instance to start on`);
}

async function resize(context: ScalerContext, from: number, to: number): Promise<void> {
  if (from === to) return;
  log(context, 'info', `Changing the fleet's size from ${from} to ${to}`);
  await context.group.resize(to);
}

async function undrain(context: ScalerContext, ids: readonly string[]): Promise<void> {
  for (const id of ids) {
    log(context, 'info', `Keeping ${id}, which is needed again`);
    await withdrawDrain(context.bucket, id);
  }
}

function reportMetrics({ wiring, print }: ScalerContext, fleet: Fleet, plan: Plan, lane?: LanePlan): void {
  const { instances, backlog, capacity } = fleet;
  const values: Partial<Record<ScalerMetric, number | readonly number[]>> = {
    Instances: instances.length,
    Workers: instances.filter(({ worker }) => worker?.state === 'ready').length,
    // While the lane answers everything, an account with no GPU quota has nothing to be alarmed about.
    MissingInstances: plan.optional ? 0 : Math.max(0, capacity - instances.length),
    UnhealthyInstances: plan.end.filter(({ reason }) => reason === 'unhealthy').length,
    ColdStartTime: plan.coldStartsSeconds,
    RequestBacklog: backlog.requests,
    BatchBacklog: backlog.batch + backlog.shards,
    DeployOverdue: Number(plan.deployOverdue),
    ...(lane?.memory.load ? { LaneLoad: lane.memory.load, LaneBreakEven: lane.memory.breakEvenLoad } : {}),
  };
  if (!Object.values(values).flat().some(Boolean)) return;
  const metrics = Object.entries(values)
    .filter(([, value]) => typeof value === 'number' || value.length > 0)
    .map(([name, value]) => ({ name, value, unit: SCALER_METRICS[name as ScalerMetric].unit }));
  print(embeddedMetricLine(metrics, { Deployment: wiring.deployment }));
}

function log({ print }: ScalerContext, level: 'info' | 'warn' | 'error', msg: string): void {
  print(JSON.stringify({ level, time: new Date().toISOString(), msg }));
}
