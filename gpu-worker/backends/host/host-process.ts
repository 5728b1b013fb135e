import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { type ParamsOf, type ResultOf, Rpc } from '../../platform/rpc.ts';
import { FrameChannel, GarbledFrame, socketPair } from './frames.ts';
import type { HostMethods } from './protocol.ts';
import { ownBytesOf, type UserCodeOptions, watchUserCode } from './user-code.ts';

/** How much of a host's stderr is quoted when it crashes. */
const LAST_OUTPUT_CHARACTERS = 600;
const MEMORY_CHECK_MS = 100;

/** Any command that follows protocol.ts. */
export interface HostCommand {
  readonly command: string;
  readonly args?: readonly string[];
  /** Added to this process's own environment. */
  readonly env?: Readonly<Record<string, string>>;
  /** For a host that runs a user's own code. */
  readonly userCode?: UserCodeOptions;
  /** Whether it answers each call before it reads the next. Calls then wait in its socket, and it never waits for one. */
  readonly isSerial?: boolean;
}

/** Shorthand for a script that calls `answerRequests`, run by this process's own Node. */
export interface NodeHost extends Omit<HostCommand, 'command'> {
  readonly script: string;
  /** For Node itself. */
  readonly flags?: readonly string[];
}

export type HostProgram = HostCommand | NodeHost;

/** Why a call got no answer. Its message is a predicate, such as "crashed with SIGSEGV". */
export class HostEnded extends Error {
  /** Whether this very call ended the process. When several were running, each is a suspect. */
  readonly blame: 'guilty' | 'suspect' | 'innocent';
  /** What the runtime said, if the process was ended because its GPU had failed. */
  readonly deviceFault: string | undefined;

  constructor(message: string, blame: HostEnded['blame'], deviceFault?: string) {
    super(message);
    this.blame = blame;
    this.deviceFault = deviceFault;
  }

  /** The error for the user. `subject` ends in the runtime's name. */
  asFailure(subject: string): TensorlaneError {
    const kind = this.deviceFault === undefined ? 'internal' : 'device';
    return new TensorlaneError(kind, `${subject} ${this.message}`, { cause: this });
  }
}

/** The end of a host that cut a call short. `ending` is a predicate, as in `HostEnded`. */
export interface HostCrash {
  readonly ending: string;
}

let lastCrash: HostCrash | undefined;

/** The latest in this process. The CPU lane tells a crash from a model's own error by it. */
export function lastHostCrash(): HostCrash | undefined {
  return lastCrash;
}

/** Lets a run overlap with others of its model, so long as no more than `atOnce` are running. */
interface Overlap {
  readonly model: number;
  readonly atOnce: number;
}

interface PendingCall {
  readonly overlap: Overlap | undefined;
  send(): Promise<unknown>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * One host, as the server sees it. The host works on one call at a time, or on several runs of one model, so that a crash
 * can be blamed on a call. It keeps the server's process alive only while a call is running.
 */
export class HostProcess {
  /** Resolves once the process has gone, with how that came about. */
  readonly closed: Promise<string>;
  /** Whether the process has gone, or is being killed. */
  ended = false;
  private readonly child: ChildProcess;
  private readonly socket: Socket;
  private readonly rpc: Rpc<HostMethods>;
  private readonly hangMs: number;
  private readonly userCode: UserCodeOptions | undefined;
  private readonly isSerial: boolean;
  private memoryTimer: NodeJS.Timeout | undefined;
  private readonly waiting: PendingCall[] = [];
  /** Those that have been sent, the oldest first. */
  private readonly running: PendingCall[] = [];
  private hangTimer: NodeJS.Timeout | undefined;
  private hung = false;
  private keepsAlive = true;
  private deviceFault: string | undefined;
  private lastOutput = '';
  /** Why the process ended, where its exit status would not say. */
  private ending: string | undefined;

  constructor(program: HostProgram, hangMs: number) {
    const { command, args = [], env, userCode } = 'script' in program ? nodeCommand(program) : program;
    this.hangMs = hangMs;
    this.userCode = userCode;
    this.isSerial = program.isSerial ?? false;
    const [ours, theirs] = socketPair();
    const channel = new FrameChannel(ours);
    this.socket = channel.socket;
    this.rpc = new Rpc(channel);
    try {
      this.child = spawn(command, args, {
        env: { ...process.env, ...env },
        stdio: ['ignore', userCode ? 'pipe' : 'ignore', 'pipe', theirs],
        cwd: userCode?.directory,
        detached: userCode !== undefined,
      });
    } catch (error) {
      closeSync(theirs);
      throw error;
    }
    // A write to a closed socket would destroy ours, with the answers that are still unread in it, and the wrong call
    // would be blamed. So the host's end stays open here until we know that it has gone, and send no more.
    this.child.once(this.child.pid === undefined ? 'close' : 'exit', () => {
      this.ended = true;
      this.keepAlive(true);
      closeSync(theirs);
    });
    if (userCode) watchUserCode(this.child, this.socket, userCode);
    // Native runtimes are noisy, and what they print matters only when they crash.
    this.child.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.lastOutput = (this.lastOutput + text).slice(-LAST_OUTPUT_CHARACTERS);
    });
    this.child.on('error', (error) => {
      this.ending ??= `could not run (${error.message})`;
    });
    this.closed = new Promise((resolve) => {
      // Answers that the host sent before it ended are read first.
      this.child.on('close', (code, signal) =>
        resolve(this.rpc.closed.then(() => this.onExit(code, signal))),
      );
    });
    void this.rpc.closed.then((reason) => {
      if (reason instanceof GarbledFrame) void this.stop(`sent a garbled frame (${reason.message})`);
    });
    this.watchOldestCall();
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  /** Rejects with the host's own error, or with `HostEnded`. */
  call<Name extends keyof HostMethods>(
    method: Name,
    params: ParamsOf<HostMethods, Name>,
    overlap?: Overlap,
  ): Promise<ResultOf<HostMethods, Name>> {
    return new Promise((resolve, reject) => {
      if (this.ended) throw new HostEnded('had ended', 'innocent');
      this.waiting.push({ overlap, send: () => this.rpc.call(method, params), resolve, reject });
      this.sendWaiting();
    });
  }

