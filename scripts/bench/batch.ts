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
import { packagePath } from '../../contracts/installation.ts';
import { bestClass, toInstance } from '../fashion-mnist.ts';
import { pythonProgram } from '../python.ts';
import { type Deployment, withDeployment } from './batch/deployment.ts';
import { ImageFiles } from './batch/images.ts';
import { type LiveCall, secondOfLoad, type Timing } from './batch/live-load.ts';

interface JobRun {
  readonly bytes: number;
  readonly records: number;
  readonly right: number;
  readonly seconds: number;
  readonly peakBytes: number;
}

const [SMALL, LARGE] = [1, 10];
const LIVE_PER_SECOND = 200;
const LIVE_WARM_UP_SECONDS = 5;
const LIVE_ROUNDS = 2;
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
  const row = (run: JobRun): Cell[] => [
    megabytes(run.bytes),
    run.records,
    run.right,
    run.seconds.toFixed(2),
    megabytes(run.peakBytes),
  ];
  printTable('A job ten times the size', [
    ['JSON Lines', 'Records', 'Right', 'Seconds', "Worker's peak memory (PSS)"],
    row(small),
    row(large),
    [
      'Ratio',
      '',
      '',
      atMost(large.seconds / small.seconds, 11),
      atMost(large.peakBytes / small.peakBytes, 1.2),
    ],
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
  const pace = (run: typeof loop): number => Math.round(run.records / run.seconds);
  const row = (run: typeof loop): Cell[] => [run.records, run.right, run.seconds.toFixed(2), pace(run)];
  printTable('A job against a plain Python loop', [
    ['', 'Records', 'Right', 'Seconds', 'Records a second'],
    ['Python, from a local file', ...row(loop)],
    ['Tensorlane, from and to S3', ...row(job)],
    ['Ratio', '', '', '', atLeast(pace(job) / pace(loop), 3)],
  ]);
}

/** Whole jobs and as long without one take turns, so that a change in the machine's speed falls on both. */
async function live(): Promise<void> {
  const [alone, underJob]: [number[], number[]] = [[], []];
  await withDeployment(model, async (dev) => {
    const calls = await liveCalls(dev);
    const load = (): Promise<Timing[]> => secondOfLoad(dev.predictUrl, calls);
    await dev.run(files.file(SMALL), load);
    for (let second = 0; second < LIVE_WARM_UP_SECONDS; second++) await load();
    for (let round = 0; round < LIVE_ROUNDS; round++) {
      const timings: Timing[] = [];
      const { record, end } = await dev.run(files.file(LARGE), async () => timings.push(...(await load())));
      underJob.push(...timings.filter(({ sentAt }) => sentAt < end).map(({ ms }) => ms));
      while (alone.length < underJob.length) alone.push(...(await load()).map(({ ms }) => ms));
      await files.countRight(await dev.results(record), LARGE);
    }
  });
  const row = (times: number[]): Cell[] => [
    times.length,
    ...[50, 90, 99].map((rank) => percentile(times, rank).toFixed(2)),
  ];
  printTable(`Live calls at ${LIVE_PER_SECOND} a second`, [
    ['', 'Calls', 'p50 (ms)', 'p90 (ms)', 'p99 (ms)'],
    ['No job', ...row(alone)],
    ['Under a job', ...row(underJob)],
    ['Ratio', '', '', '', atMost(percentile(underJob, 99) / percentile(alone, 99), 3)],
  ]);
}

/** Each must keep the class that it got from the idle worker. */
async function liveCalls({ predictUrl }: Deployment): Promise<LiveCall[]> {
  const classOf = (answer: string): number => bestClass(JSON.parse(answer).predictions[0]);
  const calls: LiveCall[] = [];
  for (const image of files.images.slice(0, LIVE_PER_SECOND)) {
    const body = Buffer.from(JSON.stringify({ instances: [toInstance(image)] }));
    const expected = classOf(await (await fetch(predictUrl, { method: 'POST', body })).text());
    const check = (answer: string): void => {
      if (classOf(answer) !== expected) throw new Error(`Expected class ${expected}, and got ${answer}`);
    };
    calls.push({ body, check });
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

type Cell = string | number;

function printTable(title: string, [header = [], ...rows]: readonly Cell[][]): void {
  const line = (cells: readonly Cell[]): string =>
    `| ${cells.map((cell) => cell.toLocaleString('en-US')).join(' | ')} |`;
  console.log(
    [`### ${title}`, '', line(header), line(header.map(() => '---')), ...rows.map(line), ''].join('\n'),
  );
}

function atMost(ratio: number, target: number): string {
  return judged(ratio, ratio <= target, `at most ${target}`);
}

function atLeast(ratio: number, target: number): string {
  return judged(ratio, ratio >= target, `at least ${target}`);
}

function judged(ratio: number, met: boolean, target: string): string {
  if (!met) process.exitCode = 1;
  return `**${ratio.toFixed(2)}** (${met ? 'target' : 'MISSED the target'}: ${target})`;
}

function percentile(values: readonly number[], rank: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil((values.length * rank) / 100) - 1] as number;
}

function megabytes(bytes: number): string {
  return `${Math.round(bytes / 1e6).toLocaleString('en-US')} MB`;
}
