import {
  DescribeServicesCommand,
  type ECSClient,
  ListTasksCommand,
  StopTaskCommand,
} from '@aws-sdk/client-ecs';
import type { Fleet } from './policy.ts';

/** The ECS service that runs one worker on each instance. */
export class WorkerService {
  readonly #client: ECSClient;
  readonly #cluster: string;
  readonly #name: string;

  constructor(client: ECSClient, cluster: string, name: string) {
    this.#client = client;
    this.#cluster = cluster;
    this.#name = name;
  }

  async describe(): Promise<Pick<Fleet, 'revision' | 'outdatedSince'>> {
    const { services: [service] = [] } = await this.#client.send(
      new DescribeServicesCommand({ cluster: this.#cluster, services: [this.#name] }),
    );
    const deployments = service?.deployments ?? [];
    const primary = deployments.find(({ status }) => status === 'PRIMARY');
    const outdated = deployments.some((other) => other !== primary && (other.runningCount ?? 0) > 0);
    return {
      revision: primary?.taskDefinition ?? '',
      outdatedSince: outdated ? primary?.createdAt?.getTime() : undefined,
    };
  }

  /** Each worker gets SIGTERM and drains, and ECS then starts the current revision in its place. */
  async restartWorkers(): Promise<void> {
    const cluster = this.#cluster;
    const { taskArns = [] } = await this.#client.send(
      new ListTasksCommand({ cluster, serviceName: this.#name }),
    );
    for (const task of taskArns) {
      await this.#client.send(
        new StopTaskCommand({ cluster, task, reason: 'Making room for a new revision' }),
      );
    }
  }
}
