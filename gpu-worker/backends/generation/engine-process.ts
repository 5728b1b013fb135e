/** One run of an engine: a process group that answers HTTP on a Unix socket, and does not outlive this process. */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { type IncomingMessage, request } from 'node:http';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { describeExit } from '../host/host-process.ts';
import { watchProcessGroup } from '../host/user-code.ts';

/** vLLM compiles the model as it starts, which takes minutes. */
const START_SECONDS = 900;
const POLL_MS = 20;
/** How long a broken connection waits to be explained by the end of the process. */
const EXPLANATION_MS = 1000;
/** vLLM prints the cause of a failure before hundreds of lines of stack. */
const LAST_LINES = 1000;
/** Python's exceptions, or else any complaint. */
const TELLING_LINES = [/\b\w+(Error|Exception): .*/, /^.*(error|fail).*/i];
const QUOTED_CHARACTERS = 800;

export interface EngineCommand {
  readonly command: string;
  readonly args: readonly string[];
  /** The working directory, which is the model's, so that `engine_args` can name its files. */
  readonly directory: string;
  /** Over this process's own environment. `undefined` removes a variable. */
  readonly env: NodeJS.ProcessEnv;
}

export interface EngineProcessOptions {
  /** For messages. */
  readonly name: string;
  readonly commandFor: (socket: string) => EngineCommand;
  readonly onOutput: (line: string) => void;
  /** An engine that keeps callers waiting for this long, and writes no token, is killed. */
  readonly hangSeconds: number;
}

/** The engine's process has gone, and took the request with it. `ending` is a predicate, such as "crashed with SIGSEGV". */
export class EngineEnded extends TensorlaneError {
  constructor(engine: string, ending: string) {
    super('internal', `${engine} ${ending}. It is being started again: try again shortly.`);
  }
}

export interface EngineReply {
  readonly status: number;
  /** Leaving it early closes the connection, which stops the work. */
  readonly body: AsyncIterable<string>;
}

export class EngineProcess {
  /** Resolves once the whole group has gone, with a predicate that says how, such as "crashed with SIGSEGV". */
  readonly ended: Promise<string>;
  /** Whether the process has gone, or is being killed. */
  hasEnded = false;
  /** Must be told of each token. An engine whose model has hung may still answer other requests. */
  readonly hangWatch: HangWatch;
  private readonly child: ChildProcess;
  private readonly socket: string;
  private readonly lastLines: string[] = [];
  private ending: string | undefined;

  /** Starts the process, with its socket in a folder that only this user can enter. */
  static async spawn(options: EngineProcessOptions): Promise<EngineProcess> {
    return new EngineProcess(options, await mkdtemp(join(tmpdir(), 'tensorlane-')));
  }

