import { kindOf, TensorlaneError } from '../../contracts/errors.ts';
import { docsPath, type ModelDocs, modelPath } from '../../contracts/openapi/model-docs.ts';
import { connectHttp, httpRequest, type Reply } from './connection.ts';
import { keepBusy, type Load, percentile, perSecond } from './load.ts';
import { startPrivateWorker } from './private-worker.ts';

const NAME = 'model';
const CONNECTIONS = [1, 2, 4, 8, 16, 32, 64, 128, 256];
/** Once four times the callers bring less than this much more, still more would only wait. */
const PLATEAU = 1.05;

/** The model under one steady load. */
export interface Point {
  readonly threads: number;
  readonly connections: number;
  readonly requestsPerSecond: number;
  readonly predictionsPerSecond: number;
  /** Absent for a text generator, whose engine batches out of the worker's sight. */
  readonly meanBatchSize?: number;
  readonly p50Ms: number;
  readonly p99Ms: number;
}

export interface SweepOptions {
  readonly location: string;
  /** A body for `:predict`. By default, the model's example. */
  readonly body?: Buffer;
  readonly threads: number;
  readonly seconds: number;
  readonly onPoint: (point: Point) => void;
}

interface Counts {
  readonly inference_count: number;
  readonly execution_count: number;
}

/** Serves the model privately, and doubles the number of callers until that brings no more answers. */
export async function sweep({ location, body, threads, seconds, onPoint }: SweepOptions): Promise<Point[]> {
  const worker = await startPrivateWorker([
    `--model=${NAME}=${location}`,
    `--tensorflow_intra_op_parallelism=${threads}`,
  ]);
  const get = <T>(path: string): Promise<T> =>
    getJson(`http://127.0.0.1:${worker.httpPort}${path}`, location);
  const counts = async (): Promise<Counts> =>
    (await get<{ model_stats: [Counts] }>(`/v2/models/${NAME}/stats`)).model_stats[0];
  try {
    const docs = await get<ModelDocs>(docsPath(NAME));
    const generates = docs.openAi?.includes('completions');
    const request = httpRequest(`${modelPath(NAME)}:predict`, body ?? exampleOf(docs));
    const exchanges = [{ request, check }];
    const load: Load = { connect: () => connectHttp(worker.httpPort), exchanges, seconds };
    await keepBusy({ ...load, seconds: seconds / 2 }, 2);

    const points: Point[] = [];
    for (const connections of CONNECTIONS) {
      const before = await counts();
      const result = await keepBusy(load, connections).catch((error: unknown) => {
        if (kindOf(error) === 'busy') return undefined;
        throw error;
      });
      if (result === undefined) break;
      const after = await counts();
      const rows = after.inference_count - before.inference_count;
      const runs = after.execution_count - before.execution_count;
      const point: Point = {
        threads,
        connections,
        requestsPerSecond: perSecond(result),
        predictionsPerSecond: rows / result.seconds,
        meanBatchSize: generates ? undefined : rows / runs,
        p50Ms: percentile(result.latenciesMs, 50),
        p99Ms: percentile(result.latenciesMs, 99),
      };
      points.push(point);
      onPoint(point);
      if (point.requestsPerSecond < PLATEAU * (points.at(-3)?.requestsPerSecond ?? 0)) break;
    }
    return points;
  } finally {
    await worker.stop();
  }
}

function exampleOf({ signatures: [usual] }: ModelDocs): Buffer {
  if (usual?.example) return Buffer.from(usual.example.body);
  const message = `The model has no example. ${usual?.problem ?? ''} Give one with --request.`;
  throw new TensorlaneError('precondition', message);
}

function check({ status, body }: Reply): void {
  if (status === 200) return;
  const kind = status === 429 ? 'busy' : 'invalid';
  throw new TensorlaneError(kind, `The request got a ${status}: ${JSON.parse(String(body)).error}`);
}

async function getJson<T>(url: string, location: string): Promise<T> {
  const response = await fetch(url);
  const answer = await response.json();
  if (response.ok) return answer;
  throw new TensorlaneError('precondition', `${location} cannot be served. ${answer.error}`);
}
