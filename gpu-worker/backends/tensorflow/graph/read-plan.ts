import { once } from 'node:events';
import { basename } from 'node:path';
import { Worker } from 'node:worker_threads';
import { messageOf, TensorlaneError } from '../../../../contracts/errors.ts';
import { packagePath } from '../../../../contracts/installation.ts';
import type { GraphPlan, PlanRequest } from './plan.ts';

export async function readPlan(request: PlanRequest): Promise<GraphPlan> {
  const thread = new Worker(packagePath('dist/tensorflow-planner.js'), { workerData: request, execArgv: [] });
  try {
    const [plan] = await once(thread, 'message');
    return plan;
  } catch (cause) {
    throw new TensorlaneError('invalid', `Cannot use ${basename(request.file)}. ${messageOf(cause)}`, {
      cause,
    });
  }
}
