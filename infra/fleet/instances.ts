import { Annotations } from 'aws-cdk-lib';
import * as autoscaling from 'aws-cdk-lib/aws-autoscaling';
import * as ec2 from 'aws-cdk-lib/aws-ec2';
import * as ecs from 'aws-cdk-lib/aws-ecs';
import { PolicyStatement, Role, ServicePrincipal } from 'aws-cdk-lib/aws-iam';
import { Construct } from 'constructs';
import { lacksTensorFlowKernels } from '../../contracts/aws/instance-types.ts';
import { CONSOLE_TAG } from '../../contracts/aws/stack-outputs.ts';
import { quoteAll } from '../../contracts/errors.ts';
import { acknowledge } from '../acknowledge.ts';
import type { Network } from '../network.ts';
import type { Settings } from '../settings.ts';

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
      associatePublicIpAddress: workerSubnets.hasPublic || settings.workerZones !== undefined,
      httpTokens: ec2.LaunchTemplateHttpTokens.REQUIRED,
      requireImdsv2: true,
      blockDevices: [
        {
          deviceName: '/dev/xvda',
          // Unpacking the runtimes is most of a cold start, and is bound by the disk.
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

/** How long a worker has between SIGTERM and SIGKILL. Spot gives two minutes' notice. */
export const STOP_SECONDS = 100;

/** The user that the image runs as. */
export const WORKER_UID = 10001;

/** An instance with no task has no log and takes no login, so its console is all that `tensorlane status` can read. */
const TO_CONSOLE = `StandardOutput=journal+console
StandardError=journal+console
SyslogIdentifier=${CONSOLE_TAG}`;

/**
 * An instance's user data. It runs before the ECS agent starts, and must not wait for it.
 * It differs with `spot` and `workerZones`, so that a change of either supersedes the running instances too.
 */
function bootScript(clusterName: string, { cpuOnly, spot, workerZones }: Settings): string {
  return `#!/bin/bash${workerZones ? `\n# For the zones ${workerZones.toSorted().join(', ')}` : ''}
cat >> /etc/ecs/ecs.config <<'END'
ECS_CLUSTER=${clusterName}
ECS_ENABLE_GPU_SUPPORT=${!cpuOnly}
ECS_ENABLE_SPOT_INSTANCE_DRAINING=${spot}
ECS_ENABLE_TASK_IAM_ROLE_NETWORK_HOST=true
ECS_ENABLE_AWSLOGS_EXECUTIONROLE_OVERRIDE=true
ECS_IMAGE_PULL_INACTIVITY_TIMEOUT=5m
END

# A model is code, and shares the host's network. Keep it from the instance's own credentials, at every boot.
# If the rule cannot be set, the agent does not start, and no model runs.
mkdir -p /etc/systemd/system/ecs.service.d
cat > /etc/systemd/system/ecs.service.d/tensorlane.conf <<'END'
[Service]
ExecStartPre=/usr/bin/env iptables --wait --insert OUTPUT --destination 169.254.169.254 --match owner --uid-owner ${WORKER_UID} --jump REJECT
${TO_CONSOLE}
END

# The agent runs in a container, and its own errors, such as having no route to ECS, go only to a file.
cat > /etc/systemd/system/tensorlane-agent-errors.service <<'END'
[Unit]
Description=Copy the errors of the ECS agent to the console

[Service]
ExecStart=/bin/sh -c 'tail -n +1 -F /var/log/ecs/ecs-agent.log 2>/dev/null | grep --line-buffered -E "level=(error|critical)"'
${TO_CONSOLE}

[Install]
WantedBy=multi-user.target
END

# However the instance is ended, its worker drains while Docker, the agent and the network are still up.
cat > /etc/systemd/system/tensorlane-drain.service <<'END'
[Unit]
Description=Let the Tensorlane worker drain at shutdown
After=docker.service ecs.service network-online.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=/bin/sh -c 'docker ps -q --filter label=com.amazonaws.ecs.task-arn | xargs -r docker stop -t ${STOP_SECONDS}'
TimeoutStopSec=${STOP_SECONDS + 10}

[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl enable --now --no-block tensorlane-drain.service tensorlane-agent-errors.service
`;
}
