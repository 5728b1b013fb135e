/** Starts each server alone, to time its start, to see its memory, and to find a peer's best settings. */
import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { keepBusy, perSecond } from '../../cli/bench/load.ts';
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import type { Format } from './exchanges.ts';
import { loadOn } from './measure.ts';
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

  const trials = [];
  for (const tuning of tuningsOf(plan, delaysMs)) {
    const before = performance.now();
    const server = await start(tuning, main);
    try {
      const load = loadOn(server, { ...model, cases: model.cases.slice(0, 1) }, formatFor(main), 0.001);
      await keepBusy(load, 1);
      const startSeconds = (performance.now() - before) / 1000;
      const full = loadOn(server, model, formatFor(main), plan.seconds);
      const peakBytes = await peakBytesDuring(server.pid, keepBusy(full, main.connections));
      const rate = perSecond(await keepBusy(full, main.connections));
      const settings = delaysMs ? describe(tuning) : 'defaults';
      progress(`  ${name}, ${settings}: ${rate.toFixed(1)}/s`);
      trials.push({ tuning, settings, startSeconds, peakBytes, rate });
    } finally {
      await server.stop();
    }
  }
  const best = trials.reduce((a, b) => (b.rate > a.rate ? b : a));
  return {
    name,
    settings: best.settings,
    startSeconds: Math.min(...trials.map((trial) => trial.startSeconds)),
    peakBytes: Math.min(...trials.map((trial) => trial.peakBytes)),
    start: (workload) => start(best.tuning, workload),
    formatFor,
  };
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
