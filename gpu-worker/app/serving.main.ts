/** The process that holds the listeners and TensorFlow. The supervisor starts it. */

import { once } from 'node:events';
import { readdir } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../contracts/errors.ts';
import { stopSpareHosts } from '../backends/host/spare-hosts.ts';
import { freezeActivity, trackActivity } from '../platform/activity.ts';
import { koffi } from '../platform/ffi.ts';
import { makeRoomFor } from '../platform/garbage.ts';
import { startLikelyHosts } from './likely-hosts.ts';
import type { Assignment, Report } from './supervisor.ts';

/** How long answers have to leave a process that has lost the GPU. */
const LAST_ANSWERS_MS = 5_000;
const SCHED_BATCH = 3;

// Small tensors and replies are cut from this pool. At the default 8 KiB, an image's worth gets its own malloc.
Buffer.poolSize = 128 * 1024;

// Nothing may outlive its supervisor. An orderly exit would wait for the models that are running.
const die = (): boolean => process.kill(process.pid, 'SIGKILL');
process.on('disconnect', die);
if (!process.connected) die();
const stopRequested = new Promise((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve));

// Most of the code is imported while something else is awaited: the assignment if it will be late, or else the hosts.
const assigned = once(process, 'message') as Promise<[Assignment]>;
if (process.argv.includes('--ahead')) await import('./worker.ts');
const [assignment] = await assigned;
await startLikelyHosts(assignment.settings.repository);
const { createLogger } = await import('../platform/log.ts');
const { startWorker } = await import('./worker.ts');

// Little garbage is allowed until large tensors come. This changes a flag of V8's, to which compiled code is tied.
makeRoomFor(0);
const log = createLogger(assignment.settings.log);
trackActivity(assignment.activityFile, assignment.suspects, assignment.settings.hangSeconds);

// A run of a model that wakes must not push the event loop off its core, since every other request waits for that.
// Linux's SCHED_BATCH says so for libuv's threads, and for all that they start. This `readdir` is what starts them.
if (process.platform === 'linux') {
  const setPolicy = koffi.load(null).func('int sched_setscheduler(int, int, const int *)');
  for (const thread of (await readdir('/proc/self/task').catch(() => [])).map(Number))
    if (thread !== process.pid) setPolicy(thread, SCHED_BATCH, [0]);
}

/** Ends this process as a crash would, so that the supervisor starts another, but lets its answers leave first. */
async function giveWay(reason: string): Promise<void> {
  freezeActivity();
  log.error(`Replacing the serving process. ${reason}`);
  await Promise.race([starting.then((worker) => worker.stop()).catch(() => {}), sleep(LAST_ANSWERS_MS)]);
  die();
}

const starting = startWorker(assignment, log, giveWay);
try {
  const worker = await starting;
  process.send?.({ type: 'listening', ...worker.ports } satisfies Report);
  void worker.ready.then(async (isReady) => {
    await stopSpareHosts();
    if (isReady) process.send?.({ type: 'ready' } satisfies Report);
  });
  await stopRequested;
  log.info('Stopping: finishing the work in hand');
  await worker.stop();
  process.exit(0);
} catch (error) {
  process.send?.({ type: 'refused', message: messageOf(error) } satisfies Report, () => process.exit(1));
}
