/** The thread that reads, writes and coordinates batch jobs. Their models run on the serving thread. */
import { constants, getPriority, setPriority } from 'node:os';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { pino } from 'pino';
import { Rpc, threadChannel } from '../../../platform/rpc.ts';
import { startBatchService } from '../service.ts';
import { acquireRemote } from './remote-servable.ts';
import type { JobThreadMethods, ServingThreadMethods, ThreadData } from './start-thread.ts';

const { wiring, logLevel } = workerData as ThreadData;
const methods: JobThreadMethods = { ping: () => {}, stop: () => service.stop() };
const servingThread = new Rpc<ServingThreadMethods>(threadChannel(parentPort as MessagePort), methods);

// Only on Linux has a thread a priority of its own. It is not the lowest, so that live calls cannot starve jobs.
if (process.platform === 'linux')
  setPriority(Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));

const service = startBatchService({
  wiring,
  acquire: (job, signal) => acquireRemote(servingThread, job, signal),
  log: pino(
    { level: logLevel, base: undefined, timestamp: false, formatters: { level: (level) => ({ level }) } },
    { write: (line) => servingThread.notify('log', line) },
  ),
  metrics: {
    series: (metric, labels) => (value) => servingThread.notify('record', { metric, labels, value }),
  },
});
