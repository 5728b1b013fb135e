import { type CloudWatchLogsClient, GetLogEventsCommand } from '@aws-sdk/client-cloudwatch-logs';
import { DescribeTasksCommand, type ECSClient, ListTasksCommand, type Task } from '@aws-sdk/client-ecs';
import { type StackResources, workerLogStream } from '../../contracts/aws/stack-outputs.ts';
import type { Verdict } from '../../contracts/findings.ts';
import { parseEntry } from '../logs.ts';
import { counted, formatDuration } from '../terminal/output.ts';
import { type Remedies, remedyFor } from './findings.ts';

const LAST_LINES = 3;

const REMEDIES: Remedies = [
  [/CannotPull/, 'Check that workerSubnets can reach ECR and S3, and that the image still exists.'],
  [/OutOfMemory|exit code 137/, 'It ran out of memory. Choose larger instanceTypes, or serve fewer models.'],
  [/health check/, 'It was not ready within ten minutes. A model may take too long to load.'],
];

/** ECS remembers stopped tasks for about an hour. With a worker up since, the failures are only history. */
export async function checkTasks(
  { ecs, logs }: { ecs: ECSClient; logs: CloudWatchLogsClient },
  { cluster, logGroups }: StackResources,
  workersUp: number,
): Promise<Verdict[]> {
  const { taskArns = [] } = await ecs.send(new ListTasksCommand({ cluster, desiredStatus: 'STOPPED' }));
  const { tasks = [] } =
    taskArns.length === 0 ? {} : await ecs.send(new DescribeTasksCommand({ cluster, tasks: taskArns }));
  const failed = tasks.filter(hasFailed).sort((a, b) => endOf(b) - endOf(a));
  const [last] = failed;
  if (last === undefined) return [{ level: 'ok', message: 'None has failed lately.' }];

  const reason = reasonOf(last);
  const age = formatDuration(Date.now() - endOf(last));
  const message = `${counted(failed.length, 'task')} failed, the last ${age} ago: ${reason}`;
  const lines = await lastLogLines(logs, logGroups.worker, last);
  const remedy = remedyFor(reason, REMEDIES) ?? 'See more: tensorlane logs worker --since 1h';
  return [{ level: workersUp === 0 ? 'problem' : 'warning', message, details: [...lines, remedy] }];
}

/** Scale-in, deploys and Spot interruptions also stop tasks. */
function hasFailed({ stopCode, stoppedReason = '', containers }: Task): boolean {
  if (stopCode === 'EssentialContainerExited') return containers?.[0]?.exitCode !== 0;
  return stopCode === 'TaskFailedToStart' || /health check/.test(stoppedReason);
}

function endOf({ stoppedAt, stoppingAt }: Task): number {
  return Number(stoppedAt ?? stoppingAt ?? Date.now());
}

function reasonOf({ stopCode, stoppedReason, containers }: Task): string {
  const { reason, exitCode } = containers?.[0] ?? {};
  const exit = stopCode === 'EssentialContainerExited' ? `exit code ${exitCode}` : undefined;
  return [...new Set([stoppedReason, reason, exit])].filter(Boolean).join('; ');
}

async function lastLogLines(logs: CloudWatchLogsClient, logGroupName: string, task: Task): Promise<string[]> {
  const logStreamName = workerLogStream(task.taskArn?.split('/').at(-1) ?? '');
  // A task that never started has no stream.
  const { events = [] } = await logs
    .send(new GetLogEventsCommand({ logGroupName, logStreamName, limit: 50 }))
    .catch(() => ({ events: [] }));
  return events
    .flatMap(({ message = '' }) => parseEntry(message) ?? [])
    .slice(-LAST_LINES)
    .map(({ msg }) => `> ${msg}`);
}
