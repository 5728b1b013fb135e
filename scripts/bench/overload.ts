/**
 * One worker holds five models at its default settings. Each of four in turn is sent five times what it can do, while
 * the health check and the lighter models are called gently. Usage: overload.ts [MODEL...]
 */
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Connection, connectHttp, httpRequest, type Reply } from '../../cli/bench/connection.ts';
import { type Exchange, keepBusy, type Load, percentile, sendAtRate } from '../../cli/bench/load.ts';
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import { LIMITS } from '../../contracts/limits.ts';
import { checkedExchange, tensorRequests } from './exchanges.ts';
import { publish, pythonModel, type Requests, textGenerator } from './hosted-models.ts';
import { measure } from './measure.ts';
import { benchModel } from './models.ts';
import { residentBytes } from './processes.ts';
import { type Cell, printTable, printTargets, progress, type Target } from './report.ts';

const TIMES_CAPACITY = 5;
/** Figures come from two such periods, once the queue is full. */
const PERIOD_SECONDS = 6;
/** A model's best is measured for one period, once it has had this long to warm up and to add replicas. */
const WARM_UP_SECONDS = 4;
/** The sender shares the worker's cores, and took 7% of them when it woke for each request. */
const TICK_MS = 20;
/** The default `max_queue_ms` of a text generator. */
const GENERATOR_QUEUE_SECONDS = 60;
/** Stands for the reply to a caller who has left. */
const NO_REPLY: Reply = { status: 0, head: '', body: Buffer.alloc(0) };

interface Subject {
  readonly name: string;
  readonly requests: Requests;
  /** So many callers bring out its best. */
  readonly connections: number;
  readonly queueSeconds?: number;
}

interface Bystander {
  readonly name: string;
  readonly requests: Requests;
  readonly rate: number;
}

interface Answer {
  readonly status: number;
  readonly at: number;
  readonly tookMs: number;
}

const [minilm, resnet, fashion] = [
  benchModel('minilm'),
  benchModel('resnet-50'),
  benchModel('fashion-mnist'),
];
// A row takes some milliseconds, so that one sender can reach five times what the model can do.
const [python, generator] = [pythonModel(40_000), await textGenerator()];
const repository = mkdtempSync(join(tmpdir(), 'tensorlane-overload-'));
for (const { name, folder } of [minilm, resnet, fashion]) symlinkSync(folder, join(repository, name));
for (const { name, write } of [python, generator]) publish(join(repository, name), 1, write);
const worker = await startPrivateWorker([repository]);
const { httpPort } = worker;

const subjects: readonly Subject[] = [
  { name: minilm.name, requests: tensorRequests(worker, minilm, 'json'), connections: 64 },
  { name: resnet.name, requests: tensorRequests(worker, resnet, 'binary'), connections: 16 },
  { name: python.name, requests: python.requests(httpPort), connections: 64 },
  {
    name: generator.name,
    requests: generator.requests(httpPort),
    connections: 16,
    queueSeconds: GENERATOR_QUEUE_SECONDS,
  },
];
const health = checkedExchange(httpRequest('/v2/health/ready'), () => true);
const bystanders: readonly Bystander[] = [
  { name: 'health', requests: { connect: () => connectHttp(httpPort), exchanges: [health] }, rate: 20 },
  { name: fashion.name, requests: tensorRequests(worker, fashion, 'json'), rate: 20 },
  { name: python.name, requests: python.requests(httpPort), rate: 2 },
  { name: generator.name, requests: generator.requests(httpPort), rate: 0.5 },
];

const chosen = process.argv.slice(2);
const rows: Cell[][] = [];
const bystanderRows: Cell[][] = [];
const targets: Target[] = [];
try {
  for (const subject of subjects)
    if (chosen.length === 0 || chosen.includes(subject.name)) await overload(subject);
} finally {
  await worker.stop();
  rmSync(repository, { recursive: true });
}
printTable(
  `At ${TIMES_CAPACITY} times capacity`,
  [
    '',
    'Best/s',
    'Answered/s',
    'Refused/s',
    'Refusal p99 ms',
    'Answers again after ms',
    'Resident MB',
    'Growth MB',
    "Sender's cores",
  ],
  rows,
);
printTable(
  'The others meanwhile: p99 ms',
  ['Overloaded', ...bystanders.map(({ name }) => name)],
  bystanderRows,
);
printTargets('Under overload', targets);

