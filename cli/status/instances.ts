/** Why the fleet has fewer workers than it should: the state of its EC2 instances and of their ECS tasks. */
import { stripVTControlCharacters } from 'node:util';
import {
  type Activity,
  type AutoScalingClient,
  DescribeScalingActivitiesCommand,
} from '@aws-sdk/client-auto-scaling';
import { type CloudWatchLogsClient, GetLogEventsCommand } from '@aws-sdk/client-cloudwatch-logs';
import { type EC2Client, GetConsoleOutputCommand } from '@aws-sdk/client-ec2';
import { DescribeTasksCommand, type ECSClient, ListTasksCommand, type Task } from '@aws-sdk/client-ecs';
import { CONSOLE_TAG, type StackResources, workerLogStream } from '../../contracts/aws/stack-outputs.ts';
import { messageOf } from '../../contracts/errors.ts';
import type { Verdict } from '../../contracts/findings.ts';
import { DEPLOY_LIMIT_MS, type FleetMemory } from '../../contracts/fleet/scaling.ts';
import type { Heartbeat } from '../../contracts/fleet/signals.ts';
import type { GroupState } from '../../functions/scaler/instance-group.ts';
import { parseEntry } from '../logs.ts';
import { counted, formatDuration } from '../terminal/output.ts';
import { INSTANCE_TYPE_REMEDIES, type Remedies, remedyFor } from './findings.ts';

/** A boot and an image pull fit in this. */
const USUAL_START_MS = 10 * 60_000;

const LAUNCH_REMEDIES: Remedies = [
  ...INSTANCE_TYPE_REMEDIES,
  [
    /vCPU|MaxSpotInstanceCountExceeded|max spot instance count/i,
    'Ask for the quota named under Quota. It counts every instance of that kind in the region.',
  ],
  [
    /not supported in your requested Availability Zone|requested configuration is currently not supported/i,
    'Choose other instanceTypes, or other workerZones.',
  ],
  [/capacity/i, 'EC2 has none free, and the scaler keeps asking. List more instanceTypes, or turn spot off.'],
  [/KMS/i, "Let Auto Scaling's service-linked role use the account's default EBS key."],
];

export interface FleetView {
  readonly now: number;
  readonly group: GroupState;
  readonly heartbeats: readonly Heartbeat[];
  readonly memory: FleetMemory;
  /** Present if the group's latest attempt at a launch failed. */
  readonly failedLaunch?: Activity;
  /** Lines to show from the console of an instance, which is running or has ended. */
  readonly consoleOf: (instanceId: string, running: boolean) => Promise<string[]>;
}

export async function failedLaunchOf(
  client: AutoScalingClient,
  AutoScalingGroupName: string,
): Promise<Activity | undefined> {
  const command = new DescribeScalingActivitiesCommand({ AutoScalingGroupName, MaxRecords: 20 });
  const { Activities = [] } = await client.send(command);
  const latest = Activities.find(({ Description }) => Description?.startsWith('Launching'));
  return latest?.StatusCode === 'Failed' || latest?.StatusCode === 'Cancelled' ? latest : undefined;
}

/** Why there are fewer workers than there should be, if there are. */
export async function explainInstances(fleet: FleetView): Promise<Verdict[]> {
  const verdicts = [
    ...launches(fleet),
    ...superseded(fleet),
    ...(await silentInstances(fleet)),
    ...(await backOff(fleet)),
  ];
  const message = `${counted(fleet.group.instances.length, 'instance')} running.`;
  return verdicts.length > 0 ? verdicts : [{ level: 'ok', message }];
}

function* launches({ now, group, failedLaunch, memory: { lane } }: FleetView): Generator<Verdict> {
  const missing = group.capacity - group.instances.length;
  if (group.suspended.get('Launch')?.startsWith('User suspended')) {
    const details = ['Resume its Launch process, in the console or with aws autoscaling resume-processes.'];
    yield { level: 'problem', message: 'Someone has suspended launches in the group.', details };
  } else if (failedLaunch) {
    const reason = failedLaunch.StatusMessage ?? '';
    const age = formatDuration(now - Number(failedLaunch.StartTime));
    const laneAnswersAll = lane?.reason !== undefined && lane.needed === undefined;
    yield {
      level: missing > 0 && group.instances.length === 0 && !laneAnswersAll ? 'problem' : 'warning',
      message: `EC2 refused the last launch, ${age} ago.`,
      details: [reason, remedyFor(reason, LAUNCH_REMEDIES) ?? 'The scaler asks again while there is work.'],
    };
  } else if (missing > 0) {
    yield { level: 'ok', message: `${counted(missing, 'instance')} asked of EC2.` };
  }
}

