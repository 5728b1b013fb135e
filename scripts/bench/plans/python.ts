/** Models that come from Python: a random forest and XGBoost beside MLServer, and a function beside it and mosec. */
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, rmSync } from 'node:fs';
import { register } from 'node:module';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { httpRequest } from '../../../cli/bench/connection.ts';
import { startPrivateWorker } from '../../../cli/bench/private-worker.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { createLogger } from '../../../gpu-worker/platform/log.ts';
import { progressOn } from '../../../gpu-worker/platform/python/progress.ts';
import { pythonProgram } from '../../python.ts';
import { cachedFolder, revisionOf } from '../cached-folder.ts';
import { checkedExchange } from '../exchanges.ts';
import { PYTHON_CODE } from '../models.ts';
import { type Entry, lead, overHttp, type Plan, type Setup, tensorlane } from '../plan.ts';
import { type MlServerRuntime, serveRuntime } from '../servers/mlserver.ts';
import { MOSEC_ENVIRONMENT, MOSEC_PATH, serveWithMosec } from '../servers/mosec.ts';
import { describeTuning, type Tuning } from '../servers/server.ts';

const TABLES_ENVIRONMENT = join(PYTHON_CODE, 'tables.txt');
const OWN_CODE = packagePath('examples/own-code/models/readability');
const CONNECTIONS = 64;
/** What the export to ONNX promises. */
const TOLERANCE = 1e-5;

/** The worker's source imports its `.proto` files as text, which is otherwise the bundler's job. */
const PROTO_LOADER = `
  import { readFileSync } from 'node:fs';
  const sourceOf = (url) => 'export default ' + JSON.stringify(readFileSync(new URL(url), 'utf8'));
  export const load = (url, context, next) =>
    url.endsWith('.proto') ? { format: 'module', source: sourceOf(url), shortCircuit: true } : next(url, context);`;

/** One instance, and what its model's own library answers. */
interface Case<Answer = unknown> {
  readonly instance: Readonly<Record<string, unknown>>;
  readonly answer: Answer;
}

interface Classified {
  readonly label: number;
  readonly probabilities: readonly number[];
}

/** The parts of each server's JSON that are checked. */
interface Body<Answer> {
  readonly predictions: readonly [Answer];
  readonly outputs: readonly [{ readonly data: readonly unknown[] }];
}

export function forestRows(): Promise<Plan> {
  return tablePlan('One row to a random forest', 'forest', 'mlserver_sklearn.SKLearnModel', 'model.joblib');
}

export function xgboostRows(): Promise<Plan> {
  return tablePlan('One row to XGBoost', 'xgboost', 'mlserver_xgboost.XGBoostModel', 'model.json');
}

/**
 * `serve` runs a table model in its library, and `push` deploys its export, so both take part. They are sent each row
 * by its columns' names, and give the label and the probabilities. MLServer has less to do: it is sent one tensor, and
 * asked only for the probabilities.
 */
async function tablePlan(title: string, name: string, implementation: string, file: string): Promise<Plan> {
  const folder = join(buildModels(), name);
  const cases = casesOf<Classified>(folder);
  const byName = requests(
    cases,
    `/v1/models/${name}:predict`,
    (instance) => ({ instances: [instance] }),
    ({ predictions: [given] }, { label, probabilities }) =>
      given.label === label && isClose(given.probabilities, probabilities),
  );
  const asTensor = requests(
    cases,
    `/v2/models/${name}/infer`,
    (instance) => {
      const data = Object.values(instance);
      const inputs = [{ name: 'rows', datatype: 'FP64', shape: [1, data.length], data }];
      return { inputs, outputs: [{ name: 'predict_proba' }] };
    },
    ({ outputs: [{ data }] }, { probabilities }) => isClose(data, probabilities),
  );
  const parameters = { uri: join(folder, '1', file) };
  const runtime = { name, implementation, parameters, environment: TABLES_ENVIRONMENT };
  return {
    title,
    workloads: [{ title, connections: CONNECTIONS }],
    entries: [
      await prepared(folder, byName),
      await prepared(await exported(folder, name), byName, 'Tensorlane, pushed'),
      { name: 'MLServer', isPeer: true, setups: mlServerSetups(runtime), requests: asTensor },
    ],
    seconds: 2,
    targets: (race) => [lead(race, 5), lead(race, 5, race.standings[1])],
  };
}

