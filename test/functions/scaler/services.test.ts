import { AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { ECSClient } from '@aws-sdk/client-ecs';
import { expect, test } from '@jest/globals';
import { InstanceGroup } from '../../../functions/scaler/instance-group.ts';
import { WorkerService } from '../../../functions/scaler/worker-service.ts';
import { startScriptedAws } from '../../support/scripted-aws.ts';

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
  expect((await group.describe()).instanceIds).toEqual(['Pending', 'InService']);
});

test.each([
  ['Administrative suspension', 1],
  ['User suspended at 2026-03-01T09:00:00Z', 0],
])('launches are resumed if AWS suspended them, and not if a person did: %s', async (reason, calls) => {
  const resumed = record('ResumeProcesses');
  const suspended = new Map(Object.entries({ AZRebalance: 'User suspended', Launch: reason }));
  await group.setProcesses({ capacity: 1, instanceIds: [], suspended });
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

test("a restart stops the service's own tasks", async () => {
  aws.replies.ListTasks = ({ serviceName }) => ({ taskArns: [`task-of-${serviceName}`] });
  const stopped = record('StopTask');
  await service.restartWorkers();
  expect(stopped).toMatchObject([{ cluster: 'cluster', task: 'task-of-service' }]);
});
