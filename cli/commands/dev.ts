import { once } from 'node:events';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { importDevSupport } from '../../gpu-worker/index.ts';
import { type ServerOptions, serverOptions, stopSignal } from '../flags/server.ts';
import { port } from '../flags/shared.ts';
import { startLocalStack } from '../local/local-stack.ts';
import { modelsSettled, welcome } from '../local/welcome.ts';

const { createLogger } = await importDevSupport();

interface DevOptions extends ServerOptions {
  readonly models?: string;
  readonly example: boolean;
  readonly s3Port: number;
  readonly dataDir: string;
  readonly asleep?: boolean;
}

export function define(command: Command): void {
  serverOptions(command, 8080)
    .description('Run the gateway, a worker, and an S3 and SQS server on this machine.')
    .option('--models <folder>', 'a repository of models, or one model, to copy into the bucket')
    .option('--no-example', 'without --models, leave an empty bucket without the example model')
    .option('--s3-port <port>', 'the port of S3 and SQS, which listen on loopback only', port, 9000)
    .option('--data-dir <folder>', 'where the bucket and the queues are kept', '.tensorlane')
    .option('--asleep', 'start the worker only when a request, a model or a job asks for it, as on AWS')
    .action(run);
}

async function run({ dataDir, corsOrigin = [], asleep = false, ...options }: DevOptions): Promise<void> {
  const log = createLogger({ format: 'text', level: 'info' });
  const stack = await startLocalStack({
    ...options,
    dataDir: resolve(dataDir),
    corsOrigins: corsOrigin,
    asleep,
    log,
  });
  const stopping = stopSignal();
  try {
    if (!asleep) await modelsSettled(stack, stopping);
    if (!stopping.aborted) process.stdout.write(await welcome(stack, asleep));
    if (!stopping.aborted) await once(stopping, 'abort');
  } finally {
    await stack.stop();
  }
}
