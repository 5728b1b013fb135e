/** The checks of how fast the server answers. Each figure is a ratio within one run. */
import { setTimeout as sleep } from 'node:timers/promises';
import { keepBusy, perSecond } from '../../cli/bench/load.ts';
import { messageOf } from '../../contracts/errors.ts';
import { packagePath } from '../../contracts/installation.ts';
import { onnxHost } from '../../gpu-worker/backends/onnx/onnx-backend.ts';
import { findGpu } from '../../gpu-worker/platform/gpu/driver.ts';
import { type Lab, type Measured, NEEDS_GPU } from './lab.ts';
import { inputsOf, modelFile, type Variant } from './models.ts';
import type { Server } from './server.ts';

/** A convolution that plans anew at each change of size takes several times as long. */
const MAX_SLOWDOWN = 1.25;
const PASS_MARK = 0.9;
const READING_INTERVAL_MS = 200;
const TORCH_TIMEOUT_MS = 75_000;

/** What a bare loop is told. It finds the best of `sizes`, and runs at that for `seconds`. */
export interface LoopOrder {
  readonly sizes: readonly number[];
  readonly seconds: number;
}

/** A steady run, in calls of `rows`. Its times are in milliseconds since 1970, which processes share. */
export interface Pace {
  readonly rows: number;
  readonly rowsPerSecond: number;
  readonly start: number;
  readonly end: number;
}

export async function checkChangingSizes(lab: Lab): Promise<void> {
  const server = await lab.server();
  // 7 and 8 may share a bucket. 1 and 16 never do.
  const cases = [
    { inTurn: [7, 8], repeated: [8] },
    ...(lab.plan.cpu ? [] : [{ inTurn: [1, 16], repeated: [1, 16] }]),
  ];
  for (const { name, model } of lab.variants('changing sizes')) {
    async function meanMs(sizes: readonly number[]): Promise<number> {
      const calls = sizes.map((rows) => inputsOf(model, rows));
      return 1000 / perSecond(await keepBusy(await server.traffic(name, calls, lab.plan.seconds / 4), 1));
    }
    for (const { inTurn, repeated } of cases) {
      const subject = `${name}: ${inTurn.join(' and ')} rows in turn, against ${repeated.join(' and ')} repeated`;
      await lab.judgeOnGpu(subject, `at most ${MAX_SLOWDOWN}`, async () => {
        let steady = 0;
        for (const rows of repeated) steady += (await meanMs([rows])) / repeated.length;
        const changing = await meanMs(inTurn);
        const figure = `${(changing / steady).toFixed(2)} (${changing.toFixed(1)} and ${steady.toFixed(1)} ms a call)`;
        return { figure, met: changing <= MAX_SLOWDOWN * steady };
      });
    }
  }
}

/** The share of the time in which the GPU ran a kernel, as its driver tells it. */
class BusyShare {
  private readonly readings: { readonly at: number; readonly percent: number }[] = [];
  private reading = true;

  async readUntilStopped(): Promise<void> {
    while (this.reading) {
      const gpu = await findGpu();
      if (gpu !== undefined) this.readings.push({ at: Date.now(), percent: gpu.utilizationPercent });
      await sleep(READING_INTERVAL_MS);
    }
  }

  stop(): void {
    this.reading = false;
  }

  /** A reading covers up to a second before it, so those of the first third are left out. */
  percentDuring({ start, end }: Pace): number {
    const during = this.readings.filter(({ at }) => at >= start + (end - start) / 3 && at <= end);
    return during.reduce((sum, { percent }) => sum + percent, 0) / during.length;
  }
}

export async function checkThroughput(lab: Lab): Promise<void> {
  const busy = new BusyShare();
  if (!lab.plan.cpu) void busy.readUntilStopped();
  await compareWithLoops(lab, busy).finally(() => busy.stop());
}

