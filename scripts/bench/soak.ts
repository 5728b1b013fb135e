/**
 * A million mixed requests, with errors and streams among them, while a TensorFlow model is replaced 200 times, a Python
 * model 40 times and a text generator 20. Usage: soak.ts [SWAPS]
 */
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { httpRequest } from '../../cli/bench/connection.ts';
import { type Exchange, keepBusy, type Load } from '../../cli/bench/load.ts';
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import { packagePath } from '../../contracts/installation.ts';
import { chatRequest, connectChat, promptAt } from './chats.ts';
import { exchangesFor, loadOn } from './exchanges.ts';
import { type HostedModel, publish, pythonModel, textGenerator } from './hosted-models.ts';
import { benchModel } from './models.ts';
import { openFiles, processCount, pssBytes } from './processes.ts';
import { printTable, printTargets, progress } from './report.ts';

const SWAPS = Number(process.argv[2] ?? 200);
const REQUESTS_PER_SWAP = 5000;
const WARM_UP_SWAPS = Math.min(20, SWAPS);
/** Streams take far more CPU than all the other requests of a swap, so only some swaps have them. */
const STREAMS_EVERY = 5;
/** Long enough for idle threads to end. */
const REST_MS = 15_000;

/** A model that is replaced at each `every`th swap. */
interface Swapped extends Pick<HostedModel, 'name' | 'write'> {
  readonly every: number;
  version: number;
}

/** What the worker and all its children hold. */
interface Holdings {
  readonly megabytes: number;
  readonly openFiles: number;
  readonly processes: number;
  readonly temporaryFiles: number;
}

const [model, minilm] = [benchModel('fashion-mnist'), benchModel('minilm')];
const [python, generator] = [pythonModel(1), await textGenerator()];
const copyModel = (folder: string): void => cpSync(join(model.folder, '1'), folder, { recursive: true });
const swapped: readonly Swapped[] = [
  { name: model.name, write: copyModel, every: 1, version: 1 },
  { ...python, every: 5, version: 1 },
  { ...generator, every: 10, version: 1 },
];
let sent = 0;
let streams = 0;

const repository = mkdtempSync(join(tmpdir(), 'tensorlane-soak-'));
for (const { name, write } of swapped) publish(join(repository, name), 1, write);
// The default cache is 1.5 GB, beside which a leak would look small.
writeFileSync(join(repository, generator.name, 'model.yaml'), 'generation: { context_tokens: 256 }');
symlinkSync(minilm.folder, join(repository, minilm.name));
symlinkSync(packagePath('examples/models/fashion-mnist'), join(repository, 'images'));
const temporary = mkdtempSync(join(tmpdir(), 'tensorlane-soak-'));
process.env.TMPDIR = temporary;
const worker = await startPrivateWorker([repository, '--file_system_poll_wait_seconds=0.1']);
const http: Load = { ...loadOn(worker, model, 'json', 0.25), exchanges: mixedExchanges() };
const grpc = loadOn(worker, model, 'grpc', 0.25);

try {
  const warm = await soak(WARM_UP_SWAPS);
  [sent, streams] = [0, 0];
  const end = await soak(SWAPS);
  const swaps = swapped.map(({ name, every }) => `${Math.floor(SWAPS / every)} of ${name}`).join(', ');
  printTable(
    `${sent.toLocaleString('en')} requests and ${streams} streams. Swaps: ${swaps}`,
    ['', 'PSS MB', 'Open files', 'Processes', 'Temporary files'],
    [
      ['Warmed up', ...Object.values(warm)],
      ['At the end', ...Object.values(end)],
    ],
  );
  printTargets('The end, to the warmed-up worker', [
    ['Memory', end.megabytes / warm.megabytes, 'at most', 1.1],
    ['Open files', end.openFiles / warm.openFiles, 'at most', 1.1],
    ['Processes', end.processes / warm.processes, 'at most', 1],
    ['Temporary files', end.temporaryFiles / warm.temporaryFiles, 'at most', 1],
  ]);
} finally {
  await worker.stop();
  for (const folder of [repository, temporary]) rmSync(folder, { recursive: true });
}

