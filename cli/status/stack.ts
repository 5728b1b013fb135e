import {
  type CloudFormationClient,
  DescribeStacksCommand,
  paginateDescribeStackEvents,
  type Stack,
  type StackEvent,
} from '@aws-sdk/client-cloudformation';
import { formatDuration } from '../terminal-text.ts';
import { INSTANCE_TYPE_REMEDIES, type Remedies, remedyFor, type Verdict } from './finding.ts';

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
  return [
    {
      level: stillServes ? 'warning' : 'problem',
      message: `${StackName} is ${status}.${stillServes ? ' The deploy before the last is what runs.' : ''}`,
      details: [
        failure ? `${failure.LogicalResourceId}: ${reason}` : reason,
        remedyFor(reason, REMEDIES) ?? 'Fix that, and deploy again.',
      ],
    },
  ];
}

/** The cause of the last operation's failure. Later failures are its echoes. Events come newest first. */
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