async function overload(subject: Subject): Promise<void> {
  const { name, requests, queueSeconds = LIMITS.queueSeconds } = subject;
  progress(`Overloading ${name}`);
  const before = await measureBest(subject);

  const fillSeconds = queueSeconds / (TIMES_CAPACITY - 1) + 2;
  const seconds = fillSeconds + 2 * PERIOD_SECONDS;
  const steadyFrom = performance.now() + fillSeconds * 1000;
  const answers: Answer[] = [];
  const flood = recorded({ ...requests, seconds }, answers);
  const [{ senderCores }, p99s, [first, last]] = await Promise.all([
    measure(worker, () => sendAtRate(flood, before * TIMES_CAPACITY, 2 * LIMITS.queuedCalls, TICK_MS)),
    callBystanders(subject, seconds),
    sleep(fillSeconds * 1000).then(async () => [await peakInPeriod(), await peakInPeriod()] as const),
  ]);
  const recoveryMs = await msUntilAnswered(requests);
  // The machine's speed drifts, so the best is taken on both sides.
  const best = (before + (await measureBest(subject))) / 2;

  const steady = answers.filter(({ at }) => at > steadyFrom);
  const refusalsMs = steady
    .flatMap(({ status, tookMs }) => (status === 429 ? [tookMs] : []))
    .sort((a, b) => a - b);
  const answered = rateOf(steady);
  rows.push([
    ...[
      name,
      best,
      answered,
      refusalsMs.length / (2 * PERIOD_SECONDS),
      percentile(refusalsMs, 99),
      recoveryMs,
    ],
    ...[last / 1e6, Math.round((last - first) / 1e6), senderCores.toFixed(2)],
  ]);
  bystanderRows.push([name, ...p99s]);
  targets.push(
    [`${name}: throughput, to its best`, answered / best, 'at least', 0.9],
    [`${name}: memory in the last period, to the one before`, last / first, 'at most', 1.1],
  );
}

/** A model's best rate is taken as its overloaded one is: in a steady period, with the bystanders calling throughout. */
async function measureBest(subject: Subject): Promise<number> {
  const seconds = WARM_UP_SECONDS + PERIOD_SECONDS;
  const steadyFrom = performance.now() + WARM_UP_SECONDS * 1000;
  const answers: Answer[] = [];
  const load = recorded({ ...subject.requests, seconds }, answers);
  await Promise.all([keepBusy(load, subject.connections), callBystanders(subject, seconds)]);
  return rateOf(answers.filter(({ at }) => at > steadyFrom));
}

/** Gives the p99 of each. */
function callBystanders(subject: Subject, seconds: number): Promise<Cell[]> {
  return Promise.all(
    bystanders.map(async ({ name, requests, rate }) =>
      name === subject.name
        ? ''
        : percentile((await sendAtRate({ ...requests, seconds }, rate)).latenciesMs, 99),
    ),
  );
}

/**
 * The same load, on which a 429 that says when to come back is as good as a right answer. The callers who are still
 * waiting at its end, or in mid-stream, hang up.
 */
function recorded(load: Load, answers: Answer[]): Load {
  const leavers: (() => void)[] = [];
  let hasEnded = false;
  setTimeout(() => {
    hasEnded = true;
    for (const leave of leavers) leave();
  }, load.seconds * 1000);

  const connect = async (): Promise<Connection> => {
    const { call, close } = await load.connect();
    leavers.push(close);
    const timed = async (request: Buffer): Promise<Reply> => {
      const before = performance.now();
      try {
        const reply = hasEnded ? NO_REPLY : await call(request);
        answers.push({ status: reply.status, at: performance.now(), tookMs: performance.now() - before });
        return reply;
      } catch (error) {
        if (hasEnded) return NO_REPLY;
        throw error;
      }
    };
    return { call: timed, close };
  };
  const isRefusal = ({ status, head }: Reply): boolean => status === 429 && /^retry-after:/im.test(head);
  const exchanges = load.exchanges.map(({ request, check }) => ({
    request,
    check: (reply: Reply) => (reply === NO_REPLY || isRefusal(reply) ? undefined : check(reply)),
  }));
  return { ...load, connect, exchanges };
}

/** A model should drop the callers who have left, and not work through their queue first. */
async function msUntilAnswered({ connect, exchanges: [exchange] }: Requests): Promise<number> {
  const { request, check } = exchange as Exchange;
  const start = performance.now();
  const { call, close } = await connect();
  let reply = await call(request);
  while (reply.status === 429) reply = await sleep(10).then(() => call(request));
  close();
  check(reply);
  return performance.now() - start;
}

/** Answers come in batches, so a count in a short period depends on where its edges fall. This is their line's slope. */
function rateOf(answers: readonly Answer[]): number {
  const timesMs = answers.flatMap(({ status, at }) => (status === 200 ? [at] : []));
  const meanMs = timesMs.reduce((sum, ms) => sum + ms, 0) / timesMs.length;
  const covariance = timesMs.reduce((sum, ms, count) => sum + (ms - meanMs) * count, 0);
  return (1000 * covariance) / timesMs.reduce((sum, ms) => sum + (ms - meanMs) ** 2, 0);
}

/** Reading the proportional size of so much memory would take 2% of the cores. */
async function peakInPeriod(): Promise<number> {
  const sizes: number[] = [];
  while (sizes.length < PERIOD_SECONDS) sizes.push(await sleep(1000).then(() => residentBytes(worker.pid)));
  return Math.max(...sizes);
}