async function compareWithLoops(lab: Lab, busy: BusyShare): Promise<void> {
  const { cpu, tiny, seconds, repository } = lab.plan;
  const order: LoopOrder = { sizes: cpu ? [1, 4] : [16, 32, 64, 128, 256], seconds };
  const limit = `at least ${PASS_MARK * 100}%`;
  const server = await lab.server();
  const served = new Map<Variant, Pace>();
  for (const variant of lab.variants('throughput')) {
    await serveAtBest(lab, server, variant).then(
      (pace) => served.set(variant, pace),
      (error: unknown) => lab.note(`${variant.name} under load`, 'failed', messageOf(error)),
    );
  }
  await lab.stopServer();

  const compareRates = (ours: Pace, bare: Pace): Measured =>
    compare(ours.rowsPerSecond, bare.rowsPerSecond, `rows/s, at batches of ${bare.rows}`);
  const compareShares = (ours: Pace, bare: Pace): Measured =>
    compare(busy.percentDuring(ours), busy.percentDuring(bare), 'percent busy');

  const { args: [library] = [], env } = await onnxHost(cpu ? 'cpu' : 'gpu');
  for (const [{ name, model, precision }, ours] of served) {
    const path = modelFile(repository, model);
    const loop = lab.startProgram(
      'bare-loop',
      { ...order, library, path, model: model.name, precision, cpu, tiny },
      env,
    );
    const bare = (): Promise<Pace> => loop.report('pace');
    await lab.judgeOnGpu(`${name}: throughput against a bare ONNX Runtime loop`, limit, async () =>
      compareRates(ours, await bare()),
    );
    await lab.judgeOnGpu(`${name}: busy share against that loop`, limit, async () =>
      cpu ? NEEDS_GPU : compareShares(ours, await bare()),
    );
    await loop.stop();
  }

  if (tiny) return lab.note('against PyTorch', 'skipped', 'it has only the full models');
  const variants = [...served.keys()].map(({ name }) => name);
  const argument = JSON.stringify({ ...order, variants, device: cpu ? 'cpu' : 'cuda' });
  const torch = lab.start([
    process.env.TENSORLANE_PYTHON || 'python3',
    packagePath('scripts/gpu-check/torch_loop.py'),
    argument,
  ]);
  const timer = setTimeout(() => torch.stop(), TORCH_TIMEOUT_MS);
  for (const [{ name }, ours] of served) {
    const subject = `${name}: against a bare PyTorch loop`;
    await torch.report<Pace>(name).then(
      (bare) => {
        const comparisons = [compareRates(ours, bare), ...(cpu ? [] : [compareShares(ours, bare)])];
        lab.note(subject, 'info', comparisons.map(({ figure }) => figure).join('; '));
      },
      (error: unknown) => lab.note(subject, 'skipped', messageOf(error)),
    );
  }
  clearTimeout(timer);
  await torch.stop();
}

function compare(ours: number, bare: number, unit: string): Measured {
  const ratio = bare > 0 ? `${Math.round((100 * ours) / bare)}%` : 'no ratio';
  const figure = `${ratio} (${Math.round(ours)} against ${Math.round(bare)} ${unit})`;
  return { figure, met: bare > 0 && ours >= PASS_MARK * bare };
}

/** Keeps the model busy with calls of one row, and then with calls of several. Gives the faster. */
async function serveAtBest(lab: Lab, server: Server, { name, model }: Variant): Promise<Pace> {
  const { cpu, seconds } = lab.plan;
  const inFlight = cpu ? 8 : model.manyRows;
  const paces: Pace[] = [];
  for (const rows of [1, cpu ? 4 : 16]) {
    const traffic = await server.traffic(name, [inputsOf(model, rows)], seconds);
    const callers = inFlight / rows;
    await keepBusy({ ...traffic, seconds: seconds / 6 }, callers);
    const [start, usage] = [Date.now(), process.cpuUsage()];
    const result = await keepBusy(traffic, callers);
    const { user, system } = process.cpuUsage(usage);
    const rowsPerSecond = rows * perSecond(result);
    paces.push({ rows, rowsPerSecond, start, end: Date.now() });
    // Near one core, the figure is the sender's and not the server's.
    const sender = `the sender took ${((user + system) / 1e6 / result.seconds).toFixed(2)} cores`;
    lab.note(
      `${name}: ${callers} callers, ${rows} a call`,
      'info',
      `${Math.round(rowsPerSecond)} rows/s; ${sender}`,
    );
  }
  return paces.reduce((best, pace) => (pace.rowsPerSecond > best.rowsPerSecond ? pace : best));
}
