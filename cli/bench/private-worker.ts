import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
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
  let lastLine = '';
  createInterface(child.stderr as Readable).on('line', (line) => {
    lastLine = line;
  });
  const failed = once(child, 'close').then(() => []);
  const [ports] = await Promise.race([once(child, 'message'), failed]);
  if (ports === undefined) throw new TensorlaneError('precondition', `The worker did not start: ${lastLine}`);
  const stop = async (): Promise<void> => {
    child.kill('SIGTERM');
    await exited;
  };
  return { pid: child.pid as number, ...ports, stop };
}
