/** What a worker says of itself in a heartbeat: who it is, and how busy. */
import { readFileSync } from 'node:fs';
import { hostname, networkInterfaces } from 'node:os';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import type { WorkerWiring } from '../../contracts/wiring.ts';
import type { Repository } from '../repository/repository.ts';
import type { Servable } from '../servable/servable.ts';

/** Nitro instances show their id here, so the worker needs no access to the metadata service. */
const ASSET_TAG = '/sys/devices/virtual/dmi/id/board_asset_tag';

/** With host networking, a task also sees the bridges of Docker and of the ECS agent. */
const BRIDGE = /^(docker|ecs-|br-|veth)/;

/** The time constant of the moving average of calls in flight. */
const AVERAGING_MS = 30_000;

export type Identity = Pick<Heartbeat, 'id' | 'host' | 'port'>;

export function identify({ workerId, workerHost }: WorkerWiring, port: number): Identity {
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

export type Load = Pick<Heartbeat, 'models' | 'inFlight' | 'lastActiveAt'>;

/** Works out a worker's load from totals that the models keep anyway, so that requests pay nothing for it. */
export class LoadMeter {
  private readonly countedMs = new WeakMap<Servable['statistics'], number>();
  private readAt: number;
  private lastActiveAt: number;
  private inFlight = 0;

  constructor(
    private readonly repository: Repository,
    now: number,
  ) {
    this.readAt = now;
    this.lastActiveAt = now;
  }

  /** Whether any call is waiting or running. */
  isBusy(): boolean {
    return this.repository.loaded().some(({ statistics }) => statistics.pending > 0);
  }

  read(now: number): Load {
    const loaded = this.repository.loaded();
    let spentMs = 0;
    for (const { statistics } of loaded) {
      const totalMs = statistics.succeeded.totalMs + statistics.failed.totalMs;
      const countedMs = this.countedMs.get(statistics);
      this.countedMs.set(statistics, totalMs);
      spentMs += totalMs - (countedMs ?? 0);
      const justLoaded = countedMs === undefined;
      const activeAt = justLoaded || statistics.pending > 0 ? now : statistics.lastCallAt;
      this.lastActiveAt = Math.max(this.lastActiveAt, activeAt);
    }
    // Little's law: the time that calls spent inside, over the time that passed, is their mean number.
    const elapsedMs = Math.max(1, now - this.readAt);
    this.inFlight += (spentMs / elapsedMs - this.inFlight) * (1 - Math.exp(-elapsedMs / AVERAGING_MS));
    this.readAt = now;
    return {
      models: [...new Set(loaded.map(({ name }) => name))],
      inFlight: Math.round(this.inFlight * 100) / 100,
      lastActiveAt: this.lastActiveAt,
    };
  }
}
