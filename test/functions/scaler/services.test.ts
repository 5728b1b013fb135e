import { AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { ECSClient } from '@aws-sdk/client-ecs';
import { expect, test } from '@jest/globals';
import { InstanceGroup } from '../../../functions/scaler/instance-group.ts';
import { react, scale } from '../../../functions/scaler/scaler.ts';
import { WorkerService } from '../../../functions/scaler/worker-service.ts';
import { startAws } from '../../support/aws.ts';
import { startScriptedAws } from '../../support/scripted-aws.ts';
import { MINUTE, Simulation } from './simulation.ts';

const aws = await startScriptedAws();
const group = new InstanceGroup(new AutoScalingClient({ endpoint: aws.endpoint }), 'group');
const service = new WorkerService(new ECSClient({ endpoint: aws.endpoint }), 'cluster', 'service');

/** Makes `action` succeed, and returns the list that gathers its inputs. */
function record(action) {
  const inputs = [];
  aws.replies[action] = (input) => inputs.push(input) && {};
  return inputs;
}

test('an instance that is being ended is not counted', async () => {
  const states = ['Pending', 'InService', 'Terminating', 'Terminating:Wait'];
  const Instances = states.map((LifecycleState) => ({ InstanceId: LifecycleState, LifecycleState }));
  aws.replies.DescribeAutoScalingGroups = { AutoScalingGroups: [{ DesiredCapacity: 2, Instances }] };
  expect((await group.describe()).instances).toMatchObject([{ id: 'Pending' }, { id: 'InService' }]);
});

function groupOf(Version, types, Instances = []) {
  const LaunchTemplate = {
    LaunchTemplateSpecification: { LaunchTemplateId: 'lt-1', Version },
    Overrides: types.map((InstanceType) => ({ InstanceType })),
  };
  aws.replies.DescribeAutoScalingGroups = {
    AutoScalingGroups: [{ MixedInstancesPolicy: { LaunchTemplate }, Instances }],
  };
  return group.describe();
}

test.each([
  ['2', 'lt-1', '2', 'g5.xlarge', false, false],
  ['2', 'lt-1', '1', 'g5.xlarge', true, false],
  ['2', 'lt-0', '2', 'g5.xlarge', true, false],
  ['2', 'lt-1', '2', 'g4dn.xlarge', true, false],
  ['2', 'lt-1', '1', 'c6i.xlarge', true, true],
  ['$Latest', 'lt-1', '2', 'g5.xlarge', false, false],
])(
  'in a group of g6 and g5 at version %s, an instance of %s, version %s and %s is superseded: %s',
  async (wanted, LaunchTemplateId, Version, InstanceType, superseded, lacksGpu) => {
    const instance = {
      InstanceId: 'i',
      LifecycleState: 'InService',
      InstanceType,
      LaunchTemplate: { LaunchTemplateId, Version },
    };
    const { instances } = await groupOf(wanted, ['g6.xlarge', 'g5.xlarge'], [instance]);
    expect(instances).toEqual([{ id: 'i', superseded, lacksGpu }]);
  },
);

test('the launch settings change with the version and with the types', async () => {
  const seen = new Set();
  for (const [version, type] of [
    ['1', 'g5.xlarge'],
    ['1', 'g5.xlarge'],
    ['2', 'g5.xlarge'],
    ['2', 'g6.xlarge'],
  ])
    seen.add((await groupOf(version, [type])).launchSettings);
  expect(seen.size).toBe(3);
});

test.each([
  ['Administrative suspension', 1],
  ['User suspended at 2026-03-01T09:00:00Z', 0],
])('launches are resumed if AWS suspended them, and not if a person did: %s', async (reason, calls) => {
  const resumed = record('ResumeProcesses');
  const suspended = new Map(Object.entries({ AZRebalance: 'User suspended', Launch: reason }));
  await group.setProcesses({ capacity: 1, instances: [], suspended });
  expect(resumed).toHaveLength(calls);
});

test.each([
  [1, 60_000],
  [0, undefined],
])(
  'a deploy is under way only while an older revision runs: %i tasks',
  async (runningCount, outdatedSince) => {
    const deployments = [
      { status: 'ACTIVE', taskDefinition: 'worker:1', runningCount },
      { status: 'PRIMARY', taskDefinition: 'worker:2', createdAt: 60 },
    ];
    aws.replies.DescribeServices = { services: [{ deployments }] };
    expect(await service.describe()).toEqual({ revision: 'worker:2', outdatedSince });
  },
);

test('a restart stops the tasks of older revisions, and no other', async () => {
  const deployments = [
    { id: 'ecs-svc/2', status: 'PRIMARY', runningCount: 1 },
    { id: 'ecs-svc/1', status: 'ACTIVE', runningCount: 1 },
  ];
  aws.replies.DescribeServices = { services: [{ deployments }] };
  aws.replies.ListTasks = ({ startedBy }) => ({ taskArns: [`task-of-${startedBy}`] });
  const stopped = record('StopTask');
  expect(await service.stopOlderTasks()).toEqual(['task-of-ecs-svc/1']);
  expect(stopped).toMatchObject([{ cluster: 'cluster', task: 'task-of-ecs-svc/1' }]);
});

test('an instance is forced out of the cluster only when it has left the group and its agent is gone', async () => {
  const connected = { 'i-well': true, 'i-cut-off': false, 'i-stopping': true, 'i-dead': false };
  aws.replies.ListContainerInstances = ({ nextToken }) =>
    nextToken
      ? { containerInstanceArns: ['arn/i-stopping', 'arn/i-dead'] }
      : { containerInstanceArns: ['arn/i-well', 'arn/i-cut-off'], nextToken: 'more' };
  aws.replies.DescribeContainerInstances = ({ containerInstances }) => ({
    containerInstances: containerInstances.map((containerInstanceArn) => {
      const ec2InstanceId = containerInstanceArn.slice('arn/'.length);
      return { containerInstanceArn, ec2InstanceId, agentConnected: connected[ec2InstanceId] };
    }),
  });
  const removed = record('DeregisterContainerInstance');
  expect(await service.deregisterDead(['i-well', 'i-cut-off'])).toEqual(['i-dead']);
  expect(removed).toEqual([{ cluster: 'cluster', containerInstance: 'arn/i-dead', force: true }]);
});

test("one look replaces an instance within the group's own maximum, and remembers when it began", async () => {
  const { bucket, sqs, wiring } = await startAws();
  const Instances = [{ InstanceId: 'i-old', LifecycleState: 'InService', InstanceType: 'g5.xlarge' }];
  const MixedInstancesPolicy = { LaunchTemplate: { Overrides: [{ InstanceType: 'g6.xlarge' }] } };
  Object.assign(aws.replies, {
    DescribeAutoScalingGroups: {
      AutoScalingGroups: [{ DesiredCapacity: 1, MaxSize: 2, Instances, MixedInstancesPolicy }],
    },
    DescribeServices: { services: [] },
    ListContainerInstances: {},
    SuspendProcesses: {},
  });
  const resized = record('SetDesiredCapacity');
  const queueUrls = {
    requests: wiring.requestQueueUrl,
    batch: wiring.batchQueueUrl,
    shards: wiring.shardQueueUrl,
  };
  const limits = { ...new Simulation().limits, minWorkers: 2, maxWorkers: 4 };
  const printed = [];
  const context = {
    bucket,
    sqs,
    group,
    service,
    wiring: { queueUrls, limits },
    print: (line) => printed.push(JSON.parse(line)),
  };
  await scale(context, 1_000);
  expect(resized).toMatchObject([{ DesiredCapacity: '2' }]);

  await bucket.putJson('workers/heartbeats/i-old.json', {
    version: 1,
    id: 'i-old',
    state: 'ready',
    inFlight: 0,
    startedAt: 0,
  });
  await scale(context, 1_000 + 60 * MINUTE);
  expect(printed.flatMap(({ DeployOverdue }) => DeployOverdue ?? [])).toEqual([0, 1]);
});

test("a model's files share one wake, and a later upload has its own", async () => {
  const { bucket, calls } = await startAws();
  const upload = (now) =>
    react(
      { bucket, wiring: { limits: { idleSeconds: 600 } } },
      [{ key: 'models/half/1/file', change: 'created' }],
      now,
    );
  const writesOf = (name) => calls.filter(({ action, key }) => action === 'PutObject' && key === name).length;
  await upload(Date.now());
  const wokenAt = (await bucket.head('wake/now')).LastModified.getTime();
  for (const seconds of [0, 1, 29]) await upload(wokenAt + seconds * 1000);
  expect([writesOf('wake/now'), writesOf('state/models-changed')]).toEqual([1, 4]);
  await upload(wokenAt + 30_000);
  expect(writesOf('wake/now')).toBe(2);
});
