/** Which checks apply to what the flags point at. */
import { AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { CloudFormationClient } from '@aws-sdk/client-cloudformation';
import { CloudWatchLogsClient } from '@aws-sdk/client-cloudwatch-logs';
import { EC2Client } from '@aws-sdk/client-ec2';
import { ECSClient } from '@aws-sdk/client-ecs';
import { GetQueueUrlCommand } from '@aws-sdk/client-sqs';
import { createSqsClient } from '../../contracts/aws/clients.ts';
import { DEFAULT_FLEET } from '../../contracts/aws/instance-types.ts';
import { DEFAULT_STACK_NAME, type StackResources } from '../../contracts/aws/stack-outputs.ts';
import { kindOf, messageOf } from '../../contracts/errors.ts';
import type { Verdict } from '../../contracts/findings.ts';
import { readBacklog, readFleetMemory } from '../../contracts/fleet/scaling.ts';
import { type Heartbeat, readHeartbeats } from '../../contracts/fleet/signals.ts';
import { QUEUES, type QueueName } from '../../contracts/wiring.ts';
import { InstanceGroup } from '../../functions/scaler/instance-group.ts';
import { type Deployment, type DeploymentOptions, findDeployment } from '../deployment.ts';
import type { Checks } from './findings.ts';
import { checkTasks, explainInstances, failedLaunchOf, readConsole } from './instances.ts';
import { checkLane, laneMemoryOf } from './lane.ts';
import { accountChecks, checkBootstrap, checkDocker, checkStack, findStack } from './stack.ts';
import { checkApi, checkModels, explainQueues, explainWorkers } from './work.ts';

export async function chooseChecks(options: DeploymentOptions): Promise<Checks> {
  let deployment: Deployment;
  try {
    deployment = await findDeployment(options);
  } catch (error) {
    // These are the two ways in which a stack can fail to give a deployment.
    if (kindOf(error) !== 'not-found' && kindOf(error) !== 'precondition') throw error;
    return beforeDeploying(options);
  }
  const { outputs, dev } = deployment;
  if (!outputs && !dev) return { API: () => checkApi(deployment) };

  const bucket = deployment.bucket();
  const lane = await laneMemoryOf(deployment).catch(() => undefined);
  const heartbeats = readHeartbeats(bucket);
  return {
    ...(outputs && onAws(deployment, outputs.resources, heartbeats)),
    API: () => checkApi(deployment),
    ...(lane && { Lane: async () => checkLane(deployment, lane, await heartbeats) }),
    Workers: async () => explainWorkers(await heartbeats, Date.now(), lane !== undefined),
    Queues: async () => {
      const workersUp = (await heartbeats).length;
      return explainQueues(await backlogOf(deployment), workersUp);
    },
    Models: () => checkModels(bucket),
  };
}

async function beforeDeploying(options: DeploymentOptions): Promise<Checks> {
  const { TENSORLANE_STACK, AWS_REGION, AWS_DEFAULT_REGION } = process.env;
  const name = options.stack || TENSORLANE_STACK || DEFAULT_STACK_NAME;
  const chosenRegion = options.region || AWS_REGION || AWS_DEFAULT_REGION || undefined;
  const client = new CloudFormationClient({ region: chosenRegion });
  try {
    const [region, stack] = await Promise.all([client.config.region(), findStack(client, name)]);
    const undeployed: Verdict = {
      level: 'problem',
      message: stack ? `${name} has no Tensorlane outputs.` : `There is no stack ${name} in ${region}.`,
      details: ['Deploy it with: npx cdk deploy. For one that is elsewhere, give --stack and --region.'],
    };
    return {
      Docker: checkDocker,
      Bootstrap: () => checkBootstrap(client),
      ...accountChecks(region, { ...DEFAULT_FLEET, hasLane: true }),
      Stack: async () => {
        const verdicts = stack ? await checkStack(client, stack) : [];
        return verdicts.some(({ level }) => level !== 'ok') ? verdicts : [undeployed];
      },
    };
  } catch (error) {
    const message = `CloudFormation cannot be read: ${messageOf(error)}`;
    const remedy = 'Set a region and credentials, as for the AWS CLI. With no account, run: tensorlane dev';
    return { Docker: checkDocker, AWS: async () => [{ level: 'problem', message, details: [remedy] }] };
  }
}

function onAws(deployment: Deployment, resources: StackResources, heartbeats: Promise<Heartbeat[]>): Checks {
  const { aws, name } = deployment;
  const autoScaling = new AutoScalingClient(aws);
  const instanceGroup = new InstanceGroup(autoScaling, resources.autoScalingGroup);
  const zones = async (): Promise<readonly string[]> => (await instanceGroup.describe()).zones;
  return {
    Stack: async () => {
      const client = new CloudFormationClient(aws);
      const stack = await findStack(client, name);
      return stack ? checkStack(client, stack) : [];
    },
    ...accountChecks(
      aws.region,
      { ...DEFAULT_FLEET, ...resources, hasLane: resources.cpuLane !== undefined },
      zones,
    ),
    Instances: async () => {
      const [group, failedLaunch, memory] = await Promise.all([
        instanceGroup.describe(),
        failedLaunchOf(autoScaling, resources.autoScalingGroup),
        readFleetMemory(deployment.bucket()),
      ]);
      return explainInstances({
        now: Date.now(),
        group,
        failedLaunch,
        memory,
        heartbeats: await heartbeats,
        consoleOf: (id, running) => readConsole(new EC2Client(aws), id, running),
      });
    },
    Tasks: async () => {
      const clients = { ecs: new ECSClient(aws), logs: new CloudWatchLogsClient(aws) };
      return checkTasks(clients, resources, (await heartbeats).length);
    },
  };
}

async function backlogOf({ aws, outputs }: Deployment): Promise<Record<QueueName, number>> {
  const sqs = createSqsClient(aws);
  if (outputs) return readBacklog(sqs, outputs.resources.queueUrls);
  const urls = Object.keys(QUEUES).map(async (QueueName) => [
    QueueName,
    (await sqs.send(new GetQueueUrlCommand({ QueueName }))).QueueUrl,
  ]);
  return readBacklog(sqs, Object.fromEntries(await Promise.all(urls)));
}
