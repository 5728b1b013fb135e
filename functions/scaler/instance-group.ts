import {
  type AutoScalingClient,
  DescribeAutoScalingGroupsCommand,
  ResumeProcessesCommand,
  SetDesiredCapacityCommand,
  SuspendProcessesCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';

export interface GroupState {
  readonly capacity: number;
  /** Booting or running. */
  readonly instanceIds: readonly string[];
  /** Each suspended process, with the reason. */
  readonly suspended: ReadonlyMap<string, string>;
}

/** The fleet's Auto Scaling group. */
export class InstanceGroup {
  readonly #client: AutoScalingClient;
  readonly #name: string;

  constructor(client: AutoScalingClient, name: string) {
    this.#client = client;
    this.#name = name;
  }

  async describe(): Promise<GroupState> {
    const { AutoScalingGroups: [group] = [] } = await this.#client.send(
      new DescribeAutoScalingGroupsCommand({ AutoScalingGroupNames: [this.#name] }),
    );
    if (!group) throw new Error(`The Auto Scaling group ${this.#name} does not exist.`);
    const { DesiredCapacity = 0, Instances = [], SuspendedProcesses = [] } = group;
    return {
      capacity: DesiredCapacity,
      instanceIds: Instances.filter(({ LifecycleState = '' }) =>
        /^(Pending|InService)/.test(LifecycleState),
      ).flatMap(({ InstanceId }) => InstanceId ?? []),
      suspended: new Map(
        SuspendedProcesses.map(({ ProcessName = '', SuspensionReason = '' }) => [
          ProcessName,
          SuspensionReason,
        ]),
      ),
    };
  }

  async resize(capacity: number): Promise<void> {
    await this.#client.send(
      new SetDesiredCapacityCommand({ AutoScalingGroupName: this.#name, DesiredCapacity: capacity }),
    );
  }

  /** Lowers the capacity by one. */
  async end(instanceId: string): Promise<void> {
    await this.#client.send(
      new TerminateInstanceInAutoScalingGroupCommand({
        InstanceId: instanceId,
        ShouldDecrementDesiredCapacity: true,
      }),
    );
  }

  /** Sets what CloudFormation has no property for. */
  async setProcesses({ suspended }: GroupState): Promise<void> {
    const AutoScalingGroupName = this.#name;
    // Evening out the zones would end a busy worker.
    if (!suspended.has('AZRebalance')) {
      await this.#client.send(
        new SuspendProcessesCommand({ AutoScalingGroupName, ScalingProcesses: ['AZRebalance'] }),
      );
    }
    // AWS stops launching for good after a day of failures, and a quota can take longer than that to be granted.
    const reason = suspended.get('Launch');
    if (reason !== undefined && !reason.startsWith('User suspended')) {
      await this.#client.send(
        new ResumeProcessesCommand({ AutoScalingGroupName, ScalingProcesses: ['Launch'] }),
      );
    }
  }
}
