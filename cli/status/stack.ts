/** Checks of the stack, and of what `cdk deploy` and the fleet need from this machine and the account. */

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import {
  type CloudFormationClient,
  DescribeStacksCommand,
  paginateDescribeStackEvents,
  type Stack,
  type StackEvent,
} from '@aws-sdk/client-cloudformation';
import { EC2Client } from '@aws-sdk/client-ec2';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { ServiceQuotasClient } from '@aws-sdk/client-service-quotas';
import type { Verdict } from '../../contracts/findings.ts';
import {
  type AccountFinding,
  type ApiLoad,
  checkConcurrency,
  checkOfferings,
  checkQuota,
  type FleetSize,
} from '../../infra/app/account-checks.ts';
import { formatDuration } from '../terminal/output.ts';
import { type Checks, INSTANCE_TYPE_REMEDIES, type Remedies, remedyFor } from './findings.ts';

const REMEDIES: Remedies = [
  ...INSTANCE_TYPE_REMEDIES,
  [/circuit breaker/i, 'The new workers kept dying. See why: tensorlane logs worker --since 3h'],
  [
    /ambiguously defined/i,
    'The bucket already sends events for a prefix that overlaps ours. Narrow that rule.',
  ],
  [
    /maximum number of (VPCs|internet gateways)/i,
    'Set vpcId to use a VPC that you have, or ask for more VPCs.',
  ],
  [
    /route table .* already has a route/i,
    'Those subnets already have an S3 endpoint. Set createS3Endpoint to false.',
  ],
];

export async function findStack(client: CloudFormationClient, StackName: string): Promise<Stack | undefined> {
  try {
    return (await client.send(new DescribeStacksCommand({ StackName }))).Stacks?.[0];
  } catch (error) {
    if (/does not exist/.test((error as Error).message)) return undefined;
    throw error;
  }
}

export async function checkStack(client: CloudFormationClient, stack: Stack): Promise<Verdict[]> {
  const { StackName = '', StackStatus: status = 'CREATE_COMPLETE', LastUpdatedTime, CreationTime } = stack;
  const age = formatDuration(Date.now() - Number(LastUpdatedTime ?? CreationTime));
  if (!/FAILED|ROLLBACK/.test(status)) {
    return status.endsWith('IN_PROGRESS')
      ? [{ level: 'warning', message: `${StackName} is ${status}, begun ${age} ago.` }]
      : [{ level: 'ok', message: `${StackName} is ${status}.` }];
  }
  const failure = await firstFailure(client, stack);
  const reason =
    failure?.ResourceStatusReason ?? stack.StackStatusReason ?? 'CloudFormation gives no reason.';
  const stillServes = status === 'UPDATE_ROLLBACK_COMPLETE';
  const message = `${StackName} is ${status}.${stillServes ? ' The deploy before the last is what runs.' : ''}`;
  const cause = failure ? `${failure.LogicalResourceId}: ${reason}` : reason;
  const remedy = remedyFor(reason, REMEDIES) ?? 'Fix that, and deploy again.';
  return [{ level: stillServes ? 'warning' : 'problem', message, details: [cause, remedy] }];
}

/** The cause of the last operation's failure. Later failures only follow from it. Events come newest first. */
async function firstFailure(client: CloudFormationClient, stack: Stack): Promise<StackEvent | undefined> {
  let earliest: StackEvent | undefined;
  for await (const page of paginateDescribeStackEvents({ client }, { StackName: stack.StackName })) {
    for (const event of page.StackEvents ?? []) {
      const { LogicalResourceId, ResourceStatus = '', ResourceStatusReason = '' } = event;
      const ofStack = LogicalResourceId === stack.StackName;
      if (ofStack && /^(CREATE|UPDATE|DELETE)_IN_PROGRESS$/.test(ResourceStatus)) return earliest;
      if (!ofStack && ResourceStatus.endsWith('FAILED') && !/cancelled/i.test(ResourceStatusReason))
        earliest = event;
    }
  }
  return earliest;
}

const BOOTSTRAP_STACK = 'CDKToolkit';

export async function checkDocker(): Promise<Verdict[]> {
  const program = process.env.CDK_DOCKER || 'docker';
  try {
    await promisify(execFile)(program, ['info'], { timeout: 20_000 });
    return [{ level: 'ok', message: `${program} is running.` }];
  } catch (error) {
    const { code, stderr = '' } = error as { code?: unknown; stderr?: string };
    const missing = code === 'ENOENT';
    const message = `${program} is not ${missing ? 'installed' : 'running'}, and cdk deploy builds the image with it.`;
    const said = stderr.split('\n').filter(Boolean).slice(0, 2);
    const remedy = `${missing ? 'Install' : 'Start'} it, or set CDK_DOCKER to finch or podman.`;
    return [{ level: 'problem', message, details: [...said, remedy] }];
  }
}

export async function checkBootstrap(client: CloudFormationClient): Promise<Verdict[]> {
  const region = await client.config.region();
  const status = (await findStack(client, BOOTSTRAP_STACK))?.StackStatus ?? 'missing';
  if (/^(CREATE|UPDATE|UPDATE_ROLLBACK)_COMPLETE$/.test(status))
    return [{ level: 'ok', message: `${region} is ready for the CDK.` }];
  const message = `The CDK's ${BOOTSTRAP_STACK} stack in ${region} is ${status}.`;
  return [{ level: 'problem', message, details: ['Run once: npx cdk bootstrap'] }];
}

/** What the account and the region allow. `zones` are those of a fleet that has been deployed. */
export function accountChecks(
  region: string | undefined,
  fleet: FleetSize & ApiLoad,
  zones?: () => Promise<readonly string[]>,
): Checks {
  const verdicts = ({ level, message, remedy }: AccountFinding): Verdict[] => [
    { level, message, details: remedy?.split('\n') },
  ];
  return {
    Region: async () =>
      verdicts(await checkOfferings(new EC2Client({ region }), { ...fleet, zones: await zones?.() })),
    Quota: async () => {
      const finding = await checkQuota(new ServiceQuotasClient({ region }), fleet);
      // With a lane, a deployment works though no worker can start.
      return verdicts(
        fleet.hasLane && finding.level === 'problem' ? { ...finding, level: 'warning' } : finding,
      );
    },
    Lambda: async () => verdicts(await checkConcurrency(new LambdaClient({ region }), fleet)),
  };
}
