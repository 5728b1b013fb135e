import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import type { Level } from 'pino';
import { messageOf } from '../../../../contracts/errors.ts';
import type { WorkerMetric } from '../../../../contracts/fleet/metrics.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import type { WorkerWiring } from '../../../../contracts/wiring.ts';
import { makeRoomFor } from '../../../platform/garbage.ts';
import type { MetricLabels } from '../../../platform/metrics.ts';
import { Rpc, threadChannel } from '../../../platform/rpc.ts';
import type { Service } from '../../../platform/service.ts';
import type { FleetContext } from '../../context.ts';
import { JobLeases } from '../job-leases.ts';
import { type LeaseMethods, serveLeases } from './remote-servable.ts';

const RESTART_DELAY_MS = 1000;
/** About as much of a file as a job has in hand. */
const READ_BYTES = 3 * 2 ** 20;

export interface ThreadData {
  readonly wiring: WorkerWiring;
  readonly logLevel: string;
}

export interface JobThreadMethods {
  /** Answered once the thread has started. */
  ping(params: undefined): void;
  stop(params: undefined): Promise<void>;
}

export interface ServingThreadMethods extends LeaseMethods {
  /** Takes a line of pino's JSON. */
  log(line: string): void;
  record(sample: { metric: WorkerMetric; labels?: MetricLabels; value: number }): void;
}

/**
 * Takes this worker's share of batch jobs on a thread of their own. Reading files and calling S3 there, with a heap
 * and a collector of its own, delays no live call. A thread that fails is replaced, and its messages come again.
 */
export async function startJobThread(context: FleetContext): Promise<Service> {
  const { wiring, log, metrics } = context;
  makeRoomFor(READ_BYTES);
  const leases = new JobLeases(context);
  let stopping = false;

  function startThread(): { worker: Worker; rpc: Rpc<JobThreadMethods> } {
    const workerData: ThreadData = { wiring, logLevel: log.level };
    const worker = new Worker(packagePath('dist/job-thread.js'), { workerData, execArgv: [] });
    const exited = new Promise((resolve) => worker.on('exit', resolve));
    const methods: ServingThreadMethods = {
      ...serveLeases((job) => {
        context.onJob?.();
        return leases.acquire(job);
      }, exited),
      log(line) {
        const { level, msg, ...fields }: { level: Level; msg: string } = JSON.parse(line);
        log[level](fields, msg);
      },
      record: ({ metric, labels, value }) => metrics.series(metric, labels)(value),
    };
    return { worker, rpc: new Rpc(threadChannel(worker), methods) };
  }

  async function replaceFailedThreads(): Promise<void> {
    for (;;) {
      const error = await thread.rpc.closed;
      if (stopping) return;
      log.error({ err: error }, `The thread for batch jobs failed: ${messageOf(error)}. Starting another.`);
      await sleep(RESTART_DELAY_MS);
      if (!stopping) thread = startThread();
    }
  }

  let thread = startThread();
  await thread.rpc.call('ping', undefined);
  const replacing = replaceFailedThreads();

  return {
    async stop(): Promise<void> {
      stopping = true;
      await thread.rpc
        .call('stop', undefined)
        .catch((error) => log.warn(`The thread for batch jobs did not stop cleanly: ${messageOf(error)}`));
      await thread.worker.terminate();
      await replacing;
      await leases.close();
    },
  };
}
