/** A thread that reads one model's graph. A large one takes most of a second, which no request should wait for. */
import { readFileSync } from 'node:fs';
import { parentPort, workerData } from 'node:worker_threads';
import type { PlanRequest } from './plan.ts';
import { planGraphDef } from './plan-graph-def.ts';
import { planSavedModel } from './plan-saved-model.ts';

const { format, file, tags, declared }: PlanRequest = workerData;
const bytes = readFileSync(file);
parentPort?.postMessage(
  format === 'savedmodel' ? planSavedModel(bytes, tags) : planGraphDef(bytes, declared),
);
