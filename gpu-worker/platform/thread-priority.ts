import { readdir } from 'node:fs/promises';
import koffi from 'koffi';

/** Linux gives such a thread its full share of the CPU, but never lets it push another off a core as it wakes. */
const SCHED_BATCH = 3;

/**
 * Keeps the runs of models from interrupting the event loop that starts them, which all the other requests wait for.
 * It holds for Node's own threads, and for all that they start.
 */
export async function favourEventLoop(): Promise<void> {
  if (process.platform !== 'linux') return;
  const setPolicy = koffi.load(null).func('int sched_setscheduler(int, int, const int *)');
  // This call is itself the first work of libuv's threads. A sandbox may refuse it or the rest, which does no harm.
  for (const thread of (await readdir('/proc/self/task').catch(() => [])).map(Number))
    if (thread !== process.pid) setPolicy(thread, SCHED_BATCH, [0]);
}