function* superseded({ now, group, memory }: FleetView): Generator<Verdict> {
  const since = memory.replacing?.since ?? now;
  for (const { id, lacksGpu } of group.instances.filter((instance) => instance.superseded)) {
    const message = `${id} ${lacksGpu ? 'has no GPU, and the last deploy needs one' : 'dates from before the last deploy'}.`;
    const details = lacksGpu ? ['To stay on CPUs, set "cpuOnly": true in cdk.json, and deploy again.'] : [];
    if (now - since < DEPLOY_LIMIT_MS) {
      yield { level: lacksGpu ? 'warning' : 'ok', message: `${message} It is being replaced.`, details };
    } else {
      details.push(
        'It serves until the fleet sleeps. To end it now, whether or not another can start:',
        `aws autoscaling terminate-instance-in-auto-scaling-group --no-should-decrement-desired-capacity --instance-id ${id}`,
      );
      yield { level: 'warning', message: `${message} Nothing replaced it within an hour.`, details };
    }
  }
}

function silentInstances({ now, group, heartbeats, memory, consoleOf }: FleetView): Promise<Verdict[]> {
  const silent = group.instances.filter(({ id }) => !heartbeats.some((heartbeat) => heartbeat.id === id));
  return Promise.all(
    silent.map(async ({ id }): Promise<Verdict> => {
      const { firstSeenAt = now, lastHealthyAt } = memory.instances[id] ?? {};
      const silentMs = now - (lastHealthyAt ?? firstSeenAt);
      const since = formatDuration(silentMs);
      if (lastHealthyAt === undefined && silentMs < USUAL_START_MS)
        return { level: 'ok', message: `${id} is starting (${since} so far).` };
      const details = await consoleOf(id, true);
      if (lastHealthyAt !== undefined)
        return { level: 'warning', message: `${id} has had no healthy worker for ${since}.`, details };
      return {
        level: 'problem',
        message: `${id} has run for ${since} with no worker.`,
        details: [...details, 'If no task has failed, check that workerSubnets can reach ECS, ECR and S3.'],
      };
    }),
  );
}

async function backOff({ now, memory: { backOff }, heartbeats, consoleOf }: FleetView): Promise<Verdict[]> {
  if (backOff === undefined || backOff.retryAt <= now) return [];
  const wait = formatDuration(backOff.retryAt - now);
  const message = `After ${counted(backOff.failures, 'instance')} with no healthy worker, the next launch waits for ${wait}.`;
  const lines = backOff.instanceId === undefined ? [] : await consoleOf(backOff.instanceId, false);
  const remedy = 'See why: tensorlane logs worker --since 6h. Deploying a fix ends the wait.';
  return [{ level: heartbeats.length === 0 ? 'problem' : 'warning', message, details: [...lines, remedy] }];
}

const MAX_LINES = 8;
const MAX_LINE_LENGTH = 300;

/** Console lines about the boot: from the ECS agent, a failed unit or boot script, the GPU's driver, or a dying kernel. */
const ABOUT_BOOT = new RegExp(
  `${CONSOLE_TAG}:|\\[FAILED\\]|cloud-init:.*(fail|error)|NVRM:|Out of memory|Kernel panic`,
  'i',
);
/** What differs between the repeats of a line: the uptime, the process and the time of day. */
const STAMPS = /^\[ *[\d.]+\] |(?<=\w)\[\d+\](?=:)| time=\S+/g;

/** What an instance's console says about its boot, under a heading. It never rejects, since it only adds evidence. */
export async function readConsole(ec2: EC2Client, InstanceId: string, running: boolean): Promise<string[]> {
  try {
    // EC2 returns 64 KB at most. Without `Latest`, that is what it saved when the instance last started or ended.
    const { Output = '' } = await ec2.send(new GetConsoleOutputCommand({ InstanceId, Latest: running }));
    const lines = linesAboutBoot(Buffer.from(Output, 'base64').toString());
    if (lines.length === 0) return [`EC2 has no console output of ${InstanceId}.`];
    return [`The console of ${InstanceId} says:`, ...lines.map((line) => `> ${line}`)];
  } catch (error) {
    return [`The console of ${InstanceId} was not read: ${messageOf(error)}`];
  }
}

/** The last few different lines that tell of the boot, or else the last few of any kind. */
function linesAboutBoot(output: string): string[] {
  const lines = output
    .split('\n')
    .map((line) => stripVTControlCharacters(line).replace(STAMPS, '').trim().slice(0, MAX_LINE_LENGTH))
    .filter(Boolean);
  const aboutBoot = lines.filter((line) => ABOUT_BOOT.test(line));
  const newestFirst = (aboutBoot.length > 0 ? aboutBoot : lines).reverse();
  return [...new Set(newestFirst)].slice(0, MAX_LINES).reverse();
}

const LAST_LINES = 3;

const TASK_REMEDIES: Remedies = [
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
  const remedy = remedyFor(reason, TASK_REMEDIES) ?? 'See more: tensorlane logs worker --since 1h';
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
