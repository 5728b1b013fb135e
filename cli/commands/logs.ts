import { once } from 'node:events';
import { CloudWatchLogsClient } from '@aws-sdk/client-cloudwatch-logs';
import { Argument, type Command, InvalidArgumentError } from 'commander';
import { LOG_SOURCES, type LogSource } from '../../contracts/aws/stack-outputs.ts';
import { TensorlaneError } from '../../contracts/errors.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { describeEntry, readLogs } from '../logs.ts';

const UNIT_MS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

interface Options extends DeploymentOptions {
  readonly since?: number;
  readonly request?: string;
  readonly grep?: string;
  readonly follow?: boolean;
  readonly json?: boolean;
}

export function define(command: Command): void {
  deploymentOptions(command)
    .description("Print a deployment's logs from CloudWatch, oldest first.")
    .addArgument(new Argument('[parts...]', 'whose logs; all by default').choices(LOG_SOURCES))
    .option(
      '--since <time>',
      'such as 30m, 2h, 1d or 2026-03-01T09:00Z (default: 15m, or 1d with --request)',
      parseSince,
    )
    .option('--request <id>', "only one request's lines, by its x-request-id header")
    .option('--grep <text>', 'only lines that hold this text')
    .option('-f, --follow', 'keep printing new lines')
    .option('--json', 'print each line as JSON, with all its fields')
    .action(run);
}

async function run(parts: LogSource[], options: Options): Promise<void> {
  const { aws, outputs, dev } = await findDeployment(options);
  if (outputs === undefined) {
    const why = dev ? 'tensorlane dev prints its logs in its own terminal.' : 'A URL does not lead to logs.';
    throw new TensorlaneError('precondition', `${why} For those of a deployment, give --stack.`);
  }
  const { request, grep, follow, since = parseSince(request ? '1d' : '15m') } = options;
  const present = LOG_SOURCES.filter((source) => outputs.resources.logGroups[source] !== undefined);
  const absent = parts.find((part) => !present.includes(part));
  if (absent)
    throw new TensorlaneError('precondition', `This deployment has no ${absent}, and so no log of it.`);
  const sources = parts.length > 0 ? parts : present;
  const groups = Object.fromEntries(sources.map((source) => [source, outputs.resources.logGroups[source]]));
  const texts = [request, grep].filter((text) => text !== undefined);

  // As after `| head`.
  process.stdout.on('error', ({ code }: NodeJS.ErrnoException) => process.exit(code === 'EPIPE' ? 0 : 1));
  let found = false;
  for await (const entry of readLogs(new CloudWatchLogsClient(aws), { groups, since, texts, follow })) {
    found = true;
    const line = options.json ? JSON.stringify(entry) : describeEntry(entry);
    if (!process.stdout.write(`${line}\n`)) await once(process.stdout, 'drain');
  }
  if (!found)
    process.stderr.write(`No lines since ${new Date(since).toISOString()}. --since goes further back.\n`);
}

function parseSince(text: string): number {
  const [, count, unit = ''] = /^(\d+)([smhd])$/.exec(text) ?? [];
  if (count !== undefined) return Math.max(0, Date.now() - Number(count) * (UNIT_MS[unit] ?? 0));
  if (/^\d{4}-\d\d-\d\d/.test(text) && Date.parse(text) >= 0) return Date.parse(text);
  throw new InvalidArgumentError(
    'It must be an age such as 30m, 2h or 1d, or a time such as 2026-03-01T09:00Z.',
  );
}
