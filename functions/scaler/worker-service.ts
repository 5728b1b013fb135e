import {
  type Deployment,
  DeregisterContainerInstanceCommand,
  DescribeContainerInstancesCommand,
  DescribeServicesCommand,
  type ECSClient,
  ListTasksCommand,
  paginateListContainerInstances,
  StopTaskCommand,
} from '@aws-sdk/client-ecs';
import type { Fleet } from './policy.ts';

/** The ECS service that runs one worker on each instance. */
export class WorkerService {
  constructor(
    private readonly client: ECSClient,
    private readonly cluster: string,
    private readonly name: string,
  ) {}

  async describe(): Promise<Pick<Fleet, 'revision' | 'outdatedSince'>> {
    const { primary, older } = await this.deployments();
    return {
      revision: primary?.taskDefinition ?? '',
      outdatedSince: older.length > 0 ? primary?.createdAt?.getTime() : undefined,
    };
  }

  /** Stops the tasks of older revisions, which drain and are replaced by ECS. Resolves to their ARNs. */
  async stopOlderTasks(): Promise<string[]> {
    const { client, cluster } = this;
    const stopped: string[] = [];
    for (const { id } of (await this.deployments()).older) {
      // A service's task is "started by" its deployment.
      const { taskArns = [] } = await client.send(new ListTasksCommand({ cluster, startedBy: id }));
      for (const task of taskArns) {
        await client.send(new StopTaskCommand({ cluster, task, reason: 'Making room for a new revision' }));
        stopped.push(task);
      }
    }
    return stopped;
  }

  /**
   * ECS keeps an instance that ended while its agent was cut off, and counts its task as running. That stalls deploys,
   * and the deletion of the cluster. Resolves to the ids of those that it removed.
   */
  async deregisterDead(liveIds: readonly string[]): Promise<string[]> {
    const { client, cluster } = this;
    const removed: string[] = [];
    const pages = paginateListContainerInstances({ client }, { cluster });
    for await (const { containerInstanceArns: arns = [] } of pages) {
      if (arns.length === 0) continue;
      const { containerInstances = [] } = await client.send(
        new DescribeContainerInstancesCommand({ cluster, containerInstances: arns }),
      );
      for (const { ec2InstanceId = '', agentConnected, containerInstanceArn } of containerInstances) {
        if (agentConnected || liveIds.includes(ec2InstanceId)) continue;
        const input = { cluster, containerInstance: containerInstanceArn, force: true };
        await client.send(new DeregisterContainerInstanceCommand(input));
        removed.push(ec2InstanceId);
      }
    }
    return removed;
  }

  /** `older` are those that still have running tasks. */
  private async deployments(): Promise<{ primary?: Deployment; older: Deployment[] }> {
    const { services: [service] = [] } = await this.client.send(
      new DescribeServicesCommand({ cluster: this.cluster, services: [this.name] }),
    );
    const deployments = service?.deployments ?? [];
    const primary = deployments.find(({ status }) => status === 'PRIMARY');
    const older = deployments.filter((other) => other !== primary && (other.runningCount ?? 0) > 0);
    return { primary, older };
  }
}
