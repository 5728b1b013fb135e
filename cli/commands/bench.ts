import { readFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { DEFAULT_FLEET, HOURLY_PRICES } from '../../contracts/aws/instance-types.ts';
import { type Advice, advise, chart, figure } from '../bench/advice.ts';
import { type Point, sweep } from '../bench/sweep.ts';
import { type HubOptions, hubOptions, MODEL_HELP } from '../flags/hub.ts';
import { localModel } from '../hub/model-argument.ts';
import { tell } from '../terminal/output.ts';

interface Options extends HubOptions {
  readonly request?: string;
  readonly seconds: number;
  readonly latencyMs?: number;
  readonly instanceType: string;
  readonly hourlyPrice?: number;
  readonly json?: boolean;
}

export function define(command: Command): void {
  const price = new Option('--hourly-price <dollars>', 'what this machine costs').argParser(positive);
  command
    .description(
      "Measure a model's throughput against its latency on this machine, and suggest its settings.",
    )
    .argument('<model>', MODEL_HELP)
    .option('--request <file>', "a body for :predict, such as a real image (default: the model's example)")
    .option('--seconds <seconds>', 'how long each load lasts', positive, 2)
    .option('--latency-ms <ms>', 'the p99 to stay within', positive)
    .addOption(
      new Option('--instance-type <type>', 'whose on-demand price to use')
        .choices(Object.keys(HOURLY_PRICES))
        .default(DEFAULT_FLEET.instanceTypes[0]),
    )
    .addOption(price.conflicts('instanceType'))
    .option('--json', 'print the figures as JSON')
    .action(bench);
  hubOptions(command);
}

async function bench(model: string, options: Options): Promise<void> {
  const { seconds, latencyMs } = options;
  const body = options.request === undefined ? undefined : await readFile(options.request);
  const location = await localModel(model, options);
  const onPoint = ({ threads, connections, predictionsPerSecond }: Point): void =>
    tell(`threads ${threads}, callers ${connections}: ${figure(predictionsPerSecond)} predictions/s`);
  const points: Point[] = [];
  for (const threads of new Set([1, availableParallelism()])) {
    points.push(...(await sweep({ location, body, threads, seconds, onPoint })));
  }

  const hourlyPrice = options.hourlyPrice ?? (HOURLY_PRICES[options.instanceType] as number);
  const advice = advise(points, hourlyPrice, latencyMs);
  const text = options.json
    ? JSON.stringify({ points, hourlyPrice, ...advice }, undefined, 2)
    : `${chart(points, advice.point)}\n${explain(advice, hourlyPrice, options)}`;
  process.stdout.write(`${text}\n`);
}

function explain(advice: Advice, price: number, options: Options): string {
  const { point, meetsTarget, modelYaml, dollarsPerMillion } = advice;
  const machine =
    options.hourlyPrice === undefined ? ` (${options.instanceType}; run this there for its true figure)` : '';
  return [
    ...(meetsTarget ? [] : [`No load kept p99 within ${options.latencyMs} ms. This came closest.`]),
    `> ${figure(point.predictionsPerSecond)} predictions a second, with p99 at ${figure(point.p99Ms)} ms.`,
    `  A million cost $${figure(dollarsPerMillion)} in machine time, at $${price} an hour${machine}.`,
    '',
    'For model.yaml:',
    modelYaml.replace(/^/gm, '  '),
  ].join('\n');
}

function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError('It must be a number above 0.');
}
