import { type LoadResult, percentile, perSecond } from '../../cli/bench/load.ts';
import { cpuSeconds } from './processes.ts';
import { median } from './report.ts';
import type { Server } from './servers/server.ts';

export interface Figures {
  readonly perSecond: number;
  readonly p50Ms: number;
  readonly p99Ms: number;
  /** For each request. */
  readonly cpuMicros: number;
  /** The share of one core that sending and checking took. Near 1, the figures are the sender's. */
  readonly senderCores: number;
}

export const ROUNDS: number = Number(process.env.BENCH_ROUNDS ?? 5);

export async function measure({ pid }: Server, send: () => Promise<LoadResult>): Promise<Figures> {
  const [serverBefore, senderBefore] = [cpuSeconds(pid), process.cpuUsage()];
  const result = await send();
  const { user, system } = process.cpuUsage(senderBefore);
  return {
    perSecond: perSecond(result),
    p50Ms: percentile(result.latenciesMs, 50),
    p99Ms: percentile(result.latenciesMs, 99),
    cpuMicros: ((cpuSeconds(pid) - serverBefore) * 1e6) / result.latenciesMs.length,
    senderCores: (user + system) / 1e6 / result.seconds,
  };
}

/** Runs each trial once in every round, starting with another each time, and gives each one's medians. */
export async function inRounds<T extends object>(trials: readonly (() => Promise<T>)[]): Promise<T[]> {
  const samples: T[][] = trials.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (let turn = 0; turn < trials.length; turn++) {
      const index = (round + turn) % trials.length;
      samples[index]?.push(await (trials[index] as () => Promise<T>)());
    }
  }
  return samples.map((runs) => {
    const keys = Object.keys(runs[0] as T) as (keyof T)[];
    return Object.fromEntries(keys.map((key) => [key, median(runs.map((run) => Number(run[key])))])) as T;
  });
}
