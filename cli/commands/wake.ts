import type { Command } from 'commander';
import { TensorlaneClient } from '../../client/client.ts';
import { TensorlaneError } from '../../contracts/errors.ts';
import { type FleetSummary, WAKE_PATH } from '../../contracts/http/gateway-api.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';

const TIMEOUT_MINUTES = 20;

export function define(command: Command): void {
  deploymentOptions(command)
    .description('Start a worker ahead of need, and wait until it takes requests.')
    .option('--no-wait', 'ask, and return at once')
    .action(run);
}

async function run(options: DeploymentOptions & { readonly wait: boolean }): Promise<void> {
  const deployment = await findDeployment(options);
  let fleet = await deployment.fetchJson<FleetSummary>(WAKE_PATH, { method: 'POST' });
  if (fleet.workers === 0 && options.wait) {
    process.stderr.write(`Waking ${deployment.name}. On AWS that takes a few minutes.\n`);
    const client = new TensorlaneClient({ ...deployment.connection, timeoutSeconds: TIMEOUT_MINUTES * 60 });
    fleet = await client.wake().catch((cause: Error) => {
      if (cause.name !== 'TimeoutError') throw cause;
      const message = `No worker came up in ${TIMEOUT_MINUTES} minutes. See why with: tensorlane status`;
      throw new TensorlaneError('timeout', message, { cause });
    });
  }
  const count = fleet.workers === 1 ? '1 worker is' : `${fleet.workers} workers are`;
  process.stdout.write(fleet.workers === 0 ? 'The fleet is waking.\n' : `${count} up.\n`);
}
