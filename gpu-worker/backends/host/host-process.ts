import { type ChildProcess, fork } from 'node:child_process';
import type { Socket } from 'node:net';
import { TensorlaneError } from '../../../contracts/errors.ts';
import type { HostReply, HostRequest, HostResults } from './messages.ts';

export interface HostProgram {
  /** A script that calls `answerRequests`. */
  readonly script: string;
  readonly args?: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
}

/** Why a request got no answer. */
export class HostEnded extends Error {
  /** Whether the process ended on this very request, and not on one ahead of it. */
  readonly wasRunning: boolean;

  constructor(message: string, wasRunning: boolean) {
    super(message);
    this.wasRunning = wasRunning;
  }
}

interface Waiter {
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/** One child process that holds a blocking runtime. It keeps this process alive only while it owes a reply. */
export class HostProcess {
  readonly #child: ChildProcess;
  readonly #hangMs: number;
  readonly #waiting: Waiter[] = [];
  readonly #closed: Promise<void>;
  #hangTimer: NodeJS.Timeout | undefined;
  #lastOutput = '';
  #ending: string | undefined;
  #ended = false;

  constructor({ script, args, env }: HostProgram, hangMs: number) {
    this.#hangMs = hangMs;
    this.#child = fork(script, args, {
      env: { ...process.env, ...env },
      execArgv: ['--expose-gc', '--no-deprecation'],
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    // Native runtimes are noisy, and what they print matters only as the last words of a crash.
    this.#child.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.#lastOutput = (this.#lastOutput + text).slice(-600);
    });
    this.#child.on('message', (reply: HostReply) => this.#settle(reply));
    this.#child.on('error', (error) => {
      this.#ending ??= `could not run (${error.message})`;
    });
    this.#closed = new Promise((resolve) => {
      this.#child.on('close', (code, signal) => {
        this.#abandonRequests(this.#ending ?? describeExit(code, signal));
        resolve();
      });
    });
    this.#watch();
  }

  get ended(): boolean {
    return this.#ended;
  }

  /** Rejects with the host's own error, or with `HostEnded`. */
  request<Request extends HostRequest>(request: Request): Promise<HostResults[Request['action']]> {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw new HostEnded('had ended', false);
      // A send fails only when the process has died, which `close` reports.
      this.#child.send?.(request, () => {});
      this.#waiting.push({ resolve, reject });
      if (this.#waiting.length === 1) this.#watch();
    });
  }

  /** Ends the process, which gives all its memory back, on the GPU too. */
  stop(): Promise<void> {
    this.#ended = true;
    this.#hold('ref');
    this.#child.kill('SIGKILL');
    return this.#closed;
  }

  #settle(reply: HostReply): void {
    const waiter = this.#waiting.shift();
    this.#lastOutput = '';
    this.#watch();
    if ('kind' in reply) waiter?.reject(new TensorlaneError(reply.kind, reply.message));
    else waiter?.resolve(reply.result);
  }

  /** Starts the clock on the request that the process is working on now, if any. */
  #watch(): void {
    clearTimeout(this.#hangTimer);
    const busy = this.#waiting.length > 0;
    this.#hold(busy || this.#ended ? 'ref' : 'unref');
    if (!busy) return;
    this.#hangTimer = setTimeout(() => {
      this.#ending = `gave no answer in ${this.#hangMs / 1000} s and was stopped`;
      void this.stop();
    }, this.#hangMs);
  }

  #hold(method: 'ref' | 'unref'): void {
    this.#child[method]();
    this.#child.channel?.[method]();
    (this.#child.stderr as Socket | undefined)?.[method]();
  }

  #abandonRequests(ending: string): void {
    this.#ended = true;
    clearTimeout(this.#hangTimer);
    const lastWords = this.#lastOutput.trim();
    const message = lastWords === '' ? ending : `${ending}, after printing: ${lastWords}`;
    for (const [place, { reject }] of this.#waiting.splice(0).entries())
      reject(new HostEnded(message, place === 0));
  }
}

function describeExit(code: number | null, signal: NodeJS.Signals | null): string {
  if (signal === 'SIGKILL') return 'was killed, as happens when the machine runs out of memory';
  return signal === null ? `exited with status ${code}` : `crashed with ${signal}`;
}
