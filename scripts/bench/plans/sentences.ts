/** Sentences to MiniLM through OpenAI's API, one in each request, in float32 and in int8. */
import { execFileSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { httpRequest } from '../../../cli/bench/connection.ts';
import type { Exchange } from '../../../cli/bench/load.ts';
import { startPrivateWorker } from '../../../cli/bench/private-worker.ts';
import { cosine } from '../../../gpu-worker/repository/export/compare.ts';
import { pythonProgram } from '../../python.ts';
import { cachedFolder } from '../cached-folder.ts';
import { matches } from '../exchanges.ts';
import { floatsOf, PYTHON_CODE } from '../models.ts';
import { type Entry, lead, overHttp, type Plan, type Race, type Setup, tensorlane } from '../plan.ts';
import type { Target } from '../report.ts';
import { expectedEmbeddings, MINILM, SENTENCE_COUNT, sentences, torchEnvironment } from '../sentences.ts';
import { serveWithInfinity } from '../servers/infinity.ts';
import { MOSEC_ENVIRONMENT, MOSEC_PATH, serveWithMosec } from '../servers/mosec.ts';

type Precision = 'float32' | 'int8';

const NAME = 'all-MiniLM-L6-v2';
const PATH = '/v1/embeddings';
/** How near an int8 answer must be to sentence-transformers'. The Hub's quantized graph falls below 0.95 on short texts. */
const LEAST_COSINE = { ours: 0.95, peer: 0.8 } as const;

export async function sentencesToMiniLm(): Promise<Plan> {
  const [texts, expected] = [sentences(SENTENCE_COUNT), await expectedEmbeddings(SENTENCE_COUNT)];
  const { python, env } = await torchEnvironment();
  const graphs = cachedFolder('minilm-graphs', (draft) => {
    execFileSync(python, [join(PYTHON_CODE, 'sentence_graphs.py'), draft], {
      env: { ...process.env, ...env },
    });
  });
  pythonProgram(MOSEC_ENVIRONMENT);

  /** Each server gets a list of its own, and so meets no sentence twice. */
  function requests(
    path: string,
    precision: Precision,
    leastCosine: number = LEAST_COSINE.peer,
  ): Entry['requests'] {
    const isRight = (bytes: Buffer, right: Float32Array): boolean =>
      precision === 'float32' ? matches(bytes, right) : cosine(floatsOf(bytes), right) >= leastCosine;
    const exchangeAt = (text: string, at: number): Exchange =>
      exchange(path, text, (bytes) => isRight(bytes, expected[at] as Float32Array));
    return (...args) => overHttp(texts.map(exchangeAt))(...args);
  }

  async function ours(precision: Precision): Promise<Entry> {
    const args = [`hf://${MINILM}`, ...(precision === 'int8' ? ['--precision=int8'] : [])];
    // The first start exports the model.
    await (await startPrivateWorker(args)).stop();
    return tensorlane(args, requests(PATH, precision, LEAST_COSINE.ours), nameAt('Tensorlane', precision));
  }

  async function infinity(precision: Precision): Promise<Entry> {
    const folder = join(graphs, `infinity-${precision}`);
    // The first start installs it.
    await (await serveWithInfinity(folder, NAME, 1)).stop();
    const setups = [4, 8].map(
      (size): Setup => ({
        settings: `batches up to ${size}`,
        start: () => serveWithInfinity(folder, NAME, size),
      }),
    );
    return { name: nameAt('infinity', precision), isPeer: true, setups, requests: requests(PATH, precision) };
  }

  function mosec(precision: Precision): Entry {
    const setups = [1, availableParallelism()].map((copies) =>
      mosecSetup(join(graphs, `mosec-${precision}`), copies),
    );
    return {
      name: nameAt('mosec', precision),
      isPeer: true,
      setups,
      requests: requests(MOSEC_PATH, precision),
    };
  }

  return {
    title: 'MiniLM',
    workloads: [{ title: 'Sentences to MiniLM', connections: 64 }],
    entries: [
      ...[await ours('float32'), await ours('int8')],
      ...[await infinity('float32'), await infinity('int8')],
      ...[mosec('float32'), mosec('int8')],
    ],
    seconds: 3,
    targets,
  };
}

function nameAt(server: string, precision: Precision): string {
  return precision === 'int8' ? `${server}, int8` : server;
}

function mosecSetup(folder: string, copies: number): Setup {
  const [maxBatchSize, group] = [16, 3];
  const threads = availableParallelism() / copies;
  const env = { BENCH_MODEL: folder, BENCH_THREADS: String(threads), BENCH_GROUP: String(group) };
  return {
    settings: `${copies} ${copies > 1 ? 'copies' : 'copy'}, batches up to ${maxBatchSize}, sorted and run ${group} at a time`,
    start: () =>
      serveWithMosec([{ worker: 'mosec_sentences:Encoder', copies, maxBatchSize, delayMs: 1 }], { env }),
  };
}

/** It asks for base64, as OpenAI's SDKs do. */
function exchange(path: string, input: string, isRight: (embedding: Buffer) => boolean): Exchange {
  const body = JSON.stringify({ model: NAME, input, encoding_format: 'base64' });
  return {
    request: httpRequest(path, Buffer.from(body), { 'content-type': 'application/json' }),
    check({ status, head, body: reply }) {
      if (status === 200 && isRight(Buffer.from(JSON.parse(reply.toString()).data[0].embedding, 'base64')))
        return;
      throw new Error(`A wrong answer to "${input}": ${head} ${reply.toString('latin1', 0, 500)}`);
    },
  };
}

/** Tensorlane's int8 is set beside the peers at either precision, since their users could quantize too. */
function targets(race: Race): Target[] {
  const [ours, int8, ...others] = race.standings;
  const inFloat32 = {
    ...race,
    standings: [ours, ...others.filter(({ name }) => !name.endsWith('int8'))] as const,
  };
  const [what, ...bound] = lead(race, 2, int8);
  return [lead(inFloat32, 1.3), lead(inFloat32, 2, int8), [`${what}, to the peers in int8`, ...bound]];
}
