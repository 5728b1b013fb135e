/** A thread that reads one model's graph. A large one takes most of a second, which no request should wait for. */
import { parentPort, workerData } from 'node:worker_threads';
import { planFile } from './plan.ts';

parentPort?.postMessage(await planFile(workerData));
