import { type ChildProcess, spawn } from 'node:child_process';
import { Socket } from 'node:net';
import { errorOf, TensorlaneError } from '../../../contracts/errors.ts';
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
  /** What the runtime said, if the process was ended because its GPU had failed. */
  readonly deviceFault: string | undefined;

  constructor(message: string, blame: HostEnded['blame'], deviceFault?: string) {
    super(message);
    this.blame = blame;
    this.deviceFault = deviceFault;
  }

  /** For the caller. `subject` ends in the runtime's name. */
  asFailure(subject: string): TensorlaneError {
    const kind = this.deviceFault === undefined ? 'internal' : 'device';
    return new TensorlaneError(kind, `${subject} ${this.message}`, { cause: this });
  }
}

export interface HostAnswer {
  readonly facts?: ModelFacts;
  readonly warnings?: readonly string[];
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
  /** Resolves once the process has gone, with how that came about. */
  readonly closed: Promise<string>;
  readonly #child: ChildProcess;
  readonly #channel: Socket;
  readonly #hangMs: number;
  readonly #waiting: Waiter[] = [];
  /** By their numbers, the oldest first. */
  readonly #running = new Map<number, Waiter>();
  #hangTimer: NodeJS.Timeout | undefined;
  #requests = 0;
  #hung = false;
  #deviceFault: string | undefined;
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
    this.closed = new Promise((resolve) => {
      this.#child.on('close', (code, signal) => {
        const ending = this.#ending ?? describeExit(code, signal);
        const lastWords = this.#deviceFault === undefined ? this.#lastOutput.trim() : '';
        const message = lastWords === '' ? ending : `${ending}, after printing: ${lastWords}`;
        this.#abandonRequests(message);
        resolve(message);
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
  async stop(): Promise<void> {
    this.#ended = true;
    this.#hold('ref');
    this.#child.kill('SIGKILL');
    await this.closed;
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
      each.action === 'run' &&
      next.action === 'run' &&
      each.model === next.model &&
      each.atOnce >= together.length;
    return together.length === 1 || together.every(fits);
  }

  #settle(reply: Numbered<HostReply>, outputs: NamedTensors): void {
    if (this.#deviceFault !== undefined) return;
    if ('kind' in reply && reply.kind === 'device') {
      // A fault such as an illegal address ruins a CUDA context, and only a new process gets another.
      this.#deviceFault = reply.message;
      this.#ending = `met a fault of the GPU: ${reply.message}`;
      return void this.stop();
    }
    const [oldest] = this.#running.keys();
    const waiter = this.#running.get(reply.number);
    this.#running.delete(reply.number);
    this.#lastOutput = '';
    if (reply.number === oldest) this.#watch();
    this.#sendNext();
    if ('kind' in reply) waiter?.reject(errorOf(reply));
    else waiter?.resolve({ facts: reply.facts, warnings: reply.warnings, outputs });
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

  #abandonRequests(message: string): void {
    this.#ended = true;
    clearTimeout(this.#hangTimer);
    const running = [...this.#running.values()];
    const atFault = this.#hung ? running.slice(0, 1) : running;
    const blame = atFault.length > 1 ? 'suspect' : 'guilty';
    for (const waiter of [...running, ...this.#waiting.splice(0)])
      waiter.reject(new HostEnded(message, atFault.includes(waiter) ? blame : 'innocent', this.#deviceFault));
    this.#running.clear();
  }
}

function describeExit(code: number | null, signal: NodeJS.Signals | null): string {
  if (signal === 'SIGKILL') return 'was killed, as happens when the machine runs out of memory';
  return signal === null ? `exited with status ${code}` : `crashed with ${signal}`;
}
