/** One model on Tensorlane, on each peer, and on its bare runtime. */
import { keepBusy, sendAtRate } from '../../cli/bench/load.ts';
import { type Contender, tryContenders } from './contenders.ts';
import { findLimit, type Limit } from './limit.ts';
import { type Figures, inRounds, loadOn, measure } from './measure.ts';
import type { BenchModel } from './models.ts';
import { progress } from './report.ts';
import type { Server } from './servers/server.ts';
import { PLANS, type Workload } from './workloads.ts';

export interface Standing {
  readonly name: string;
  readonly flatOut: Figures;
  readonly atRate: Figures;
}

export interface Race {
  readonly workload: Workload;
  /** Tensorlane's is the first. */
  readonly standings: readonly Standing[];
  /** Requests per second for `atRate`: half of what the slowest server can do. */
  readonly rate: number;
  readonly limitPerSecond: number;
}

export interface Comparison {
  readonly contenders: readonly Contender[];
  readonly limitSettings: string;
  readonly races: readonly Race[];
}

/** A JIT compiler takes some seconds of load to finish, where it shares the cores. */
const WARM_UP_SECONDS = 5;

export async function compare(model: BenchModel): Promise<Comparison> {
  const plan = PLANS[model.name];
  progress(`${model.name}: tuning`);
  const contenders = await tryContenders(model, plan);
  const limit = await findLimit(model, plan.batchSizes, plan.workloads[0].connections === 1);
  const races: Race[] = [];
  try {
    for (const workload of plan.workloads) races.push(await race(model, workload, contenders, limit));
  } finally {
    limit.stop();
  }
  return { contenders, limitSettings: limit.settings, races };
}

async function race(
  model: BenchModel,
  workload: Workload,
  contenders: readonly Contender[],
  limit: Limit,
): Promise<Race> {
  progress(`${workload.title}: measuring`);
  const { seconds } = PLANS[model.name];
  const { connections } = workload;
  const servers: Server[] = [];
  try {
    for (const contender of contenders) servers.push(await contender.start(workload));
    const lanes = contenders.map(({ formatFor }, index) => {
      const server = servers[index] as Server;
      return { server, load: loadOn(server, model, formatFor(workload), seconds) };
    });
    for (const { load } of lanes) await keepBusy({ ...load, seconds: WARM_UP_SECONDS }, connections);

    const [bare, ...flatOut] = (await inRounds<Pick<Figures, 'perSecond'>>([
      async () => ({ perSecond: await limit.rowsPerSecond(seconds) }),
      ...lanes.map(
        ({ server, load }) =>
          () =>
            measure(server, () => keepBusy(load, connections)),
      ),
    ])) as [Figures, ...Figures[]];
    const rate = Math.min(...flatOut.map(({ perSecond }) => perSecond)) / 2;
    const atRate = await inRounds(
      lanes.map(
        ({ server, load }) =>
          () =>
            measure(server, () => sendAtRate(load, rate, connections)),
      ),
    );

    const standings = contenders.map(({ name, formatFor }, index) => ({
      name: formatFor(workload) === workload.format ? name : `${name} (gRPC)`,
      flatOut: flatOut[index] as Figures,
      atRate: atRate[index] as Figures,
    }));
    return { workload, standings, rate, limitPerSecond: bare.perSecond };
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }
}
