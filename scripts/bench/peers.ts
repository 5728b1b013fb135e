/** Tensorlane against Triton, MLServer and the bare runtime. Usage: peers.ts [MODEL...] [--chart FILE.svg] */
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { barChart } from './bar-chart.ts';
import { type Comparison, compare, type Race, type Standing } from './compare.ts';
import { type BenchModel, benchModel, type ModelName } from './models.ts';
import { bareSendMs } from './references.ts';
import { printTable, printTargets, type Target } from './report.ts';
import { PLANS } from './workloads.ts';

const { values, positionals } = parseArgs({ allowPositionals: true, options: { chart: { type: 'string' } } });
const unknown = positionals.find((name) => !Object.hasOwn(PLANS, name));
if (unknown) throw new Error(`There is no model "${unknown}". Choose from ${Object.keys(PLANS).join(', ')}.`);

const races: Race[] = [];
const targets: Target[] = [];
for (const name of positionals.length > 0 ? positionals : Object.keys(PLANS)) {
  const model = benchModel(name as ModelName);
  const comparison = await compare(model);
  print(model, comparison);
  races.push(...comparison.races);
  for (const race of comparison.races) targets.push(...(await speedTargets(model, race)));
  targets.push(...footprintTargets(model, comparison));
}
printTargets('Against the best peer, unless it says otherwise', targets);
if (values.chart) writeFileSync(values.chart, barChart(races));

function print({ name }: BenchModel, { races, contenders, limitSettings }: Comparison): void {
  for (const { workload, standings, rate, limitPerSecond } of races) {
    const at = `at ${Number(rate.toPrecision(2))}/s`;
    printTable(
      `${workload.title} (connections: ${workload.connections})`,
      [
        '',
        'Requests/s',
        'CPU µs/request',
        'p50 ms',
        'p99 ms',
        `p50 ms ${at}`,
        `p99 ms ${at}`,
        "Sender's cores",
      ],
      [
        ...standings.map(({ name, flatOut: { perSecond, cpuMicros, p50Ms, p99Ms, senderCores }, atRate }) => [
          ...[name, perSecond, cpuMicros, p50Ms, p99Ms],
          ...[atRate.p50Ms, atRate.p99Ms, senderCores.toFixed(2)],
        ]),
        ['The limit', limitPerSecond, '', '', '', '', '', ''],
      ],
    );
  }
  printTable(
    `${name}: start and memory`,
    ['', 'Seconds to first answer', 'Peak MB', 'Best settings'],
    [
      ...contenders.map((each) => [each.name, each.startSeconds, each.peakBytes / 1e6, each.settings]),
      ['The limit', '', '', limitSettings],
    ],
  );
}

async function speedTargets(
  model: BenchModel,
  { workload, standings, limitPerSecond }: Race,
): Promise<Target[]> {
  const { title, format, connections } = workload;
  const [ours, ...peers] = standings as [Standing, ...Standing[]];
  const { perSecond } = ours.flatOut;
  const lead = perSecond / Math.max(...peers.map((peer) => peer.flatOut.perSecond));
  const toLeast = (read: (standing: Standing) => number): number => read(ours) / Math.min(...peers.map(read));
  const throughput = (least: number): Target => [`${title}: throughput`, lead, 'at least', least];

  if (model.name === 'segmentation') {
    const bareMs = 1000 / limitPerSecond + (await bareSendMs(model));
    return [
      throughput(1),
      [`${title}: time, to a run and a bare send`, 1000 / perSecond / bareMs, 'at most', 1.3],
    ];
  }
  if (model.name !== 'fashion-mnist') {
    return [
      throughput(1),
      [`${title}: throughput, to the limit`, perSecond / limitPerSecond, 'at least', 0.9],
    ];
  }
  if (connections === 1) return [[`${title}: p50`, toLeast(({ flatOut }) => flatOut.p50Ms), 'at most', 1]];
  if (format !== 'json') return [throughput(1.5)];
  return [
    throughput(3),
    [`${title}: p99`, toLeast(({ flatOut }) => flatOut.p99Ms), 'at most', 1],
    [`${title}: p99 at a fixed rate`, toLeast(({ atRate }) => atRate.p99Ms), 'at most', 1],
  ];
}

function footprintTargets({ name }: BenchModel, { contenders }: Comparison): Target[] {
  const toLeast = (key: 'startSeconds' | 'peakBytes'): number => {
    const [ours = 0, ...peers] = contenders.map((contender) => contender[key]);
    return ours / Math.min(...peers);
  };
  return [
    [`${name}: start to first answer`, toLeast('startSeconds'), 'at most', 1],
    [`${name}: peak memory`, toLeast('peakBytes'), 'at most', 1],
  ];
}
