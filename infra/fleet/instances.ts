import { Annotations } from 'aws-cdk-lib';
import * as autoscaling from 'aws-cdk-lib/aws-autoscaling';
import * as ec2 from 'aws-cdk-lib/aws-ec2';
import * as ecs from 'aws-cdk-lib/aws-ecs';
import { PolicyStatement, Role, ServicePrincipal } from 'aws-cdk-lib/aws-iam';
import { Construct } from 'constructs';
import { lacksTensorFlowKernels } from '../../contracts/aws/instance-types.ts';
import { quoteAll } from '../../contracts/errors.ts';
import { acknowledge } from '../acknowledge.ts';
import type { Network } from '../network.ts';
import type { Settings } from '../settings.ts';
import { bootScript } from './boot-script.ts';

/**
 * The cluster and its instances, whose number only the scaler sets. The scaler also replaces those that a deploy has
 * superseded, since CloudFormation's rolling update would end busy workers, and fail where the quota is 0.
 *
 * There is no capacity provider. Its scaling and its draining would go unused, and its scale-in protection and
 * lifecycle hook are what make the deletion of a stack hang.
 */
export class Instances extends Construct {
  readonly cluster: ecs.ICluster;
  readonly group: autoscaling.AutoScalingGroup;

  constructor(scope: Construct, id: string, network: Network, settings: Settings) {
    super(scope, id);
    const { vpc, workerSubnets, workerGroup } = network;
    const cluster = new ecs.CfnCluster(this, 'Cluster');
    acknowledge(cluster, {
      ECS4: 'Container Insights is billed per metric. The workers emit what the dashboard needs.',
    });
    // `ecs.Cluster` refuses a service unless the instances come through a capacity provider.
    this.cluster = ecs.Cluster.fromClusterAttributes(this, 'ClusterReference', {
      clusterName: cluster.ref,
      clusterArn: cluster.attrArn,
      vpc,
    });

    const launchTemplate = new ec2.LaunchTemplate(this, 'LaunchTemplate', {
      machineImage: ecs.EcsOptimizedImage.amazonLinux2023(
        settings.cpuOnly ? ecs.AmiHardwareType.STANDARD : ecs.AmiHardwareType.GPU,
      ),
      userData: ec2.UserData.custom(bootScript(cluster.ref, settings)),
      role: this.agentRole(cluster.attrArn),
      securityGroup: workerGroup,
      associatePublicIpAddress: workerSubnets.hasPublic,
      httpTokens: ec2.LaunchTemplateHttpTokens.REQUIRED,
      requireImdsv2: true,
      blockDevices: [
        {
          deviceName: '/dev/xvda',
          // Unpacking the image is most of a cold start, and is bound by the disk.
          volume: ec2.BlockDeviceVolume.ebs(100, {
            volumeType: ec2.EbsDeviceVolumeType.GP3,
            throughput: 250,
            encrypted: true,
            deleteOnTermination: true,
          }),
        },
      ],
    });

    this.group = new autoscaling.AutoScalingGroup(this, 'Group', {
      vpc,
      vpcSubnets: { subnets: workerSubnets.subnets },
      // With a minimum here CloudFormation would wait for instances, and fail where the quota is 0. With a desired
      // capacity, each deploy would reset the fleet's size.
      minCapacity: 0,
      maxCapacity: settings.limits.maxWorkers,
      terminationPolicies: [autoscaling.TerminationPolicy.NEWEST_INSTANCE],
      mixedInstancesPolicy: {
        launchTemplate,
        launchTemplateOverrides: settings.instanceTypes.map((type) => ({
          instanceType: new ec2.InstanceType(type),
        })),
        instancesDistribution: {
          onDemandPercentageAboveBaseCapacity: settings.spot ? 0 : 100,
          spotAllocationStrategy: autoscaling.SpotAllocationStrategy.PRICE_CAPACITY_OPTIMIZED,
        },
      },
    });
    // An instance leaves the cluster through its agent, which needs the route out until the end.
    this.group.node.addDependency(workerSubnets.internetConnectivityEstablished);
    acknowledge(this.group, {
      EC26: 'The rule cannot follow a mixed instances policy. The launch template encrypts its one volume.',
      AS3: 'Instances come and go all day. The scaler logs each, and alarms on failures.',
    });
    this.warnOfMissingKernels(settings.instanceTypes.filter(lacksTensorFlowKernels));
  }

  private warnOfMissingKernels(types: readonly string[]): void {
    if (types.length === 0) return;
    Annotations.of(this).addWarningV2(
      'tensorlane:tensorFlowKernels',
      `instanceTypes: TensorFlow lacks compiled kernels for the GPU of ${quoteAll(types)}. The driver compiles them ` +
        'after each wake, which slows the first calls, and some may fail. ONNX models are not affected. ' +
        'For TensorFlow models, choose g4dn, g5, g6 or g6e.',
    );
  }

  /** Only what the ECS agent needs. Images and logs go through the task's execution role. */
  private agentRole(clusterArn: string): Role {
    const role = new Role(this, 'Role', { assumedBy: new ServicePrincipal('ec2.amazonaws.com') });
    const statements = [
      {
        actions: ['ecs:RegisterContainerInstance', 'ecs:DeregisterContainerInstance', 'ecs:Submit*'],
        resources: [clusterArn],
      },
      {
        actions: ['ecs:Poll', 'ecs:StartTelemetrySession', 'ecs:UpdateContainerInstancesState'],
        resources: ['*'],
        conditions: { ArnEquals: { 'ecs:cluster': clusterArn } },
      },
      { actions: ['ecs:DiscoverPollEndpoint'], resources: ['*'] },
    ];
    for (const statement of statements) role.addToPolicy(new PolicyStatement(statement));
    return role;
  }
}