  private constructor(
    private readonly options: EngineProcessOptions,
    folder: string,
  ) {
    const silence = `wrote nothing for ${options.hangSeconds} s (max_run_seconds in model.yaml) and was stopped`;
    this.hangWatch = new HangWatch(options.hangSeconds * 1000, () => this.stop(silence));
    this.socket = join(folder, 'engine.sock');
    const { command, args, directory, env } = options.commandFor(this.socket);
    this.child = spawn(command, args, {
      cwd: directory,
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      detached: true,
    });
    watchProcessGroup(this.child, (line) => {
      if (this.lastLines.push(line) > LAST_LINES) this.lastLines.shift();
      options.onOutput(line);
    });
    this.child.on('error', (error) => {
      this.ending ??= `could not run (${error.message})`;
    });
    this.child.on('exit', () => {
      this.hasEnded = true;
    });
    this.ended = new Promise((resolve) => {
      this.child.on('close', async (code, signal) => {
        this.hasEnded = true;
        await rm(folder, { recursive: true, force: true }).catch(() => {});
        resolve(this.ending ?? describeExit(code, signal));
      });
    });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  /** What it printed last: the lines that tell of an error, if any do. */
  get lastOutput(): string {
    const telling = TELLING_LINES.find((pattern) => this.hasPrinted(pattern)) ?? /.*/;
    const lines = this.lastLines.flatMap((line) => telling.exec(line)?.[0].trim() ?? []);
    return [...new Set(lines)].join(' ').slice(-QUOTED_CHARACTERS);
  }

  hasPrinted(pattern: RegExp): boolean {
    return this.lastLines.some((line) => pattern.test(line));
  }

  /** Resolves to false if the process ends before it has loaded its model. */
  async becomesReady(): Promise<boolean> {
    const deadline = performance.now() + START_SECONDS * 1000;
    while (!this.hasEnded && !(await this.isHealthy())) {
      if (performance.now() > deadline)
        await this.stop(`was not ready in ${START_SECONDS} s and was stopped`);
      else await sleep(POLL_MS);
    }
    // From here on, only a request keeps this process alive.
    this.keepAlive(this.hasEnded ? 'ref' : 'unref');
    return !this.hasEnded;
  }

  async isHealthy(): Promise<boolean> {
    try {
      const response = await this.connect(
        '/health',
        undefined,
        AbortSignal.timeout(this.options.hangSeconds * 1000),
      );
      return response.resume().statusCode === 200;
    } catch {
      return false;
    }
  }

  /** Posts `json`, or without it gets `path`. Rejects with the signal's reason, or with `EngineEnded`. */
  async send(path: string, json: object | undefined, signal?: AbortSignal): Promise<EngineReply> {
    const response = await this.watch(this.connect(path, json, signal), signal);
    return { status: response.statusCode as number, body: this.read(response, signal) };
  }

  /** Kills the group, which gives all its memory back. `ending` says why. */
  async stop(ending = 'was stopped'): Promise<void> {
    if (!this.hasEnded) this.ending ??= ending;
    this.hasEnded = true;
    this.keepAlive('ref');
    this.child.kill('SIGKILL');
    await this.ended;
  }

  /** Each request has a connection of its own, since closing that is how an engine is told to stop. */
  private async connect(
    path: string,
    json: object | undefined,
    signal?: AbortSignal,
  ): Promise<IncomingMessage> {
    const sent = request({
      socketPath: this.socket,
      agent: false,
      path,
      method: json ? 'POST' : 'GET',
      headers: { 'content-type': 'application/json' },
      signal,
    });
    // A later error reaches whoever reads the response.
    sent.on('error', () => {}).end(json && JSON.stringify(json));
    return (await once(sent, 'response'))[0];
  }

  private async *read(response: IncomingMessage, signal?: AbortSignal): AsyncGenerator<string> {
    const chunks = response.setEncoding('utf8')[Symbol.asyncIterator]();
    try {
      for (;;) {
        const { done, value } = await this.watch(chunks.next(), signal);
        if (done) return;
        yield value;
      }
    } finally {
      response.destroy();
    }
  }

  /** Waits for bytes from the engine, and explains their failure to come. */
  private async watch<T>(bytes: Promise<T>, signal?: AbortSignal): Promise<T> {
    const { name } = this.options;
    try {
      return await this.hangWatch.waitFor(bytes);
    } catch {
      signal?.throwIfAborted();
      if (!this.hasEnded) await Promise.race([this.ended, sleep(EXPLANATION_MS)]);
      if (!this.hasEnded) throw new TensorlaneError('internal', `${name} broke off its answer.`);
      throw new EngineEnded(name, await this.ended);
    }
  }

  private keepAlive(method: 'ref' | 'unref'): void {
    this.child[method]();
    for (const pipe of [this.child.stdout, this.child.stderr]) (pipe as Socket | null)?.[method]();
  }
}

/**
 * Adds up the time for which callers have waited since the engine last wrote anything. It is kept across callers, who may
 * each give up sooner than the limit. Time in which nobody waits, as when every caller is slow to read, does not count.
 */
export class HangWatch {
  private waiting = 0;
  private waitedMs = 0;
  private since = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly limitMs: number,
    private readonly onHang: () => void,
  ) {}

  async waitFor<T>(promise: Promise<T>): Promise<T> {
    this.count(1);
    try {
      return await promise;
    } finally {
      this.count(-1);
    }
  }

  noteProgress(): void {
    this.waitedMs = 0;
    this.since = performance.now();
    this.count(0);
  }

  private count(change: number): void {
    const now = performance.now();
    if (this.waiting > 0) this.waitedMs += now - this.since;
    this.since = now;
    this.waiting += change;
    clearTimeout(this.timer);
    if (this.waiting > 0) this.timer = setTimeout(this.onHang, this.limitMs - this.waitedMs);
  }
}
