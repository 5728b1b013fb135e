import { once } from 'node:events';
import { createServer } from 'node:http';
import type { Command } from 'commander';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { type ServerOptions, serverOptions, stopSignal } from '../flags/shared.ts';
import { close, listen } from '../local/listen.ts';
import { createRelay } from '../local/relay.ts';

export function define(command: Command): void {
  deploymentOptions(serverOptions(command, 8501))
    .description(
      'Open a local port that behaves like a model server that is always up: it adds your credentials, ' +
        'waits out cold starts, and carries bodies that are too large for the gateway.',
    )
    .action(run);
}

async function run(options: DeploymentOptions & ServerOptions): Promise<void> {
  const { host, port, corsOrigin = [] } = options;
  const deployment = await findDeployment(options);
  const server = createServer(createRelay(deployment, { host, corsOrigins: corsOrigin }));
  const url = await listen(server, host, port, '--port');
  const stopping = stopSignal();
  process.stdout.write(`Playground: ${url}/docs\nReady: ${url} leads to ${deployment.url}\n`);
  await once(stopping, 'abort');
  await close(server);
}
