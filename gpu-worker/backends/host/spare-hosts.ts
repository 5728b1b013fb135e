/** Hosts that were started ahead of any model. A pool that would start the same program takes one of them instead. */
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import { HostProcess, type HostProgram } from './host-process.ts';

const spares = new Map<string, HostProcess>();

export function startSpareHost(program: HostProgram): void {
  const hangMs = MODEL_LIMITS.hostedRunSeconds * 1000;
  spares.set(keyOf(program, hangMs), new HostProcess(program, hangMs));
}

/** The spare, if there is one for these arguments and it is still running, or else a new process. */
export function takeHost(program: HostProgram, hangMs: number): HostProcess {
  const key = keyOf(program, hangMs);
  const spare = spares.get(key);
  spares.delete(key);
  return spare === undefined || spare.ended ? new HostProcess(program, hangMs) : spare;
}

export async function stopSpareHosts(): Promise<void> {
  const unused = [...spares.values()];
  spares.clear();
  await Promise.all(unused.map((host) => host.stop()));
}

function keyOf(program: HostProgram, hangMs: number): string {
  return JSON.stringify([program, hangMs]);
}
