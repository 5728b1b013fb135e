import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { TensorlaneError } from '../../contracts/errors.ts';
import { packagePath } from '../../contracts/installation.ts';

export interface PrivateWorker {
  readonly pid: number;
  readonly httpPort: number;
  readonly grpcPort: number;
  stop(): Promise<void>;
}

/** Runs `tensorlane serve` on free ports of this machine, until it is stopped or this process ends. */
export async function startPrivateWorker(args: readonly string[]): Promise<PrivateWorker> {
  const where = ['--host=127.0.0.1', '--port=0', '--grpc-port=0', '--log-format=text', '--log-level=info'];
  const child = spawn(process.execPath, [packagePath('dist/tensorlane.js'), 'serve', ...args, ...where], {
    // With a deployment's bucket in its environment, it would join that fleet.
    env: { ...process.env, TENSORLANE_BUCKET: '' },
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  const exited = once(child, 'exit');
  const log = child.stderr as NodeJS.ReadableStream;
  let lastLine = '';
  for await (lastLine of createInterface(log)) {
    const [, httpPort, grpcPort] = /Ready: REST on \S+:(\d+), gRPC on \S+:(\d+)/.exec(lastLine) ?? [];
    if (httpPort === undefined) continue;
    setImmediate(() => log.resume());
    return {
      pid: child.pid as number,
      httpPort: Number(httpPort),
      grpcPort: Number(grpcPort),
      stop: async () => {
        child.kill('SIGTERM');
        await exited;
      },
    };
  }
  throw new TensorlaneError('precondition', `The worker did not start: ${lastLine}`);
}
