/** A worker's membership of a fleet: its heartbeats, which say who it is and how busy, and its order to drain. */
import { readFileSync } from 'node:fs';
import { hostname, networkInterfaces } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { drainOrderKey, heartbeatKey } from '../../contracts/aws/bucket-keys.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { messageOf } from '../../contracts/errors.ts';
import { HEARTBEAT_SECONDS, type Heartbeat, type WorkerState } from '../../contracts/fleet/signals.ts';
import type { WorkerWiring } from '../../contracts/wiring.ts';
import type { Service } from '../platform/service.ts';
import type { FleetContext } from './context.ts';
import { LoadMeter } from './load-meter.ts';
import { publishDescriptions } from './publish-descriptions.ts';
import { startRequestService } from './queued-requests.ts';

/** Nitro instances show their id here, so the worker needs no access to the metadata service. */
const ASSET_TAG = '/sys/devices/virtual/dmi/id/board_asset_tag';

/** With host networking, a task also sees the bridges of Docker and of the ECS agent. */
const BRIDGE = /^(docker|ecs-|br-|veth)/;

/**
 * Makes a worker that listens on `port` part of a deployment: it announces itself, describes its models, and
 * runs the request queue and `queueServices` for as long as it is not told to drain. Each may be started again
 * once it has stopped.
 */
export async function joinFleet(
  context: FleetContext,
  port: number,
  queueServices: readonly ((context: FleetContext) => Promise<Service>)[] = [],
): Promise<Service> {
  const { wiring, repository, log } = context;
  const bucket = new Bucket(createS3Client(), wiring.bucket);
  const identity = identify(wiring, port);
  const startedAt = Date.now();
  const meter = new LoadMeter(repository, startedAt);
  const descriptions = publishDescriptions(context, bucket);

  const queueContext: FleetContext = { ...context, onJob: () => meter.noteJob(Date.now()) };
  const startQueues = (): Promise<Service[]> =>
    Promise.all([startRequestService, ...queueServices].map((start) => start(queueContext)));
  let queues = await startQueues();
  let leavingQueues: Promise<void> | undefined;
  let state: WorkerState = 'ready';
  let unfitBeats = 0;

  function leaveQueues(): Promise<void> {
    leavingQueues ??= Promise.allSettled(queues.map((service) => service.stop())).then(() => {
      queues = [];
      leavingQueues = undefined;
    });
    return leavingQueues;
  }

  /** Starts or stops taking queued work, and returns the state for the next heartbeat. */
  async function followDrainOrder(drainOrdered: boolean): Promise<WorkerState> {
    if (!drainOrdered) {
      if (queues.length === 0) queues = await startQueues();
      return 'ready';
    }
    if (queues.length > 0) void leaveQueues();
    // At least one heartbeat says `draining`, so that gateways stop sending before the worker counts as drained.
    return state === 'ready' || queues.length > 0 || meter.isBusy() ? 'draining' : 'drained';
  }

  async function beat(): Promise<void> {
    // An unfit worker writes no heartbeat. Gateways then skip it, and the scaler replaces its instance if that lasts.
    unfitBeats = context.problem?.() === undefined ? 0 : unfitBeats + 1;
    if (unfitBeats > 1 && queues.length > 0) void leaveQueues();
    if (unfitBeats > 0) return;
    const next = await followDrainOrder((await bucket.head(drainOrderKey(identity.id))) !== undefined);
    if (next !== state) log.info(`Worker ${identity.id} is ${next}.`);
    state = next;
    const writtenAt = Date.now();
    const load = meter.read(writtenAt);
    const heartbeat: Heartbeat = { version: 1, ...identity, state, ...load, startedAt, writtenAt };
    await bucket.putJson(heartbeatKey(identity.id), heartbeat);
  }

  const stopper = new AbortController();
  const intervalMs = (wiring.heartbeatSeconds ?? HEARTBEAT_SECONDS) * 1000;
  const tryBeat = (): Promise<void> =>
    beat().catch((error) => log.warn(`Cannot write a heartbeat to s3://${bucket.name}: ${messageOf(error)}`));
  async function keepBeating(): Promise<void> {
    while (await sleep(intervalMs, true, { signal: stopper.signal }).catch(() => false)) await tryBeat();
  }
  await tryBeat();
  const beating = keepBeating();

  return {
    async stop(): Promise<void> {
      stopper.abort();
      await beating;
      // If this fails, the heartbeat soon goes stale.
      const withdrawn = bucket.delete(heartbeatKey(identity.id)).catch(() => {});
      await Promise.all([withdrawn, leaveQueues(), descriptions.stop()]);
      bucket.s3.destroy();
    },
  };
}

function identify(
  { workerId, workerHost }: WorkerWiring,
  port: number,
): Pick<Heartbeat, 'id' | 'host' | 'port'> {
  const onEcs = Boolean(process.env.ECS_CONTAINER_METADATA_URI_V4);
  return {
    id: workerId ?? (onEcs ? instanceId() : `${hostname()}-${port}`),
    host: workerHost ?? (onEcs ? privateAddress() : '127.0.0.1'),
    port,
  };
}

function instanceId(): string {
  const problem = `${ASSET_TAG} holds no instance id. Use a Nitro instance type, or set TENSORLANE_WORKER_ID.`;
  let tag: string;
  try {
    tag = readFileSync(ASSET_TAG, 'utf8').trim();
  } catch (cause) {
    throw new Error(problem, { cause });
  }
  if (!/^i-[0-9a-f]+$/.test(tag)) throw new Error(problem);
  return tag;
}

function privateAddress(): string {
  const found = Object.entries(networkInterfaces())
    .flatMap(([name, addresses = []]) => (BRIDGE.test(name) ? [] : addresses))
    .find(
      ({ family, internal, address }) => family === 'IPv4' && !internal && !address.startsWith('169.254.'),
    );
  if (found === undefined) throw new Error('This machine has no IPv4 address. Set TENSORLANE_WORKER_HOST.');
  return found.address;
}
