import {
  type AutoScalingClient,
  DescribeAutoScalingGroupsCommand,
  type LaunchTemplateSpecification,
  ResumeProcessesCommand,
  SetDesiredCapacityCommand,
  SuspendProcessesCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import { hasGpu } from '../../contracts/aws/instance-types.ts';

export interface GroupInstance {
  readonly id: string;
  /** The group would now launch it from another template, or as another type. Auto Scaling leaves it as it is. */
  readonly superseded?: boolean;
  /** It has no GPU, and the workers now need one. */
  readonly lacksGpu?: boolean;
}

export interface GroupState {
  readonly capacity: number;
  readonly maxCapacity: number;
  /** Booting or running. */
  readonly instances: readonly GroupInstance[];
  /** Changes whenever the template or the types of new instances do. */
  readonly launchSettings: string;
  readonly zones: readonly string[];
  /** Each suspended process, with the reason. */
  readonly suspended: ReadonlyMap<string, string>;
}

/** The fleet's Auto Scaling group. */
export class InstanceGroup {
  constructor(
    private readonly client: AutoScalingClient,
    private readonly name: string,
  ) {}

  async describe(): Promise<GroupState> {
    const { AutoScalingGroups: [group] = [] } = await this.client.send(
      new DescribeAutoScalingGroupsCommand({ AutoScalingGroupNames: [this.name] }),
    );
    if (!group) throw new Error(`The Auto Scaling group ${this.name} does not exist.`);
    const { DesiredCapacity = 0, Instances = [], SuspendedProcesses = [], AvailabilityZones = [] } = group;
    const { LaunchTemplateSpecification: template, Overrides = [] } =
      group.MixedInstancesPolicy?.LaunchTemplate ?? {};
    const types = Overrides.flatMap(({ InstanceType }) => InstanceType ?? []);
    const live = Instances.filter(({ LifecycleState = '' }) => /^(Pending|InService)/.test(LifecycleState));
    return {
      capacity: DesiredCapacity,
      maxCapacity: group.MaxSize ?? Number.POSITIVE_INFINITY,
      instances: live.map(({ InstanceId = '', InstanceType = '', LaunchTemplate }) => ({
        id: InstanceId,
        superseded:
          isOtherTemplate(LaunchTemplate, template) || (types.length > 0 && !types.includes(InstanceType)),
        lacksGpu: types.some(hasGpu) && !hasGpu(InstanceType),
      })),
      launchSettings: [template?.LaunchTemplateId, template?.Version, ...types].join(' '),
      zones: AvailabilityZones,
      suspended: new Map(
        SuspendedProcesses.map((each) => [each.ProcessName ?? '', each.SuspensionReason ?? '']),
      ),
    };
  }

  async resize(DesiredCapacity: number): Promise<void> {
    await this.client.send(
      new SetDesiredCapacityCommand({ AutoScalingGroupName: this.name, DesiredCapacity }),
    );
  }

  /** Terminates the instance, and lowers the capacity by one. */
  async end(instanceId: string): Promise<void> {
    const input = { InstanceId: instanceId, ShouldDecrementDesiredCapacity: true };
    await this.client.send(new TerminateInstanceInAutoScalingGroupCommand(input));
  }

  /** Suspends and resumes the group's processes, for which CloudFormation has no property. */
  async setProcesses({ suspended }: GroupState): Promise<void> {
    const named = { AutoScalingGroupName: this.name };
    // Evening out the zones would end a busy worker.
    if (!suspended.has('AZRebalance')) {
      await this.client.send(new SuspendProcessesCommand({ ...named, ScalingProcesses: ['AZRebalance'] }));
    }
    // AWS stops launching for good after a day of failures, and a quota can take longer than that to be granted.
    const reason = suspended.get('Launch');
    if (reason !== undefined && !reason.startsWith('User suspended')) {
      await this.client.send(new ResumeProcessesCommand({ ...named, ScalingProcesses: ['Launch'] }));
    }
  }
}

/** The stack names a version by its number. Someone's `$Latest` would differ from every instance's, for ever. */
function isOtherTemplate(used?: LaunchTemplateSpecification, wanted?: LaunchTemplateSpecification): boolean {
  if (!used || !/^\d+$/.test(wanted?.Version ?? '')) return false;
  return used.LaunchTemplateId !== wanted?.LaunchTemplateId || used.Version !== wanted?.Version;
}
