/** What a process and its descendants use together, from Linux's `/proc`. */
import { readdirSync, readFileSync } from 'node:fs';

const TICKS_PER_SECOND = 100;

export function cpuSeconds(pid: number): number {
  return total(pid, (each) => {
    const fields = read(each, 'stat').split(') ').at(-1)?.split(' ') ?? [];
    return (Number(fields[11] ?? 0) + Number(fields[12] ?? 0)) / TICKS_PER_SECOND;
  });
}

/** The proportional set size, in which a page that two processes share counts half for each. */
export function pssBytes(pid: number): number {
  return total(pid, (each) => Number(/^Pss:\s+(\d+)/m.exec(read(each, 'smaps_rollup'))?.[1] ?? 0) * 1024);
}

/** It counts a shared page in full for each process, and is far cheaper to read. */
export function residentBytes(pid: number): number {
  return total(pid, (each) => Number(/^VmRSS:\s+(\d+)/m.exec(read(each, 'status'))?.[1] ?? 0) * 1024);
}

export function openFiles(pid: number): number {
  return total(pid, (each) => list(each, 'fd').length);
}

/** One that has ended counts until its parent has waited for it. */
export function processCount(pid: number): number {
  return total(pid, () => 1);
}

/** The highest `pssBytes` seen while `work` runs. Looking takes some CPU. */
export async function peakBytesDuring(pid: number, work: Promise<unknown>, everyMs = 250): Promise<number> {
  let peak = pssBytes(pid);
  const timer = setInterval(() => {
    peak = Math.max(peak, pssBytes(pid));
  }, everyMs);
  await work.finally(() => clearInterval(timer));
  return Math.max(peak, pssBytes(pid));
}

/** A process and all its descendants. */
export function processTree(pid: number): number[] {
  const children = list(pid, 'task').flatMap(
    (task) => read(pid, `task/${task}/children`).match(/\d+/g) ?? [],
  );
  return [pid, ...children.map(Number).flatMap(processTree)];
}

function total(pid: number, measure: (pid: number) => number): number {
  return processTree(pid).reduce((sum, each) => sum + measure(each), 0);
}

// A process or a thread may end at any moment.
function read(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

function list(pid: number, folder: string): string[] {
  try {
    return readdirSync(`/proc/${pid}/${folder}`);
  } catch {
    return [];
  }
}