  /** Kills the process, which gives all its memory back, on the GPU too. */
  async stop(ending?: string): Promise<void> {
    this.ending ??= ending;
    this.ended = true;
    this.keepAlive(true);
    this.child.kill('SIGKILL');
    await this.closed;
  }

  private sendWaiting(): void {
    const { waiting, running } = this;
    while (waiting[0] !== undefined && (this.isSerial || mayOverlap([...running, waiting[0]]))) {
      const call = waiting.shift() as PendingCall;
      if (running.push(call) === 1) this.watchOldestCall();
      call.send().then(
        (result) => this.finish(call, () => call.resolve(result)),
        (error: unknown) => this.onFailure(call, error),
      );
    }
  }

  private onFailure(call: PendingCall, error: unknown): void {
    const isAnswer = error instanceof TensorlaneError;
    // A call whose channel has closed waits for `onExit`, which knows why.
    if (!isAnswer && this.socket.destroyed) return;
    if (isAnswer && error.kind === 'device') {
      // A fault such as an illegal address ruins a CUDA context, and only a new process gets another.
      this.deviceFault ??= error.message;
      void this.stop(`met a fault of the GPU: ${error.message}`);
    }
    this.finish(call, () => call.reject(error));
  }

  private finish(call: PendingCall, settle: () => void): void {
    // No answer is believed once the GPU has failed.
    if (this.deviceFault !== undefined) return;
    const position = this.running.indexOf(call);
    this.running.splice(position, 1);
    if (this.running.length === 0) this.lastOutput = '';
    if (position === 0) this.watchOldestCall();
    this.sendWaiting();
    settle();
  }

  /** Starts the clock on the oldest running call, if there is one. */
  private watchOldestCall(): void {
    clearTimeout(this.hangTimer);
    const busy = this.running.length > 0;
    this.keepAlive(busy || this.ended);
    if (!busy) return;
    this.watchMemory();
    const limitMs = (this.running[0]?.overlap && this.userCode?.maxRunMs) ?? this.hangMs;
    this.hangTimer = setTimeout(() => {
      this.hung = true;
      void this.stop(`gave no answer in ${limitMs / 1000} s and was stopped`);
    }, limitMs);
  }

  /** Looks once more after the last call, and then not until the next, so that an idle host costs no timer. */
  private watchMemory(): void {
    if (this.userCode === undefined || this.ended) return;
    const { maxBytes } = this.userCode;
    this.memoryTimer ??= setTimeout(() => {
      this.memoryTimer = undefined;
      const [used, limit] = [ownBytesOf(this.child), maxBytes].map((bytes) => Math.round(bytes / 2 ** 20));
      if ((used as number) > (limit as number))
        void this.stop(
          `grew to ${used} MiB, past its limit of ${limit} (memory_mb in model.yaml), and was stopped`,
        );
      else if (this.running.length > 0) this.watchMemory();
    }, MEMORY_CHECK_MS).unref();
  }

  private keepAlive(keepsAlive: boolean): void {
    if (keepsAlive === this.keepsAlive) return;
    this.keepsAlive = keepsAlive;
    const method = keepsAlive ? 'ref' : 'unref';
    this.child[method]();
    this.socket[method]();
    for (const pipe of [this.child.stdout, this.child.stderr]) (pipe as Socket | null)?.[method]();
  }

  /** Rejects every call, and returns how the process ended. */
  private onExit(code: number | null, signal: NodeJS.Signals | null): string {
    this.ended = true;
    clearTimeout(this.hangTimer);
    const ending = this.ending ?? describeExit(code, signal);
    const output = this.deviceFault === undefined ? this.lastOutput.trim() : '';
    const place = this.userCode?.placeOfCrash?.();
    const detail = place ? ` in ${place}` : output && `, after printing: ${output}`;
    const message = ending + detail;

    const running = this.running.splice(0);
    if (running.length > 0) lastCrash = { ending };
    const atFault = this.hung || this.isSerial ? running.slice(0, 1) : running;
    const blame = atFault.length > 1 ? 'suspect' : 'guilty';
    for (const call of [...running, ...this.waiting.splice(0)])
      call.reject(new HostEnded(message, atFault.includes(call) ? blame : 'innocent', this.deviceFault));
    return message;
  }
}

function nodeCommand({ script, flags = [], args = [], env }: NodeHost): HostCommand {
  return {
    command: process.execPath,
    args: ['--expose-gc', '--no-deprecation', ...flags, script, ...args],
    // No such host uses TLS, and Node 20 takes 40 ms to read a bundle of certificates as it starts.
    env: { NODE_EXTRA_CA_CERTS: '', ...env },
  };
}

function mayOverlap(calls: readonly PendingCall[]): boolean {
  const model = calls[0]?.overlap?.model;
  const agrees = ({ overlap }: PendingCall): boolean =>
    overlap !== undefined && overlap.model === model && overlap.atOnce >= calls.length;
  return calls.length === 1 || calls.every(agrees);
}

export function describeExit(code: number | null, signal: NodeJS.Signals | null): string {
  if (signal === 'SIGKILL') return 'was killed, as happens when the machine runs out of memory';
  return signal === null ? `exited with status ${code}` : `crashed with ${signal}`;
}