async function soak(swaps: number): Promise<Holdings> {
  for (let swap = 1; swap <= swaps; swap++) {
    const due = swapped.filter(({ every }) => swap % every === 0);
    for (const each of due) publish(join(repository, each.name), ++each.version, each.write);
    await Promise.all([
      sendUntil(swap * REQUESTS_PER_SWAP, due),
      swap % STREAMS_EVERY === 0 && streamUntil(due),
    ]);
    for (const { name, version } of due)
      rmSync(join(repository, name, String(version - 1)), { recursive: true });
    if (swap % 20 === 0)
      progress(`  ${swap} swaps, ${sent} requests, ${Math.round(pssBytes(worker.pid) / 1e6)} MB`);
  }
  await sleep(REST_MS);
  return {
    megabytes: pssBytes(worker.pid) / 1e6,
    openFiles: openFiles(worker.pid),
    processes: processCount(worker.pid),
    temporaryFiles: readdirSync(temporary, { recursive: true }).length,
  };
}

/** Sends bursts, each on connections of its own, until so many requests have been sent and the new versions serve. */
async function sendUntil(count: number, due: readonly Swapped[]): Promise<void> {
  while (sent < count || !(await areServing(due))) {
    for (const { latenciesMs } of await Promise.all([keepBusy(http, 48), keepBusy(grpc, 8)]))
      sent += latenciesMs.length;
  }
}

/** Keeps two streams going until the new versions serve. One is read and checked, and the other's caller leaves. */
async function streamUntil(due: readonly Swapped[]): Promise<void> {
  const { exchanges } = generator.requests(worker.httpPort);
  do {
    const [stays, leaves] = [connectChat(worker.httpPort), connectChat(worker.httpPort, { leaveAfter: 2 })];
    const { request, check } = exchanges[(streams / 2) % exchanges.length] as Exchange;
    const [whole, cut] = await Promise.all([
      stays.call(request),
      leaves.call(chatRequest(generator.name, promptAt(streams), 150)),
    ]);
    for (const { close } of [stays, leaves]) close();
    check(whole);
    if (cut.status !== 200) throw new Error(`A stream got a ${cut.status}: ${cut.body}`);
    streams += 2;
  } while (!(await areServing(due)));
}

async function areServing(models: readonly Swapped[]): Promise<boolean> {
  for (const { name, version } of models) {
    const { ok } = await fetch(
      `http://127.0.0.1:${worker.httpPort}/v2/models/${name}/versions/${version}/ready`,
    );
    if (!ok) return false;
  }
  return true;
}

function mixedExchanges(): Exchange[] {
  const predict = `/v1/models/${model.name}:predict`;
  const image = Array(28).fill(Array(28).fill([0.123456789]));
  const json = (value: unknown): Buffer => Buffer.from(JSON.stringify(value));
  const giving = (status: number, ...request: Parameters<typeof httpRequest>): Exchange => ({
    request: httpRequest(...request),
    check: (reply) => {
      if (reply.status !== status)
        throw new Error(`${request[0]} gave ${reply.status}, not ${status}: ${reply.body}`);
    },
  });
  const common = [
    giving(400, predict, Buffer.from('{"instances":[[[[0.5')),
    giving(400, predict, json({ instances: ['a string'] })),
    giving(404, '/v1/models/absent:predict', json({ instances: [1] })),
    giving(200, `/v1/models/${model.name}`),
    giving(200, '/v2/health/ready'),
  ];
  const costly = [
    giving(400, predict, json({ instances: [[1, 2, 3]] })),
    giving(200, predict, gzipSync(json({ instances: [image] })), { 'content-encoding': 'gzip' }),
    giving(200, predict, json({ instances: Array(30).fill(image) })),
    giving(
      200,
      '/v1/models/images:predict',
      readFileSync(packagePath('examples/fashion-mnist/images/sneaker.png')),
    ),
    giving(200, '/metrics'),
    giving(500, '/v1/models/python:predict', json({ instances: [1] })),
    ...exchangesFor(minilm, 'json').slice(0, 1),
  ];
  const ownCode = python.requests(worker.httpPort).exchanges;
  const [instances, flat, binary] = (['instances', 'json', 'binary'] as const).map((format) =>
    exchangesFor(model, format),
  );
  // Every burst starts at the top, so the kinds are dealt evenly.
  return model.cases.flatMap((_, index) => [
    ...[instances, flat, binary].map((exchanges) => exchanges?.[index] as Exchange),
    common[index % common.length] as Exchange,
    ...(index % 10 === 0 ? ownCode.slice(index / 10, index / 10 + 1) : []),
    ...(index % 40 === 0 ? costly.slice(index / 40, index / 40 + 1) : []),
  ]);
}
