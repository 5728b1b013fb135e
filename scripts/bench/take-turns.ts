/**
 * Compares servers whose work comes in pieces of several seconds. A shared machine's speed can change by a quarter from
 * one such piece to the next, so the servers work through theirs together, each frozen while another has its turn.
 * Two copies of one server then agree to about 2%, where whole pieces in turn may differ by 20%.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { processTree } from './processes.ts';

const TURN_MS = 200;
const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

export interface Timed {
  readonly pid: number;
  /** Each of its turns is added to this. */
  seconds: number;
}

/** Runs `work` once for each server. The work must wait only for that server, since this process is never frozen. */
export async function takeTurns<T extends Timed>(
  servers: readonly T[],
  work: (server: T) => Promise<void>,
): Promise<void> {
  const trees = new Map(servers.map((server) => [server, processTree(server.pid)]));
  const signal = (server: T, name: NodeJS.Signals): void => {
    for (const pid of trees.get(server) ?? []) process.kill(pid, name);
  };
  const thawAll = (): void => {
    for (const server of servers) signal(server, 'SIGCONT');
  };
  // A frozen server would outlive this process.
  const onStop = (name: NodeJS.Signals): void => {
    thawAll();
    process.kill(process.pid, name);
  };

  for (const name of STOP_SIGNALS) process.once(name, onStop);
  try {
    for (const server of servers) signal(server, 'SIGSTOP');
    const waiting = servers.map((server): [T, Promise<boolean>?] => [server]);
    // A server that has not finished goes to the end of the list.
    for (const [server, begun] of waiting) {
      const start = performance.now();
      signal(server, 'SIGCONT');
      const finished = begun ?? work(server).then(() => true);
      if (!(await Promise.race([finished, sleep(TURN_MS, false)]))) waiting.push([server, finished]);
      signal(server, 'SIGSTOP');
      server.seconds += (performance.now() - start) / 1000;
    }
  } finally {
    for (const name of STOP_SIGNALS) process.off(name, onStop);
    thawAll();
  }
}
