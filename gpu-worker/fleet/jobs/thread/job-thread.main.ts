/** The thread that does all of a job but run its model. */
import { once } from 'node:events';
import { constants, getPriority, setPriority } from 'node:os';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { pino } from 'pino';
import { restForLiveCalls } from '../../../datasets/pace.ts';
import { startBatchService } from '../service.ts';
import { borrowModel } from './borrow-model.ts';
import type { Report, ThreadData } from './messages.ts';

const servingThread = parentPort as MessagePort;
const { wiring, logLevel, lastLiveCallAt } = workerData as ThreadData;
const report = (message: Report): void => servingThread.postMessage(message);

// Only on Linux has a thread a priority of its own. It is not the lowest, so that a flood of calls stops no job.
if (process.platform === 'linux')
  setPriority(Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));
restForLiveCalls(() => lastLiveCallAt[0] as number);

const service = startBatchService({
  wiring,
  models: { use: (job, work, signal) => borrowModel(servingThread, job, work, signal) },
  log: pino(
    { level: logLevel, base: undefined, timestamp: false, formatters: { level: (level) => ({ level }) } },
    { write: (line) => report({ type: 'log', line }) },
  ),
  metrics: { series: (metric, labels) => (value) => report({ type: 'metric', metric, labels, value }) },
});
report({ type: 'started' });

await once(servingThread, 'message');
await service.stop();
process.exit();
