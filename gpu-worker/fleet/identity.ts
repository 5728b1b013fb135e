import { readFileSync } from 'node:fs';
import { hostname, networkInterfaces } from 'node:os';
import type { Heartbeat } from '../../contracts/fleet/heartbeats.ts';
import type { WorkerWiring } from '../../contracts/wiring.ts';

/** Nitro instances show their id here, so the worker needs no access to the metadata service. */
const ASSET_TAG = '/sys/devices/virtual/dmi/id/board_asset_tag';

/** With host networking, a task also sees the bridges of Docker and of the ECS agent. */
const BRIDGE = /^(docker|ecs-|br-|veth)/;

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
