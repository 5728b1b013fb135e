/**
 * Benchmarks of batch jobs, on Linux, after `npm run setup`. Each prints a Markdown table, and the exit status says
 * whether every ratio met its target.
 *
 *   npx tsx scripts/bench/batch.ts [scale] [python] [live] [--model FOLDER]
 */
import { execFile } from 'node:child_process';
import { createReadStream, mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs, promisify } from 'node:util';
import { type Connection, connectHttp, httpRequest, type Reply } from '../../cli/bench/connection.ts';
import { type Exchange, percentile, sendAtRate } from '../../cli/bench/load.ts';
import { packagePath } from '../../contracts/installation.ts';
import { bestClass, toInstance } from '../fashion-mnist.ts';
import { pythonProgram } from '../python.ts';
import { type Deployment, withDeployment } from './batch/deployment.ts';
import { ImageFiles } from './batch/images.ts';
import { type Cell, printTable, printTargets } from './report.ts';

interface JobRun {
  readonly bytes: number;
  readonly records: number;
  readonly right: number;
  readonly seconds: number;
  readonly peakBytes: number;
}

const [SMALL, LARGE] = [1, 10];
const LIVE_PER_SECOND = 200;
const IDLE_SECONDS = 15;
const SAMPLE_MS = 200;
const PARTS: Readonly<Record<string, () => Promise<void>>> = { scale, python, live };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { model: { type: 'string', default: packagePath('examples/models/fashion-mnist') } },
});
const unknown = positionals.find((name) => !Object.hasOwn(PARTS, name));
if (unknown !== undefined)
  throw new Error(`There is no part "${unknown}". Choose from ${Object.keys(PARTS)}.`);

const model = resolve(values.model);
const folder = mkdtempSync(join(tmpdir(), 'tensorlane-batch-bench-'));
const files = new ImageFiles(folder);
const runs = new Map<number, JobRun>();
try {
  for (const name of positionals.length > 0 ? positionals : Object.keys(PARTS)) await PARTS[name]?.();
} finally {
  rmSync(folder, { recursive: true });
}

async function scale(): Promise<void> {
  const [small, large] = [await runJob(SMALL), await runJob(LARGE)];
  printTable(
    'A job ten times the size',
    ['JSON Lines (MB)', 'Records', 'Right', 'Seconds', "Worker's peak PSS (MB)"],
    [small, large].map((run) => [run.bytes / 1e6, run.records, run.right, run.seconds, run.peakBytes / 1e6]),
  );
  printTargets('The large job against the small one', [
    ['Time', large.seconds / small.seconds, 'at most', 11],
    ['Peak memory', large.peakBytes / small.peakBytes, 'at most', 1.2],
  ]);
}

/** Python gets the smaller file, since its pace is even, and its start and first batch are not timed. */
async function python(): Promise<void> {
  const job = await runJob(LARGE);
  const output = join(folder, 'python.out');
  const args = [
    packagePath('scripts/bench/batch/plain_loop.py'),
    join(model, '1'),
    files.file(SMALL),
    output,
  ];
  const seconds = Number((await promisify(execFile)(pythonProgram('tensorflow'), args)).stdout);
  const loop = {
    seconds,
    records: files.images.length,
    right: await files.countRight(createReadStream(output), SMALL),
  };
  if (loop.right * LARGE !== job.right)
    throw new Error(`Python got ${loop.right} right, and the job ${job.right} in ${LARGE} copies.`);
  const pace = (run: typeof loop): number => run.records / run.seconds;
  const row = (run: typeof loop): Cell[] => [run.records, run.right, run.seconds, pace(run)];
  printTable(
    'A job and a plain Python loop',
    ['', 'Records', 'Right', 'Seconds', 'Records a second'],
    [
      ['Python, from a local file', ...row(loop)],
      ['Tensorlane, from and to S3', ...row(job)],
    ],
  );
  printTargets('The job against the loop', [['Records a second', pace(job) / pace(loop), 'at least', 3]]);
}

/** Under the whole of the large job, against the time before and after it. The small job warms the worker up. */
async function live(): Promise<void> {
  const [alone, underJob]: [number[], number[]] = [[], []];
  const jobSeconds = await withDeployment(model, async (dev) => {
    const connect = (): Promise<Connection> => connectHttp(Number(dev.predictUrl.port));
    const load = { connect, exchanges: await liveCalls(dev.predictUrl), seconds: 1 };
    const second = async (into: number[] = []): Promise<void> => {
      into.push(...(await sendAtRate(load, LIVE_PER_SECOND)).latenciesMs);
    };
    await dev.run(files.file(SMALL), second);
    for (let done = 0; done < IDLE_SECONDS; done++) await second(alone);
    const { record, start, end } = await dev.run(files.file(LARGE), () => second(underJob));
    for (let done = 0; done < IDLE_SECONDS; done++) await second(alone);
    await files.countRight(await dev.results(record), LARGE);
    return (end - start) / 1000;
  });
  for (const times of [alone, underJob]) times.sort((a, b) => a - b);
  const row = (times: number[]): Cell[] => [
    times.length,
    ...[50, 90, 99].map((rank) => percentile(times, rank)),
  ];
  printTable(
    `Live calls at ${LIVE_PER_SECOND} a second`,
    ['', 'Calls', 'p50 (ms)', 'p90 (ms)', 'p99 (ms)', "The job's records a second"],
    [
      ['No job', ...row(alone), ''],
      ['Under a job', ...row(underJob), (LARGE * files.images.length) / jobSeconds],
    ],
  );
  printTargets('Under a job against no job', [
    ['p99', percentile(underJob, 99) / percentile(alone, 99), 'at most', 3],
  ]);
}

/** Each must keep the class that it got from the idle worker. */
async function liveCalls(url: URL): Promise<Exchange[]> {
  const classOf = (answer: string): number => bestClass(JSON.parse(answer).predictions[0]);
  const calls: Exchange[] = [];
  for (const image of files.images.slice(0, LIVE_PER_SECOND)) {
    const body = JSON.stringify({ instances: [toInstance(image)] });
    const expected = classOf(await (await fetch(url, { method: 'POST', body })).text());
    calls.push({
      request: httpRequest(url.pathname, Buffer.from(body)),
      check({ status, body }: Reply): void {
        if (status !== 200 || classOf(body.toString()) !== expected)
          throw new Error(`Expected class ${expected}, and got ${status}: ${body}`);
      },
    });
  }
  return calls;
}

/** On a worker that has done nothing else. The time runs from the end of the upload to the end of the job. */
async function runJob(copies: number): Promise<JobRun> {
  const file = files.file(copies);
  const measure = async (dev: Deployment): Promise<JobRun> => {
    let peakBytes = 0;
    const { record, start, end } = await dev.run(file, async () => {
      await sleep(SAMPLE_MS);
      peakBytes = Math.max(peakBytes, dev.workerBytes());
    });
    const right = await files.countRight(await dev.results(record), copies);
    const seconds = (end - start) / 1000;
    return { bytes: statSync(file).size, records: copies * files.images.length, right, seconds, peakBytes };
  };
  const run = runs.get(copies) ?? (await withDeployment(model, measure));
  runs.set(copies, run);
  return run;
}
