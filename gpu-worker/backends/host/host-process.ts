import { type ChildProcess, spawn } from 'node:child_process';
import { Socket } from 'node:net';
import { errorOf } from '../../../contracts/errors.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { CHANNEL_FD, receive, send } from './channel.ts';
import type { HostReply, HostRequest, ModelFacts, Numbered } from './messages.ts';

export interface HostProgram {
  /** A script that calls `answerRequests`. */
  readonly script: string;
  readonly args?: readonly string[];
  /** For Node. */
  readonly flags?: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
}

/** Why a request got no answer. */
export class HostEnded extends Error {
  /** Whether the process ended on this very request. With several in hand, each is a suspect. */
  readonly blame: 'guilty' | 'suspect' | 'innocent';

  constructor(message: string, blame: HostEnded['blame']) {
    super(message);
    this.blame = blame;
  }
}

export interface HostAnswer {
  readonly facts?: ModelFacts;
  readonly outputs: NamedTensors;
}

interface Waiter {
  readonly request: HostRequest;
  readonly inputs: NamedTensors;
  resolve(answer: HostAnswer): void;
  reject(error: Error): void;
}

/**
 * One child process that holds a runtime. It is given one request at a time, or several runs of one model. It keeps
 * this process alive only while it owes a reply.
 */
export class HostProcess {
  readonly #child: ChildProcess;
  readonly #channel: Socket;
  readonly #hangMs: number;
  readonly #waiting: Waiter[] = [];
  /** By their numbers, the oldest first. */
  readonly #running = new Map<number, Waiter>();
  readonly #closed: Promise<void>;
  #hangTimer: NodeJS.Timeout | undefined;
  #requests = 0;
  #hung = false;
  #lastOutput = '';
  #ending: string | undefined;
  #ended = false;

  constructor({ script, args = [], flags = [], env }: HostProgram, hangMs: number) {
    this.#hangMs = hangMs;
    this.#child = spawn(process.execPath, ['--expose-gc', '--no-deprecation', ...flags, script, ...args], {
      env: { ...process.env, ...env },
      stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
    });
    // Native runtimes are noisy, and what they print matters only as the last words of a crash.
    this.#child.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.#lastOutput = (this.#lastOutput + text).slice(-600);
    });
    // With no file descriptors left, a process has no streams, and reports an error.
    const channel = (this.#child.stdio?.[CHANNEL_FD] as Socket | undefined) ?? new Socket();
    this.#channel = receive<Numbered<HostReply>>(channel, (reply, outputs) => this.#settle(reply, outputs));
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
  request(request: HostRequest, inputs: NamedTensors = new Map()): Promise<HostAnswer> {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw new HostEnded('had ended', 'innocent');
      this.#waiting.push({ request, inputs, resolve, reject });
      this.#sendNext();
    });
  }

  /** Ends the process, which gives all its memory back, on the GPU too. */
  stop(): Promise<void> {
    this.#ended = true;
    this.#hold('ref');
    this.#child.kill('SIGKILL');
    return this.#closed;
  }

  #sendNext(): void {
    while (this.#waiting[0] !== undefined && this.#hasRoomFor(this.#waiting[0].request)) {
      const next = this.#waiting.shift() as Waiter;
      const number = ++this.#requests;
      this.#running.set(number, next);
      send<Numbered<HostRequest>>(this.#channel, { ...next.request, number }, next.inputs);
      if (this.#running.size === 1) this.#watch();
    }
  }

  #hasRoomFor(next: HostRequest): boolean {
    const together = [next, ...[...this.#running.values()].map(({ request }) => request)];
    const fits = (each: HostRequest): boolean =>
      each.action === 'run' && each.model === next.model && each.atOnce >= together.length;
    return together.length === 1 || together.every(fits);
  }

  #settle(reply: Numbered<HostReply>, outputs: NamedTensors): void {
    const [oldest] = this.#running.keys();
    const waiter = this.#running.get(reply.number);
    this.#running.delete(reply.number);
    this.#lastOutput = '';
    if (reply.number === oldest) this.#watch();
    this.#sendNext();
    if ('kind' in reply) waiter?.reject(errorOf(reply));
    else waiter?.resolve({ facts: reply.facts, outputs });
  }

  /** Starts the clock on the oldest request that the process has in hand, if any. */
  #watch(): void {
    clearTimeout(this.#hangTimer);
    const busy = this.#running.size > 0;
    this.#hold(busy || this.#ended ? 'ref' : 'unref');
    if (!busy) return;
    this.#hangTimer = setTimeout(() => {
      this.#hung = true;
      this.#ending = `gave no answer in ${this.#hangMs / 1000} s and was stopped`;
      void this.stop();
    }, this.#hangMs);
  }

  #hold(method: 'ref' | 'unref'): void {
    this.#child[method]();
    this.#channel[method]();
    (this.#child.stderr as Socket | undefined)?.[method]();
  }

  #abandonRequests(ending: string): void {
    this.#ended = true;
    clearTimeout(this.#hangTimer);
    const lastWords = this.#lastOutput.trim();
    const message = lastWords === '' ? ending : `${ending}, after printing: ${lastWords}`;
    const running = [...this.#running.values()];
    const atFault = this.#hung ? running.slice(0, 1) : running;
    const blame = atFault.length > 1 ? 'suspect' : 'guilty';
    for (const waiter of [...running, ...this.#waiting.splice(0)])
      waiter.reject(new HostEnded(message, atFault.includes(waiter) ? blame : 'innocent'));
    this.#running.clear();
  }
}

function describeExit(code: number | null, signal: NodeJS.Signals | null): string {
  if (signal === 'SIGKILL') return 'was killed, as happens when the machine runs out of memory';
  return signal === null ? `exited with status ${code}` : `crashed with ${signal}`;
}
