/** Does CloudFormation's part: makes in moto what the template's code calls. */
import { AutoScaling } from '@aws-sdk/client-auto-scaling';
import { CloudFormation } from '@aws-sdk/client-cloudformation';
import { CloudWatchLogs } from '@aws-sdk/client-cloudwatch-logs';
import { ECS } from '@aws-sdk/client-ecs';
import { S3 } from '@aws-sdk/client-s3';
import { SecretsManager } from '@aws-sdk/client-secrets-manager';
import { SQS } from '@aws-sdk/client-sqs';
import { ACCOUNT, physicalName, REGION, resolve, resourcesOf } from '../template.ts';
import { applyNotifications, queueForFunction } from './notifications.ts';

/** What the bucket announces before the stack comes, for someone else. */
export const OTHERS_RULE = {
  QueueArn: `arn:aws:sqs:${REGION}:${ACCOUNT}:logs`,
  Events: ['s3:ObjectCreated:*'],
  Filter: { Key: { FilterRules: [{ Name: 'prefix', Value: 'logs/' }] } },
};

export function clientsOf(endpoint) {
  const settings = { endpoint };
  return {
    autoScaling: new AutoScaling(settings),
    cloudFormation: new CloudFormation(settings),
    ecs: new ECS(settings),
    logs: new CloudWatchLogs(settings),
    s3: new S3({ endpoint, forcePathStyle: true, requestChecksumCalculation: 'WHEN_REQUIRED' }),
    secrets: new SecretsManager(settings),
    sqs: new SQS(settings),
  };
}

export async function provision(template, endpoint, apiUrl) {
  const { autoScaling, cloudFormation, ecs, logs, s3, secrets, sqs } = clientsOf(endpoint);
  const all = (type) =>
    resourcesOf(template, type, endpoint).map((each) => ({ ...each, name: physicalName(each.id) }));

  for (const { name, VisibilityTimeout, RedrivePolicy } of all('SQS::Queue')) {
    const Attributes = {
      VisibilityTimeout: String(VisibilityTimeout),
      RedrivePolicy: JSON.stringify(RedrivePolicy),
    };
    await sqs.createQueue({ QueueName: name, Attributes });
  }
  const [{ BucketName: Bucket, ...notifications }] = all('Custom::S3BucketNotifications');
  for (const { LambdaFunctionArn } of notifications.NotificationConfiguration.LambdaFunctionConfigurations) {
    await sqs.createQueue({ QueueName: queueForFunction(LambdaFunctionArn) });
  }
  await s3.createBucket({ Bucket });
  const NotificationConfiguration = { QueueConfigurations: [OTHERS_RULE], EventBridgeConfiguration: {} };
  await s3.putBucketNotificationConfiguration({ Bucket, NotificationConfiguration });
  await applyNotifications(template, endpoint, 'Create');
  // Moto sends its test messages even when it is told not to.
  if (notifications.SkipDestinationValidation) {
    for (const QueueUrl of (await sqs.listQueues()).QueueUrls) await sqs.purgeQueue({ QueueUrl });
  }

  for (const { name } of all('Logs::LogGroup')) await logs.createLogGroup({ logGroupName: name });
  for (const { name } of all('SecretsManager::Secret'))
    await secrets.createSecret({ Name: name, SecretString: 'a-token' });

  const [{ name, MinSize, MaxSize, MixedInstancesPolicy }] = all('AutoScaling::AutoScalingGroup');
  const [{ InstanceType }] = MixedInstancesPolicy.LaunchTemplate.Overrides;
  await autoScaling.createLaunchConfiguration({
    LaunchConfigurationName: name,
    ImageId: 'ami-12345678',
    InstanceType,
  });
  await autoScaling.createAutoScalingGroup({
    AutoScalingGroupName: name,
    LaunchConfigurationName: name,
    MinSize: Number(MinSize),
    MaxSize: Number(MaxSize),
    AvailabilityZones: [`${REGION}a`],
  });

  const [{ name: serviceName, Cluster: cluster, TaskDefinition: family }] = all('ECS::Service');
  await ecs.createCluster({ clusterName: cluster });
  await ecs.registerTaskDefinition({
    family,
    containerDefinitions: [{ name: 'worker', image: 'worker', memory: 1024 }],
  });
  await ecs.createService({ cluster, serviceName, taskDefinition: family, schedulingStrategy: 'DAEMON' });

  const Outputs = { ...resolve(template, template.Outputs, endpoint), TensorlaneUrl: { Value: apiUrl } };
  await cloudFormation.createStack({
    StackName: 'Tensorlane',
    TemplateBody: JSON.stringify({ Resources: {}, Outputs }),
  });
  return { bucketName: Bucket, groupName: name };
}
