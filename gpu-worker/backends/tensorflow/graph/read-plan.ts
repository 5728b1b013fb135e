import { once } from 'node:events';
import { stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { Worker } from 'node:worker_threads';
import { messageOf, TensorlaneError } from '../../../../contracts/errors.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import type { GraphPlan, PlanRequest } from './plan.ts';
import { planFile } from './plan-file.ts';

/** Starting a thread costs far more than reading a graph of this size. */
const SMALL_GRAPH_BYTES = 64 * 2 ** 10;

export async function readPlan(request: PlanRequest): Promise<GraphPlan> {
  try {
    if ((await stat(request.file)).size <= SMALL_GRAPH_BYTES) return await planFile(request);
    const thread = new Worker(packagePath('dist/tensorflow-planner.js'), {
      workerData: request,
      execArgv: [],
    });
    const [plan] = await once(thread, 'message');
    return plan;
  } catch (cause) {
    throw new TensorlaneError('invalid', `Cannot use ${basename(request.file)}. ${messageOf(cause)}`, {
      cause,
    });
  }
}
