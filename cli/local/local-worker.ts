import { type ChildProcess, spawn } from 'node:child_process';
import { packagePath } from '../../contracts/installation.ts';
import { readWorkerWiring, type WorkerWiring, workerEnvironment } from '../../contracts/wiring.ts';
import type { Logger } from '../../gpu-worker/index.ts';
import { localAwsEnvironment } from './local-resources.ts';

const MAX_RESTART_DELAY_MS = 30_000;

/** The user's own AWS settings must not lead the worker to a real account, nor it off loopback. */
const NOT_INHERITED = /^(AWS_|ECS_|S3_|TENSORLANE_(EVENT_BUS|HOST|WORKER_|MODEL_SOURCES))/;

/** Stands in for the fleet: one real worker, started when asked for, and started again if it ends. */
export class LocalWorker {
  private readonly env: NodeJS.ProcessEnv;
  private child?: ChildProcess;
  private exited: Promise<void> = Promise.resolve();
  private restart?: NodeJS.Timeout;
  private restartDelayMs = 0;
  private stopped = false;

  constructor(
    wiring: WorkerWiring,
    endpoint: string,
    private readonly log: Logger,
  ) {
    const inherited = Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name));
    this.env = {
      TENSORLANE_LOG_FORMAT: 'text',
      ...Object.fromEntries(inherited),
      ...localAwsEnvironment(endpoint),
      // With a fixed id, a new worker's heartbeat replaces that of one that was killed.
      ...workerEnvironment({ ...wiring, workerId: 'dev', heartbeatSeconds: 1 }),
    };
    // A bad variable of the user's is reported once, here, and not by each new worker.
    readWorkerWiring(this.env);
  }

  get isAwake(): boolean {
    return this.child !== undefined || this.restart !== undefined;
  }

  wake(): void {
    if (this.stopped || this.isAwake) return;
    const startedAt = Date.now();
    const args = [packagePath('dist/tensorlane.js'), 'serve', '--port', '0', '--grpc-port', '0'];
    // Its stdout is metrics for CloudWatch. The channel's closing tells it that this process was killed.
    const child = spawn(process.execPath, args, { env: this.env, stdio: ['ignore', 'ignore', 2, 'ipc'] });
    this.child = child;
    child.on('error', (error) => this.log.error(`Cannot run the worker: ${error.message}`));
    this.exited = new Promise((resolve) => {
      child.once('exit', (code, signal) => {
        this.child = undefined;
        if (!this.stopped) this.startAgain(signal ?? `code ${code}`, Date.now() - startedAt);
        resolve();
      });
    });
  }

  stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.restart);
    this.child?.kill('SIGTERM');
    return this.exited;
  }

  private startAgain(cause: string, livedMs: number): void {
    const doubled = Math.min(this.restartDelayMs * 2 || 1000, MAX_RESTART_DELAY_MS);
    this.restartDelayMs = livedMs > MAX_RESTART_DELAY_MS ? 1000 : doubled;
    this.log.warn(`The worker ended with ${cause}. Another starts in ${this.restartDelayMs / 1000} s.`);
    this.restart = setTimeout(() => {
      this.restart = undefined;
      this.wake();
    }, this.restartDelayMs);
  }
}
