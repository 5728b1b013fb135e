import { Duration, Stack } from 'aws-cdk-lib';
import { Rule, Schedule } from 'aws-cdk-lib/aws-events';
import { LambdaFunction } from 'aws-cdk-lib/aws-events-targets';
import { PolicyStatement } from 'aws-cdk-lib/aws-iam';
import type { Construct } from 'constructs';
import { LANE_LIMITS } from '../../contracts/fleet/lane.ts';
import { scalerEnvironment } from '../../contracts/fleet/scaling.ts';
import { grantBucketAccess } from '../access.ts';
import { BundledFunction } from '../bundled-function.ts';
import type { CpuLane } from '../cpu-lane.ts';
import type { Workers, WorkersProps } from './workers.ts';

export interface ScalerProps extends WorkersProps {
  readonly lane?: CpuLane;
}

/** The function that sizes the fleet, each minute and on each wake. */
export class Scaler extends BundledFunction {
  constructor(scope: Construct, id: string, { service }: Workers, props: ScalerProps) {
    const { instances, bucket, queues, lane, settings } = props;
    const { cluster, group } = instances;
    super(scope, id, {
      bundle: 'scaler',
      logRetention: settings.logRetention,
      // With a lane, it waits for the lane's check of each model that is pushed.
      timeout: Duration.seconds(lane ? LANE_LIMITS.timeoutSeconds : 30),
      // A failed run is repeated a minute later, and a retry would only run beside that one.
      retryAttempts: 0,
      maxEventAge: Duration.minutes(5),
      environment: scalerEnvironment({
        deployment: Stack.of(scope).stackName,
        bucket: bucket.bucketName,
        queueUrls: queues.urls,
        autoScalingGroup: group.autoScalingGroupName,
        cluster: cluster.clusterName,
        service: service.serviceName,
        limits: settings.limits,
        lane: lane && {
          functionName: lane.function.functionName,
          memoryMb: lane.memoryMb,
          instanceType: settings.instanceTypes[0] ?? '',
        },
      }),
    });
    new Rule(this, 'EachMinute', {
      schedule: Schedule.rate(Duration.minutes(1)),
      targets: [new LambdaFunction(this.function, { retryAttempts: 0 })],
    });

    grantBucketAccess(bucket, this.role, 'scaler');
    lane?.grantInvoke(this.role);
    for (const queue of Object.values(queues.queues)) queue.grant(this.role, 'sqs:GetQueueAttributes');
    const statements = [
      { actions: ['autoscaling:DescribeAutoScalingGroups'], resources: ['*'] },
      {
        actions: [
          'autoscaling:SetDesiredCapacity',
          'autoscaling:TerminateInstanceInAutoScalingGroup',
          'autoscaling:SuspendProcesses',
          'autoscaling:ResumeProcesses',
        ],
        resources: [group.autoScalingGroupArn],
      },
      ...(lane ? [{ actions: ['lambda:GetAccountSettings'], resources: ['*'] }] : []),
      { actions: ['ecs:DescribeServices'], resources: [service.serviceArn] },
      {
        actions: ['ecs:ListContainerInstances', 'ecs:DeregisterContainerInstance'],
        resources: [cluster.clusterArn],
      },
      {
        actions: ['ecs:ListTasks', 'ecs:StopTask', 'ecs:DescribeContainerInstances'],
        resources: ['*'],
        conditions: { ArnEquals: { 'ecs:cluster': cluster.clusterArn } },
      },
    ];
    for (const statement of statements) this.role.addToPolicy(new PolicyStatement(statement));
  }
}
