import { spawn } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { pythonProgram } from '../python.ts';
import { type BenchModel, PEERS_ENVIRONMENT, PYTHON_CODE } from './models.ts';
import { progress } from './report.ts';

/** The bare runtime in one process, at its best settings. */
export interface Limit {
  readonly settings: string;
  rowsPerSecond(seconds: number): Promise<number>;
  stop(): void;
}

export function findLimit(
  model: BenchModel,
  batchSizes: readonly number[],
  oneAtATime: boolean,
): Promise<Limit> {
  const command = [pythonProgram(PEERS_ENVIRONMENT), join(PYTHON_CODE, 'limit.py'), model.folder] as const;
  return findLimitOf(command, batchSizes, oneAtATime);
}

/**
 * Tries each batch size with one run on all the cores, and (unless `oneAtATime`) with one run on each core.
 * The command is given a number of threads, and then reads and prints as `limit.py` does.
 */
export async function findLimitOf(
  [program, ...args]: readonly [string, ...string[]],
  batchSizes: readonly number[],
  oneAtATime: boolean,
  env: Readonly<Record<string, string>> = {},
): Promise<Limit> {
  const cores = availableParallelism();
  const tried: (Limit & { rate: number })[] = [];
  for (const threads of [cores, 1]) {
    const child = spawn(program, [...args, String(threads)], {
      env: { ...process.env, ...env },
      stdio: ['pipe', 'pipe', 'ignore'],
    });
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const runners = oneAtATime ? 1 : cores / threads;
    for (const size of batchSizes) {
      const rowsPerSecond = async (seconds: number): Promise<number> => {
        child.stdin.write(`${size} ${runners} ${seconds}\n`);
        return Number((await lines.next()).value);
      };
      const settings = `batches of ${size}, ${runners} at once, on ${threads} ${threads > 1 ? 'threads' : 'thread'} each`;
      const rate = await rowsPerSecond(1);
      progress(`  the limit, ${settings}: ${rate.toFixed(1)}/s`);
      tried.push({ settings, rowsPerSecond, rate, stop: () => child.kill() });
    }
  }
  const best = tried.reduce((a, b) => (b.rate > a.rate ? b : a));
  return { ...best, stop: () => tried.forEach(({ stop }) => void stop()) };
}