export async function smallFunction(): Promise<Plan> {
  const [title, name] = ['A small Python function', 'readability'];
  const folder = join(buildModels(), name);
  const cases = casesOf(folder);
  const env = { BENCH_MODEL: join(folder, '1/model.py') };
  const runtime = {
    name,
    implementation: 'mlserver_function.Function',
    environment: TABLES_ENVIRONMENT,
    env,
  };
  const mosecSetup = (tuning: Tuning): Setup => ({
    settings: describeTuning(tuning),
    start: () => serveWithMosec([{ ...tuning, worker: 'mosec_function:Function' }], { env }),
  });
  pythonProgram(MOSEC_ENVIRONMENT);
  const entries: Entry[] = [
    await prepared(
      folder,
      requests(
        cases,
        `/v1/models/${name}:predict`,
        (instance) => ({ instances: [instance] }),
        ({ predictions }, answer) => isDeepStrictEqual(predictions, [answer]),
      ),
    ),
    {
      name: 'mosec',
      isPeer: true,
      setups: [
        tuned(1, 32, 1),
        tuned(availableParallelism(), 16, 1),
        tuned(availableParallelism(), 8, 1),
      ].map(mosecSetup),
      requests: requests(cases, MOSEC_PATH, (instance) => instance, isDeepStrictEqual),
    },
    {
      name: 'MLServer',
      isPeer: true,
      // A function this small costs less than MLServer's batching does, or a trip to a parallel worker.
      setups: [mlServerSetup(runtime, tuned(1, 1, 0))],
      requests: requests(
        cases,
        `/v2/models/${name}/infer`,
        ({ text }) => ({ inputs: [{ name: 'text', datatype: 'BYTES', shape: [1, 1], data: [text] }] }),
        ({ outputs: [{ data }] }, answer) => isDeepStrictEqual(JSON.parse(String(data)), answer),
      ),
    },
  ];
  return {
    title,
    workloads: [{ title, connections: CONNECTIONS }],
    entries,
    seconds: 2,
    targets: (race) => [lead(race, 1)],
  };
}

function requests<Answer>(
  cases: readonly Case<Answer>[],
  path: string,
  bodyOf: (instance: Case['instance']) => object,
  isRight: (body: Body<Answer>, answer: Answer) => boolean,
): Entry['requests'] {
  const exchanges = cases.map(({ instance, answer }) => {
    const body = Buffer.from(JSON.stringify(bodyOf(instance)));
    const request = httpRequest(path, body, { 'content-type': 'application/json' });
    return checkedExchange(request, (reply) => isRight(JSON.parse(reply.body.toString()), answer));
  });
  return overHttp(exchanges);
}

function isClose(given: readonly unknown[], expected: readonly number[]): boolean {
  return (
    given.length === expected.length &&
    expected.every((value, at) => Math.abs((given[at] as number) - value) <= TOLERANCE)
  );
}

function tuned(copies: number, maxBatchSize: number, delayMs: number): Tuning {
  return { copies, threads: 1, maxBatchSize, delayMs };
}

/** Adaptive batching in the server's own process, and with a parallel worker for each core. */
function mlServerSetups(runtime: MlServerRuntime): Setup[] {
  const tunings = [tuned(1, CONNECTIONS, 10), tuned(availableParallelism(), CONNECTIONS / 2, 10)];
  return tunings.map((tuning) => mlServerSetup(runtime, tuning));
}

function mlServerSetup(runtime: MlServerRuntime, tuning: Tuning): Setup {
  const env = { ...runtime.env, OMP_NUM_THREADS: String(tuning.threads) };
  return {
    settings: describeTuning(tuning),
    start: (folder) => serveRuntime({ ...runtime, env }, tuning, folder),
  };
}

/** Tensorlane's entry, after a first start that has fetched whatever the model needs. */
async function prepared(folder: string, sent: Entry['requests'], name?: string): Promise<Entry> {
  await (await startPrivateWorker([folder])).stop();
  return tensorlane([folder], sent, name);
}

/** The model's folder as `push` would upload it. */
async function exported(folder: string, name: string): Promise<string> {
  register(`data:text/javascript,${encodeURIComponent(PROTO_LOADER)}`);
  const { exportVersion } = await import('../../../gpu-worker/repository/export/export-version.ts');
  const progress = progressOn(createLogger({ format: 'text', level: 'warn' }));
  const { path, directory, report } = await exportVersion({ directory: join(folder, '1'), name, progress });
  if (path !== 'onnx') throw new Error(`${name} was not exported: ${report.join(' ')}`);
  const target = join(folder, '../pushed', name);
  rmSync(target, { recursive: true, force: true });
  cpSync(directory, join(target, '1'), { recursive: true });
  return target;
}

function casesOf<Answer>(folder: string): Case<Answer>[] {
  return JSON.parse(readFileSync(`${folder}.json`, 'utf8'));
}

function buildModels(): string {
  const script = join(PYTHON_CODE, 'build_python_models.py');
  const ownCode = [join(OWN_CODE, '1/model.py'), join(OWN_CODE, 'model.yaml')];
  const python = pythonProgram(TABLES_ENVIRONMENT);
  return cachedFolder(`python-${revisionOf(script, TABLES_ENVIRONMENT, ...ownCode)}`, (draft) => {
    execFileSync(python, [script, draft, OWN_CODE], { stdio: ['ignore', 'ignore', 'inherit'] });
    // A peer's start is timed with its modules compiled, as ours are.
    const imports = 'import mlserver.cli.main, mlserver_sklearn, mlserver_xgboost, sklearn.ensemble';
    execFileSync(python, ['-c', imports], { env: { ...process.env, PYTHONDONTWRITEBYTECODE: '' } });
  });
}
