import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import type { Level } from 'pino';
import { messageOf } from '../../../../contracts/errors.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import { makeRoomFor } from '../../../platform/garbage.ts';
import type { Service } from '../../../platform/service.ts';
import { lastLiveCallAt } from '../../../servable/call-recorder.ts';
import type { FleetContext } from '../../context.ts';
import { JobModels } from '../job-models.ts';
import { lendModel } from './lend-model.ts';
import type { Report, ThreadData } from './messages.ts';

const RESTART_DELAY_MS = 1000;
/** About as much of a file as a job has in hand. */
const READ_BYTES = 3 * 2 ** 20;

/**
 * Takes this worker's share of batch jobs on a thread of their own. Reading files and calling S3 there, with a heap
 * and a collector of its own, stops no live call. A thread that fails is replaced, and its messages come again.
 */
export async function startJobThread(context: FleetContext): Promise<Service> {
  const { wiring, log, metrics } = context;
  makeRoomFor(READ_BYTES);
  const models = new JobModels(context);
  let thread: Worker | undefined;
  let stopping = false;

  /** Resolves when the thread has stopped, and rejects if it fails. */
  function runThread(onStarted?: () => void): Promise<unknown> {
    const workerData: ThreadData = { wiring, logLevel: log.level, lastLiveCallAt };
    thread = new Worker(packagePath('dist/job-thread.js'), { workerData, execArgv: [] });
    thread.on('message', (report: Report) => {
      if (report.type === 'started') onStarted?.();
      else if (report.type === 'borrow') void lendModel(models, report.job, report.port);
      else if (report.type === 'metric') metrics.series(report.metric, report.labels)(report.value);
      else {
        const { level, msg, ...fields }: { level: Level; msg: string } = JSON.parse(report.line);
        log[level](fields, msg);
      }
    });
    return once(thread, 'exit');
  }

  async function replaceThread(error: unknown): Promise<unknown> {
    log.error({ err: error }, `The thread for batch jobs failed: ${messageOf(error)}. Starting another.`);
    await sleep(RESTART_DELAY_MS);
    return stopping ? undefined : runThread().catch(replaceThread);
  }

  let running: Promise<unknown> | undefined;
  await new Promise<void>((started, failed) => {
    running = runThread(started);
    running.catch(failed);
  });
  running = running?.catch(replaceThread);

  return {
    async stop(): Promise<void> {
      stopping = true;
      thread?.postMessage('stop');
      await running;
      await models.close();
    },
  };
}
