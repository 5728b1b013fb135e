/** Starts each server, to time its start, to see its memory, and to find a peer's best settings. */
import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { keepBusy, type Load, perSecond } from '../../cli/bench/load.ts';
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import type { Format } from './exchanges.ts';
import { inRounds, loadOn } from './measure.ts';
import type { BenchModel } from './models.ts';
import { peakBytesDuring } from './processes.ts';
import { progress } from './report.ts';
import { serveWithMlServer } from './servers/mlserver.ts';
import type { Server, Tuning } from './servers/server.ts';
import { serveWithTriton } from './servers/triton.ts';
import type { Plan, Workload } from './workloads.ts';

export interface Contender {
  readonly name: string;
  readonly settings: string;
  /** The least of any tuning. */
  readonly startSeconds: number;
  /** With one copy of the model. */
  readonly peakBytes: number;
  /** With one connection, there is nobody to wait for. */
  start(workload: Workload): Promise<Server>;
  formatFor(workload: Workload): Format;
}

type Serve = (model: BenchModel, tuning: Tuning, folder: string) => Promise<Server>;

interface Entry {
  readonly name: string;
  readonly serve: Serve;
  readonly delaysMs?: readonly number[];
  /** What it is sent in place of binary tensors over HTTP, which it lacks. */
  readonly binaryAs?: Format;
}

interface Trial {
  readonly tuning: Tuning;
  readonly load: Load;
  readonly startSeconds: number;
}

/** Long enough for garbage to build up. */
const MEMORY_SECONDS = 12;

const ENTRIES: readonly Entry[] = [
  { name: 'Tensorlane', serve: (model) => startPrivateWorker([model.folder]) },
  { name: 'Triton', serve: serveWithTriton, delaysMs: [0, 1] },
  { name: 'MLServer', serve: serveWithMlServer, delaysMs: [5], binaryAs: 'grpc' },
];

/** Tensorlane, at its defaults, comes first. */
export async function tryContenders(model: BenchModel, plan: Plan): Promise<Contender[]> {
  const contenders: Contender[] = [];
  for (const entry of ENTRIES) contenders.push(await tryOut(entry, model, plan));
  return contenders;
}

async function tryOut(
  { name, serve, delaysMs, binaryAs }: Entry,
  model: BenchModel,
  plan: Plan,
): Promise<Contender> {
  const [main] = plan.workloads;
  const formatFor = ({ format }: Workload): Format => (format === 'binary' ? (binaryAs ?? format) : format);
  const start = (tuning: Tuning, { connections }: Workload): Promise<Server> =>
    inScratchFolder((folder) => serve(model, connections > 1 ? tuning : { ...tuning, delayMs: 0 }, folder));

  const servers: Server[] = [];
  const trials: Trial[] = [];
  let peakBytes: number | undefined;
  try {
    for (const tuning of tuningsOf(plan, delaysMs)) {
      const before = performance.now();
      const server = await start(tuning, main);
      servers.push(server);
      await keepBusy(loadOn(server, { ...model, cases: model.cases.slice(0, 1) }, formatFor(main), 0.001), 1);
      const startSeconds = (performance.now() - before) / 1000;
      const load = loadOn(server, model, formatFor(main), plan.seconds);
      trials.push({ tuning, load, startSeconds });
      // The first has one copy of the model, and shares its libraries' pages with no other server.
      if (peakBytes !== undefined) await keepBusy(load, main.connections);
      else
        peakBytes = await peakBytesDuring(
          server.pid,
          keepBusy({ ...load, seconds: MEMORY_SECONDS }, main.connections),
        );
    }
    const { tuning } = await quickestOf(trials, main);
    return {
      name,
      settings: delaysMs ? describe(tuning) : 'defaults',
      startSeconds: Math.min(...trials.map((trial) => trial.startSeconds)),
      peakBytes: peakBytes as number,
      start: (workload) => start(tuning, workload),
      formatFor,
    };
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }
}

async function quickestOf(trials: readonly Trial[], { connections }: Workload): Promise<Trial> {
  if (trials.length === 1) return trials[0] as Trial;
  const results = await inRounds(
    trials.map(({ load }) => async () => ({
      rate: perSecond(await keepBusy({ ...load, seconds: load.seconds / 2 }, connections)),
    })),
  );
  const rates = results.map(({ rate }) => rate);
  for (const [at, { tuning }] of trials.entries())
    progress(`  ${describe(tuning)}: ${rates[at]?.toFixed(1)}/s`);
  return trials[rates.indexOf(Math.max(...rates))] as Trial;
}

function tuningsOf({ maxBatchSize }: Plan, delaysMs: readonly number[] | undefined): Tuning[] {
  const single = { copies: 1, threads: 0, maxBatchSize, delayMs: 0 };
  if (delaysMs === undefined) return [single];
  const layouts = [single, { ...single, copies: availableParallelism(), threads: 1 }];
  const delays = maxBatchSize > 1 ? delaysMs : [0];
  return layouts.flatMap((layout) => delays.map((delayMs) => ({ ...layout, delayMs })));
}

function describe({ copies, maxBatchSize, delayMs }: Tuning): string {
  return `${copies} ${copies > 1 ? 'copies' : 'copy'}, batches up to ${maxBatchSize}, waiting ${delayMs} ms`;
}

async function inScratchFolder(start: (folder: string) => Promise<Server>): Promise<Server> {
  const folder = mkdtempSync(join(tmpdir(), 'tensorlane-bench-'));
  const server = await start(folder);
  return { ...server, stop: () => server.stop().then(() => rmSync(folder, { recursive: true })) };
}
